"""Run one study, and write its data and its page."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tersest.errors import InputError, LimitReached
from tersest.models.meter import Exhausted
from tersest.options.address import is_served
from tersest.options.study import StudyOptions
from tersest.page import render_study
from tersest.research.studies.kit.lab import Lab, Study
from tersest.results.study import StudyResult
from tersest.session.delivery import Export, deliver, writing_exports
from tersest.session.life import open_session
from tersest.session.loading import load_backend
from tersest.session.outputs import require_outputs, sources_of
from tersest.session.serving import billed, shown_name

_HELD = ("size", "seed", "budget")
NAMES = (
    "theory",
    "prompt-length",
    "plausibility",
    "estimation",
    "instruction-following",
    "distance",
    "synthetic-data",
    "judge-wording",
    "hardening",
)


def study(name: str, *, progress: Callable[[str], None] | None = None, **options: Any) -> StudyResult:
    """Run one of the experiments in `NAMES`. Experimental: their methods and figures may change."""
    if name not in NAMES:
        raise InputError(f"There is no study {name!r:.60}. Choose one of {', '.join(NAMES)}.")
    given = StudyOptions.parse(**options)
    design: Study = importlib.import_module(f"tersest.research.studies.{name.replace('-', '_')}").STUDY
    settings = _with_defaults(name, design, given)
    helper = settings.helper and _name_of(settings.helper)
    with open_session(f"study {name}", settings) as session:
        data, page = _outputs(name, settings)
        session.hold(
            "options", {f"--{each}": getattr(settings, each) for each in _HELD} | {"--helper": helper}
        )
        lab = Lab(settings, session.run, session.account, progress or (lambda _: None))
        try:
            if design.reads:
                design.reads(lab)
            lab.subject = load_backend(settings, lab.meter)
            lab.hold_model("model", lab.subject)
            with writing_exports(at_the_end=False):  # a study may read what its own commands export
                findings = design.conduct(lab)
        except Exhausted:
            raise LimitReached(
                "The limit on requests or cost ended the study. Raise it; with --run, the work is kept."
            ) from None
        result = StudyResult(
            study=name,
            question=design.question,
            model=lab.subject.model.info.name,
            helper=helper,
            size=lab.size,
            seed=lab.seed,
            budget=settings.budget,
            figures=findings.figures,
            method=findings.method,
            limits=findings.limits,
            tables=lab.tables,
            spent=lab.spent,
            page=str(page),
            data=str(data),
            notices=lab.subject.notices + lab.notices + (session.run.notices if session.run else []),
        )
        billed(result, session.account)

        def exports() -> Iterator[Export]:
            yield Export(data, result.to_json() + "\n")
            yield Export(page, render_study(result, findings.exhibits))

        return deliver(result, exports)


def _with_defaults(name: str, design: Study, given: StudyOptions) -> StudyOptions:
    taken = {"budget": design.budget, "helper": design.helper, "data": design.reads}
    for option, default in taken.items():
        if default is None and getattr(given, option) is not None:
            raise InputError(f"The study {name} takes no --{option}.")
    if is_served(given.helper) or (is_served(given.model) and not design.takes_servers):
        raise InputError(f"The study {name} needs local models. Only prompt-length runs on a server.")
    if (given.size or 0) > design.most:
        raise InputError(f"The study {name} has material for a --size of at most {design.most:,}.")
    defaults = {option: getattr(design, option) for option in ("model", "size", "budget", "helper")}
    return given.model_copy(update={k: value for k, value in defaults.items() if getattr(given, k) is None})


def _outputs(name: str, settings: StudyOptions) -> tuple[Path, Path]:
    folder = Path(settings.output or settings.run or "")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as the output folder: {error.strerror}.") from None
    paths = folder / f"{name}.json", folder / f"{name}.html"
    require_outputs(paths, sources_of(settings), [settings.run])
    return paths


def _name_of(helper: Any) -> str:
    model = helper[0] if isinstance(helper, tuple) else helper
    return str(shown_name(model)) if isinstance(model, str | Path) else type(model).__name__
