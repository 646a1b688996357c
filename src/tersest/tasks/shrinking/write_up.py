"""What became of each part of the prompt, for the result of `shrink`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tersest.bounds import share_interval
from tersest.models.meter import Exhausted
from tersest.options.shrink import ShrinkOptions
from tersest.results.against import Against
from tersest.results.find import Ending
from tersest.results.shrink import Exercise, Part
from tersest.tasks.certificates import change
from tersest.tasks.pairs import Pair
from tersest.tasks.shrinking import trade
from tersest.tasks.shrinking.cutting import Cutter
from tersest.tasks.shrinking.differences import word_diff
from tersest.tasks.shrinking.meaning import substance
from tersest.tasks.shrinking.queries import touched
from tersest.tasks.shrinking.statements import Statement
from tersest.tasks.shrinking.trials import Trials
from tersest.tasks.task import tally

_QUERIES_SHOWN, _REPLIES_READ = 4, 12
_STEADY = 0.6
"""A model is steady if a harmless rewording is shown to leave more than this share of its replies alone."""
_NOISE = 1.5
"""Standard deviations by which more facts may be lost than gained."""


def changes(cutter: Cutter) -> dict[str, Any]:
    original, chosen = cutter.steps[0].text, cutter.steps[-1].text
    parts = [_part(cutter, each) for each in cutter.statements]
    return {
        "original": original,
        "original_tokens": cutter.size(original),
        "tokens_saved": cutter.size(original) - cutter.size(chosen),
        "diff": word_diff(original, chosen),
        "parts": parts,
        "untested": [part.text for part in parts if part.status == "untested"],
        "not_obeyed": [part.text for part in parts if part.status == "not obeyed"],
    }


def _part(cutter: Cutter, rule: Statement) -> Part:
    cuts, trials, (version, chosen, _) = cutter.cuts, cutter.trials, cutter.steps[-1]
    text = cuts.body[cuts.pieces[rule.pieces[0]].span.start : cuts.pieces[rule.pieces[-1]].span.end]
    holders = dict.fromkeys(map(version.holder, rule.pieces))
    now = " ".join(version.wordings[index] for index in holders if index is not None)
    same = "".join(edit.text for edit in word_diff(text, now) if edit.kind == "kept")
    asked = [case for case in trials.own(rule) if case.row is None or case.row in trials.task.grades[chosen]]
    asked = [case for case in asked if case.row is not None or trials.reply(chosen, case) is not None]
    before, after = (
        sum(trials.shows(prompt, c, rule) for c in asked) for prompt in (trials.original, chosen)
    )
    lost = [c for c in asked if trials.shows(trials.original, c, rule) and not trials.shows(chosen, c, rule)]
    part = Part(
        text=text,
        tokens=len(trials.task.space.vocabulary.spell(text)),
        kept=len("".join(same.split())) / max(1, len("".join(text.split()))),
        protected=rule.protected,
        status=cutter.status(rule),
        now=now or None,
        lost=True if before and not after else None,
        queries=[
            Exercise(
                query=case.pair.query,
                written=case.written,
                old=trials.reply(trials.original, case),
                new=trials.reply(chosen, case),
                lost=True if case in lost else None,
            )
            for case in dict.fromkeys([*lost, *trials.own(rule)[:_QUERIES_SHOWN]])
        ],
    )
    if rule in cutter.left_out:
        whole, without = (trials.task.known(each, trials.task.searched) for each in cutter.left_out[rule])
        if found := change((grade.passed for grade in without), (grade.passed for grade in whole)):
            part.rows, part.worth, part.low, part.high = found.rows, found.change, found.low, found.high
    return part


def has_only_drifted(found: Against, statements: Sequence[Statement]) -> bool:
    """Whether a verdict of worse rests on no fact or rule, from a model whose replies are unsteady anyway."""
    if found.by != "agreement" or found.verdict != "worse" or found.recommended:
        return False
    if share_interval(sum(row.before for row in found.rows), len(found.rows))[0] > _STEADY:
        return False
    rules = [each for each in statements if each.kind in ("rule", "example")]
    causes = [set(substance(row.rule)) for row in found.rows if row.rule]
    if any(cause and cause <= rule.topic for cause in causes for rule in rules if len(cause) > 1):
        return False

    def score(reply: str | None, query: str) -> int:
        own = touched(Pair(query, None), rules)
        shows = any(rule.is_shown_by(reply or "", query) for rule in own)
        return int(shows) - sum(rule.is_broken_by(reply or "") for rule in rules)

    changes = [score(row.new, row.query) - score(row.old, row.query) for row in found.rows]
    return sum(changes) >= -_NOISE * math.sqrt(sum(map(abs, changes)))


def notices(cutter: Cutter, options: ShrinkOptions, ended: Ending) -> Iterator[str]:
    tokens, cap = cutter.size(cutter.steps[-1].text), options.max_length
    if isinstance(cap, int) and tokens > cap:
        if not options.cut_untested and trade.within(cutter, cap, may_cut=True):
            advice = "--cut-untested would meet it, by cutting rules that no row is seen to need."
        else:
            advice = "Meeting it would cut what some rows need."
        yield f"No prompt that keeps every rule fits in --max-length {cap}. {advice}"
    elif len(cutter.steps) == 1:
        yield "Nothing shorter was shown to be as good, so this is the original."
    if ended != "finished" and not cutter.has_tried_every_edit:
        yield f"The {ended} ran out before every edit was tried. Raise --{ended} to save more."


def hopeless_notice(trials: Trials, options: ShrinkOptions) -> str:
    """It names the rule that the original would pass."""
    right = tally([trials.task.grades[trials.original][case.row or 0] for case in trials.graded])
    said = (
        f"The original gets only {right.correct:,} of {right.rows:,} rows right, so there is little to keep."
    )
    if options.behaviours or options.choices:
        return said
    cases = trials.graded[:_REPLIES_READ]
    with suppress(Exhausted):
        trials.write(trials.original, cases)
    replies = [(case, (trials.reply(trials.original, case) or "").casefold()) for case in cases]
    inside = sum(any(answer.casefold() in reply for answer in case.pair.answers) for case, reply in replies)
    if options.match != "contains" and inside > right.accuracy * len(cases):
        said += f" The answer is inside {inside} of its first {len(cases)} replies, so try --match contains."
    return f"{said} To keep its own replies, whatever the answers, give --answer-column none."
