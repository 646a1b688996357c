"""An auditor's findings as the lines of a result."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tersest.auditing import verdicts
from tersest.auditing.auditor import SWEEP, Auditor
from tersest.results.audit import AuditRow, BadRow
from tersest.results.base import Space, Spent, Target
from tersest.results.find import Step
from tersest.search import brackets
from tersest.search.objective import Objective
from tersest.search.witnesses import Witnesses


def lines(auditor: Auditor, control: bool) -> Iterator[AuditRow | BadRow]:
    items, options = [item for item in auditor.texts.items if item.control == control], auditor.options
    sharers, seen = Counter(item.subject for item in items), Counter[int]()
    spaces: dict[int, Space] = {}
    shared: dict[Any, dict[str, Any]] = {}
    engine = auditor.loaded.engine
    for item in items:
        placed: dict[str, Any] = {"row": item.number, "place": item.row.place, "columns": item.row.others}
        if item.fault:
            yield BadRow(**placed, model=auditor.record.model, error=item.fault)
            continue
        index = item.subject
        subject, effort, share = auditor.subjects[index], auditor.effort(index), auditor.share(index)
        lower, upper = auditor.bounds(index)
        # Equal texts are searched for once, and share what that cost.
        each, extra = divmod(share.model_tokens + effort.spent.model_tokens, sharers[index])
        seconds = (share.seconds + effort.spent.seconds) / sharers[index]
        spent = Spent(model_tokens=each + (seen[index] < extra), seconds=round(seconds, 6))
        seen[index] += 1
        if subject.max_length not in spaces:
            spaces[subject.max_length] = auditor.record.model_copy(update={"max_length": subject.max_length})
        yield AuditRow(
            **placed,
            **_bounds(auditor, index, shared),
            target=Target(
                kind=options.match or "prefix",
                text=item.text,
                tokens=subject.tokens,
                keep_whitespace=options.keep_whitespace,
            ),
            space=spaces[subject.max_length],
            spent=spent,
            gap_model_tokens=None,
            engine=engine,
            window=item.window,
            verdict=verdicts.verdict(subject.tokens, lower, upper),
            ratio=verdicts.ratio(subject.tokens, lower, upper),
            copied=verdicts.copied(subject.text, effort.witnesses[0].prompt) if effort.witnesses else None,
            flags=auditor.calibration.flags(subject.tokens, upper, effort.baselines)
            if auditor.calibration and not control
            else None,
            baselines=effort.baselines,
            near=None if effort.witnesses else effort.near,
        )


def _bounds(auditor: Auditor, index: int, shared: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    """Most texts have the same bounds, so `shared` holds them once."""
    effort, sweep, longest = auditor.effort(index), auditor.effort(SWEEP), auditor.subjects[index].max_length
    (lower, upper), levels = auditor.bounds(index), auditor.levels(index)
    ended = (sweep if auditor.options.sweep_only else effort).ended or "interrupted"
    ended = "finished" if lower == upper or lower > longest else ended
    key = (levels is auditor.levels(-1), longest, ended)
    if key[0] and not effort.witnesses and key in shared:
        return shared[key]
    held = Witnesses(Objective())
    for witness in effort.witnesses:
        held.add(witness)
    count, offset = len(auditor.subjects), auditor.share(index).model_tokens
    history = [
        step.model_copy(update={"model_tokens": step.model_tokens // count}) for step in sweep.history[:lower]
    ]
    history += [
        Step(model_tokens=offset + step.model_tokens, lower=lower, upper=step.upper, strategy=step.strategy)
        for step in effort.history
    ]
    levels = levels[: (longest if upper is None else upper) + 1]
    found = {
        **brackets.bounds(lower, levels, held, auditor.record.rho, longest),
        "history": history,
        "ended": ended,
    }
    if key[0] and not effort.witnesses:
        shared[key] = found
    return found
