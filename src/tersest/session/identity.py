"""All that decides a claim, and how two records of it differ: for runs, the atlas, workers and `verify`."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tersest.models import sources
from tersest.models.base import ADDED_CODE, Model
from tersest.options.base import Options, flag_name
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.base import Identity, Space, Target
from tersest.servers.text_frame import Words
from tersest.session.serving import shown_name
from tersest.storage.run import Run
from tersest.targets.judge import QUESTION
from tersest.targets.programs import split_command

_MODEL_PARTS = "the model's config, own code, tokenizer and template"
_CHECK_PARTS = {
    "function": "the function's code",
    "command": "the command's files",
    "judge": "the judge's config, own code, tokenizer and template",
    "semantic": "the embedding model's config and tokenizer",
}
_OWNERS = {"judge": "the judge", "semantic": "the embedding model"}
_LABELS = {"code": "own code", "dtype": "number format", "hooks": "number of forward hooks"}
_TOO_LARGE, _WRITTEN = "is too large a folder to look through", "changed while the check ran"
_SHOWN_CHANGES = 3
_SHOWN_CHARACTERS = 60
_BUFFER_ROUNDING = 1e-4
_vocabularies: "WeakKeyDictionary[Vocabulary, Identity]" = WeakKeyDictionary()

SEARCH_SETTINGS = ("seed", "sweep_only", "no_sweep", "hint", "proposer")
_SPACE_SETTINGS = {
    "weights": "--model (the hash of its weights)",
    "dtype": "--dtype",
    "rho": "--rho",
    "temperature": "--rho-temperature",
    "messages": "--system or --messages",
    "given": "--given",
    "forbidden": "--forbid",
    "template_options": "--template-option",
    "max_length": "--max-length",
    "max_output": "--max-output",
    "reasoning": "--reasoning or --max-reasoning",
    "prefix_ids": "the template before the prompt",
    "suffix_ids": "the template after the prompt",
    "stop_ids": "the stop tokens",
    "rendered_at": "rendered_at",
    "prior": "--prior",
}


class Framing(NamedTuple):
    """What a result or a run recorded of its frame."""

    rendered_at: str | None
    prefix_ids: list[int]
    suffix_ids: list[int]
    stop_ids: list[int]

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Framing":
        """From what `space_settings` gave."""
        return cls(*(settings[_SPACE_SETTINGS[name]] for name in cls._fields))


def settings_of(options: Options, names: Iterable[str]) -> dict[str, Any]:
    """Options by their flags. A loaded model is only known to be one."""
    values = {flag_name(name): shown_name(getattr(options, name)) for name in names}
    return {flag: value if _is_plain(value) else "a loaded model" for flag, value in values.items()}


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, tuple)
        else isinstance(value, str | int | float | None)
    )


def space_settings(space: Space) -> dict[str, Any]:
    values = space.model_dump(mode="json")
    if space.prior and space.server:
        values["prior"] = [space.server.plausibility, space.prior.weights, space.prior.dtype]
        values["reasoning"] = values["reasoning"] or values["server"]["reasoning"]
    return {label: values.get(name) for name, label in _SPACE_SETTINGS.items()}


def of_model(model: Model, vocabulary: Vocabulary) -> Identity:
    """What `weights` and `dtype` leave out. Of the generation config only the stop tokens are ever used."""
    own = {**(model.info.identity or {}), "start token": model.info.start_id, **_of_vocabulary(vocabulary)}
    prior = {} if model.prior is model else model.prior.info.identity or {}
    return own | {f"prior.{name}": value for name, value in prior.items() if name != "software"}


def _of_vocabulary(vocabulary: Vocabulary) -> Identity:
    if isinstance(vocabulary, Words):  # it is no model's, and grows as it reads
        return {}
    if vocabulary not in _vocabularies:
        pieces, template = vocabulary.pieces, vocabulary.chat_template
        parts: Identity = {
            "tokenizer.vocabulary": sources.digest(b"".join(pieces), list(map(len, pieces))),
            "template": sources.digest(template) if template else None,
        }
        if (tokenizer := getattr(vocabulary, "tokenizer", None)) is not None:
            from tersest.models.fingerprints import of_tokenizer

            parts |= of_tokenizer(tokenizer)
        _vocabularies[vocabulary] = parts
    return _vocabularies[vocabulary]


def of_judge(model: Model, frame: Frame) -> Identity:
    own: Identity = {
        "stop tokens": sources.digest(sorted(model.info.stop_ids)),
        "question": sources.digest(QUESTION),
    }
    return of_model(model, frame.vocabulary) | own | ({"clock": True} if frame.rendered_at else {})


def of_function(function: Any) -> Identity:
    named = isinstance(function, str)
    if imported := sources.of_named_function(function) if named else sources.of_importable(function):
        return {"function": imported}
    python = "{}.{}".format(*sys.version_info)  # each has its own bytecode
    return {"software": f"Python {python}", f"function.{python}": sources.of_object(function)}


def of_command(words: Sequence[str]) -> Identity:
    return {f"file.{name}": code or _TOO_LARGE for name, code in sources.of_command(words).items()}


def note_writes(check: Target) -> Identity:
    """A named file that changed while the check ran may be its log, so it is no longer held to a hash."""
    if check.kind != "command" or not (then := check.identity):
        return {}
    now = of_command(split_command(check.text))
    written: Identity = {name: _WRITTEN for name in then if then[name] != now.get(name)}
    then.update(written)
    return written


class Differences(NamedTuple):
    """Both are phrases for the user."""

    changed: list[str]
    unvouched: list[str]
    """What may have changed unseen."""

    @property
    def fault(self) -> str | None:
        more = len(self.changed) - _SHOWN_CHANGES
        return "; ".join(self.changed[:_SHOWN_CHANGES] + ([f"and {more} more"] if more > 0 else [])) or None

    def notices(self, subject: str) -> list[str]:
        return [f"{subject} cannot vouch for {part}." for part in self.unvouched]


def differences(
    space: Space, now: PromptSpace, target: Target | None = None, opened: Target | None = None
) -> Differences:
    """How the model of `now` and the check of `opened` differ from those that a result recorded."""
    info = now.model.info
    found: Identity = {"weights": info.weights, "dtype": info.dtype}
    if space.identity is None:
        changed, _ = compare("the model", with_weights(space), found)
        unvouched = [f"{_MODEL_PARTS}, which were not recorded"]
    else:
        changed, unvouched = compare(
            "the model", with_weights(space), found | of_model(now.model, now.vocabulary)
        )
    if target and opened:
        if target.identity is None and target.kind in _CHECK_PARTS:
            opened = opened.model_copy(update={"identity": None})
            unvouched.append(f"{_CHECK_PARTS[target.kind]}, of which nothing was recorded")
        check = compare(owner(target), with_weights(target), with_weights(opened))
        changed, unvouched = changed + check.changed, unvouched + check.unvouched
    return Differences(changed, unvouched)


def hold(run: Run | None, name: str, whose: str, now: Identity) -> None:
    """Record an identity the first time, and refuse to resume with another."""
    if run is None:
        return
    if (then := run.fact(name)) is None:
        run.hold_fact(name, now)
        return
    found = compare(whose, then, now)
    if found.fault:
        raise run.refusal(found.fault)
    run.doubt(found.notices("The resumed run"))


def with_weights(record: Space | Target) -> Identity:
    return {"weights": record.weights, "dtype": record.dtype, **(record.identity or {})}


def owner(target: Target) -> str:
    return _OWNERS.get(target.kind, "the check")


def compare(whose: str, then: Identity, now: Identity) -> Differences:
    """Another version of a library may have settings that the first had not, which shows no edit."""
    upgraded = then.get("software") != now.get("software") and "software" in then.keys() & now.keys()
    changed, unvouched = [], []
    for name in then | now:
        part, was, found = _label(whose, name), then.get(name), now.get(name)
        if name.startswith("file.") and (why := {was, found} & {_TOO_LARGE, _WRITTEN}):
            unvouched.append(f"{part}, which {why.pop()}")
            continue
        if name == "software" or _agree(name, was, found):
            continue
        if name.startswith("file.") and name not in then:
            unvouched.append(f"{part}, which was not there at first")  # the check may well have written it
        elif not upgraded or name in then.keys() & now.keys() or name in ("hooks", ADDED_CODE, "function"):
            shown = (json.dumps(each)[:_SHOWN_CHARACTERS] for each in (was, found))
            changed.append("{} was {}, and is now {}".format(part, *shown))
    if upgraded:
        unvouched.append(
            f"the software that runs {whose}, which was {then['software']} and is now {now['software']}"
        )
    if now.get("clock"):
        unvouched.append(f"the date that {whose}'s template reads")
    return Differences(changed, unvouched)


def _agree(name: str, was: Any, now: Any) -> bool:
    if "buffer." in name and isinstance(was, float) and isinstance(now, float):
        return math.isclose(was, now, rel_tol=_BUFFER_ROUNDING)
    return bool(was == now)


def _label(whose: str, name: str) -> str:
    kind, _, detail = name.partition(".")
    if kind == "prior":
        return _label("the prior", detail)
    if whose == "the model" and kind in ("weights", "dtype"):
        return _SPACE_SETTINGS[kind]
    if kind in ("file", "function"):
        return f"{whose}'s code ({detail if kind == 'file' else 'the function'})"
    detail = "rules" if detail.startswith("rules.") else detail
    return f"{whose}'s {_LABELS.get(kind, kind)}" + (f" ({detail})" if detail else "")
