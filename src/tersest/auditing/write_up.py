"""An auditor's findings as the lines of a result."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tersest.auditing import given, significance, verdicts
from tersest.auditing.auditor import Auditor, Group
from tersest.auditing.texts import Item
from tersest.results.audit import AuditRow, BadRow
from tersest.results.base import Space, Spent, Target
from tersest.results.effort import Effort
from tersest.results.find import Step
from tersest.search import brackets
from tersest.search.objective import Objective
from tersest.search.witnesses import Witnesses
from tersest.segments import copied_share


def lines(auditor: Auditor, control: bool) -> Iterator[AuditRow | BadRow]:
    items, options = [item for item in auditor.texts.items if item.control == control], auditor.options
    sharers, seen = Counter(item.subject for item in items), Counter[int]()
    spaces: dict[tuple[int, int], Space] = {}
    shared: dict[Any, dict[str, Any]] = {}
    engine = auditor.loaded.engine
    hashes: dict[given.OwnGiven, str] = {own: given.hash_of(own) for own in auditor.groups if own is not None}
    others = [] if control else [significance.recalls_of(auditor.effort(i).screen) for i in auditor.controls]
    conformal = significance.Conformal(others, options.false_alarm)
    for item in items:
        row = item.row
        placed: dict[str, Any] = {
            "row": row.number,
            "turn": row.turn,
            "place": row.place,
            "columns": row.others,
        }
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
        group, cue = _recorded_group(auditor, item), verdicts.cue(effort)
        if (space := (group.number, subject.max_length)) not in spaces:
            own = {"model": auditor.record.model, "max_length": subject.max_length}
            spaces[space] = group.record.model_copy(update=own)
        yield AuditRow(
            **placed,
            **_bounds(auditor, index, shared),
            **_screened(effort, conformal, options.false_alarm),
            target=Target(
                kind=options.match or "prefix",
                text=item.text,
                tokens=subject.tokens,
                keep_whitespace=options.keep_whitespace,
            ),
            space=spaces[space],
            spent=spent,
            gap_model_tokens=None,
            engine=engine,
            window=item.window,
            verdict=verdicts.verdict(subject.tokens, lower, upper),
            ratio=verdicts.ratio(subject.tokens, lower, upper),
            copied=copied_share(subject.text, effort.witnesses[0].prompt) if effort.witnesses else None,
            near=None if effort.witnesses else effort.near,
            cue=cue,
            cue_ratio=verdicts.cue_ratio(subject.tokens, cue),
            context=item.context,
            searched=index in auditor.searched,
            given_hash=hashes.get(subject.given),
        )


def _recorded_group(auditor: Auditor, item: Item) -> Group:
    """The one whose frame the line records. A window that claims nothing repeats no long given text."""
    own, usual = auditor.group(item.subject), auditor.groups[None]
    claims = item.subject in auditor.searched or auditor.effort(item.subject).witnesses
    if claims or item.window is None or item.window.number == 1:
        return own
    is_long = len(own.record.prefix_ids) - len(usual.record.prefix_ids) > auditor.options.window
    return usual if is_long else own


def _screened(effort: Effort, conformal: significance.Conformal, false_alarm: float) -> dict[str, Any]:
    if not effort.screen or not (recalls := significance.recalls_of(effort.screen)):
        return {}
    p_value, compared = conformal.test(recalls) or (None, None)
    return {
        "recall": round(float(recalls[compared.reading if compared else next(iter(recalls))].mean()), 6),
        "flagged": None if p_value is None else significance.at_most(p_value, false_alarm),
        "p_value": p_value,
        "compared": compared,
        "measures": effort.screen.measures,
    }


def _bounds(auditor: Auditor, index: int, shared: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    """Most texts have the same bounds, so `shared` holds them once."""
    group, longest = auditor.group(index), auditor.subjects[index].max_length
    effort, sweep, searched = auditor.effort(index), auditor.effort(group.key), index in auditor.searched
    (lower, upper), levels = auditor.bounds(index), auditor.levels(index)
    ended = (sweep if auditor.options.sweep_only else effort).ended
    ended = ended or ("interrupted" if searched or auditor.session.stop else "budget")
    if lower == upper or lower > longest or (not searched and (effort.screen or not auditor.screens)):
        ended = "finished"
    key = (not searched or levels is group.levels(None), searched and group.key, longest, ended)
    if key[0] and not (effort.witnesses or effort.sought_readable) and key in shared:
        return shared[key]
    held = Witnesses(Objective())
    for witness in effort.witnesses:
        held.add(witness)
    count, offset = len(group.payers), auditor.share(index).model_tokens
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
        **(
            brackets.readable(held.ranked[0] if held.ranked else None, effort.readable)
            if effort.sought_readable
            else {}
        ),
        "history": history,
        "ended": ended,
    }
    if key[0] and not (effort.witnesses or effort.sought_readable):
        shared[key] = found
    return found
