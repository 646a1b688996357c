"""`certify --against`: whether a new prompt or model is no worse than the one that it would replace."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tersest.errors import InputError
from tersest.options.address import is_served
from tersest.options.kinds import PromptSource
from tersest.options.tasks import CertifyOptions
from tersest.results.against import Against
from tersest.results.effort import Effort
from tersest.results.tasks import CertifyResult
from tersest.session.life import Listener, open_session, progress_of, spent
from tersest.tasks.against.comparing import Comparer
from tersest.tasks.against.evidence import evidence_exports, evidence_paths
from tersest.tasks.against.tracing import untested
from tersest.tasks.dataset import (
    Rows,
    leave_out,
    placeholder_notices,
    prompt_text,
    query_names,
    read_pairs,
    spoken,
    whole,
)
from tersest.tasks.placement import placeholders
from tersest.tasks.reading import has_free_text
from tersest.tasks.setup import TaskSetup, fixed_text, hold_task, open_task

_FILE_NAME = re.compile(r"\S+\.(?:md|txt|json|ya?ml|prompty?|j2|jinja2?)", re.IGNORECASE)
_HUB_ID = re.compile(r"[\w-]+/[\w.-]+", re.ASCII)


def certify_against(
    prompt: PromptSource | None, options: CertifyOptions, progress: Listener | None
) -> CertifyResult:
    prompt, options = _models_apart(prompt, options)
    if prompt is None and options.against is not None:
        raise InputError("Name the new prompt too, as in: certify new.md --against old.md --data queries.csv")
    sources = [_source(each) for each in (prompt or "", options.against) if each is not None]
    texts = list(map(prompt_text, sources))
    (options, _), names, new, old = fixed_text(options), query_names(options), texts[0], texts[-1]
    rows = _rows(options, new, old)
    rows.notices += dict.fromkeys(
        notice for text in texts for notice in placeholder_notices(text, rows, names)
    )
    outputs, files = evidence_paths(options.evidence), [each for each in sources if isinstance(each, Path)]
    with open_session("certify", options, outputs=outputs, inputs=files) as session, ExitStack() as stack:
        before = after = stack.enter_context(open_task(session, rows, _of_the_old(options), old, names))
        if options.against_model is not None:
            after = stack.enter_context(open_task(session, rows, options, new, names, part=1))
        elif new != old:
            opened = before.loaded, before.task.space
            after = stack.enter_context(open_task(session, rows, options, new, names, opened=opened))
        if progress:
            session.report = lambda: progress(progress_of(session.meter, None))
        session.hold("new prompt", {"the new prompt": after.prompt})
        hold_task(before, options, before.prompt)
        session.hold_space(after.record, part=1)
        earlier = session.efforts().get(0, Effort())
        session.start(earlier.spent)
        with session.tracking(0, 0, lambda: Effort(spent=spent(session.meter))):
            found = _compared(before, after, options)
        result = CertifyResult(
            **after.fields(after.prompt),
            prompt=after.prompt,
            tokens=len(after.task.tokens(after.prompt)),
            original=before.prompt,
            original_tokens=len(before.task.tokens(before.prompt)),
            original_model=None if options.against_model is None else before.record.model,
            against=found,
            recommended=found.recommended,
        )
        result.notices = list(dict.fromkeys(before.notices + result.notices))
        result.notices += _undecided(found, result.notices)
        result.notices += _untested(found, spoken(before.prompt), spoken(after.prompt))
        return session.finish(result, False, lambda: evidence_exports(result, options.evidence))


def _undecided(found: Against, notices: list[str]) -> list[str]:
    if found.undecided == len(found.rows):
        advice = " ".join([*notices, "If a limit ended the work, raise it."])
        raise InputError(f"No row could be compared. {advice}")
    if not found.undecided:
        return []
    return [f"A limit or a server left {found.undecided:,} rows undecided. The bound counts them as lost."]


def _untested(found: Against, old: str, new: str) -> list[str]:
    traced = {row.rule for row in found.rows}
    cut = [
        each
        for each in untested((old, new), (f"{row.query} {row.old}" for row in found.rows))
        if each not in traced
    ]
    if not cut:
        return []
    more = f", and {len(cut) - 1:,} more" if cut[1:] else ""
    return [f"No row seems to test this cut or changed sentence: {cut[0]!r:.120}{more}. Add queries that do."]


def _names_a_model(given: Any) -> bool:
    if not isinstance(given, str) or os.path.isfile(given) or _FILE_NAME.fullmatch(given):
        return False
    return is_served(given) or os.path.isdir(given) or bool(_HUB_ID.fullmatch(given))


def _models_apart(prompt: Any, options: CertifyOptions) -> tuple[Any, CertifyOptions]:
    """Either side may be named by its model, in place of a prompt."""
    if options.against_model is None and _names_a_model(options.against):
        options = options.model_copy(update={"against": None, "against_model": options.against})
    if options.against is None and _names_a_model(prompt):
        return None, options.model_copy(update={"model": prompt})
    return prompt, options


def _source(given: PromptSource) -> PromptSource:
    """A mistyped file's name must not be compared as if it were the prompt."""
    is_a_file = isinstance(given, str) and (os.path.isfile(given) or _FILE_NAME.fullmatch(given))
    return Path(str(given)) if is_a_file else given


def _of_the_old(options: CertifyOptions) -> CertifyOptions:
    if (old := options.against_model) is None:
        return options
    model, tokenizer = old if isinstance(old, tuple) else (old, None)
    own = {"model": os.fspath(model) if isinstance(model, Path) else model, "tokenizer": tokenizer}
    return options.model_copy(
        update=own | {"revision": None, "prior": options.prior if is_served(model) else None}
    )


def _rows(options: CertifyOptions, new: str, old: str) -> Rows:
    columns = [*placeholders(new), *placeholders(old)]
    rows = whole(options.data, pairs := read_pairs(options.data, options, columns, prompt=old))
    seen = [] if options.seen is None else read_pairs(options.seen, options, columns, pairs, old)
    rows.searched = leave_out(rows, rows.searched, seen, "" if new == old else spoken(new))
    if not rows.searched:
        raise InputError(
            "Every row is in --seen or is worked through in the new prompt, so none is new to it."
        )
    return rows


def _compared(before: TaskSetup, after: TaskSetup, options: CertifyOptions) -> Against:
    new_task = None if after is before else after.task
    comparer = Comparer(before.task, options, before.prompt, before.session.grades, new_task)
    pairs = after.rows.searched
    if not comparer.by_answers or options.names_a_grading:
        return comparer.against(after.prompt, pairs)
    if has_free_text(pairs):
        cause, flag = "The file's answers are free text", "--match exact"
    elif (found := comparer.against(after.prompt, pairs)).is_empty:
        cause, flag = "Few replies are exactly the file's answers", "--match contains"
    else:
        return found
    after.notices.append(
        f"{cause}, so the old replies are the reference. To grade by the answers, try {flag}."
    )
    comparer.by_answers = False
    return comparer.against(after.prompt, pairs)
