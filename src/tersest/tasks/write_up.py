"""The part of a result that `fit` and `shrink` share."""

import math
from collections.abc import Iterator
from typing import Any

from tersest.bounds import Price, length_cost
from tersest.results.tasks import Certificate, Goal, Regime, Tried
from tersest.tasks import certificates
from tersest.tasks.dataset import FEWEST_TO_DIVIDE
from tersest.tasks.standings import Entrant, Standings
from tersest.tasks.task import Task, tally
from tersest.tasks.task_search import TaskSearch

_LINEAR = 2.0
"""A prompt within this factor of the longest answer is called linear. The theory names no threshold."""


def shared_fields(task_search: TaskSearch, chosen: Entrant | None, shown: list[Entrant]) -> dict[str, Any]:
    task, standings, level = task_search.task, task_search.standings, task_search.options.level
    searched = tally(task.known(chosen.text, task.searched)) if chosen else None
    certificate, change, goal, met = None, None, None, None
    if chosen and task_search.examined is not None:
        certificate = _certificate(task_search, chosen, task_search.examined)
        if task.held_out:
            before, after = (task.known(e.text, task_search.examined) for e in (standings.baseline, chosen))
            change = certificates.change((g.passed for g in before), (g.passed for g in after))
    if level:
        goal = Goal(measure=level[0], level=level[1], met=False)
        if chosen and searched and searched.rows == len(task.searched):
            goal.met = standings.measured(chosen, searched.rows) >= (standings.goal or 0) - 1e-9
    if task.must_pass and not (met := bool(chosen and task.passes_all_it_must(chosen.text))):
        task_search.setup.notices.append(_why_none_passed(standings))
    by_length = list(_by_length(task_search, [*shown, *filter(None, [chosen])]))
    return task_search.setup.fields() | {
        "prompt": chosen and chosen.text,
        "tokens": len(chosen.tokens) if chosen else None,
        "certificate": certificate,
        "by_loss": standings.purpose.by_loss,
        "searched": searched,
        "change": change,
        "by_length": by_length,
        "regime": regime(task, len(chosen.tokens)) if chosen else None,
        "goal": goal,
        "must_pass_met": met,
        "candidates": sum(map(bool, task.grades.values())),
        "ended": task_search.ended,
    }


def _why_none_passed(standings: Standings) -> str:
    unbeaten = [e for e in standings.entrants.values() if not standings.failed_what_it_must(e)]
    if any(standings.task.passes_all_it_must(entrant.text) for entrant in unbeaten):
        return (
            "The original fails --must-pass. Some shorter prompts pass it, but none was shown to be as good."
        )
    if unbeaten:
        return "The limit ended before a prompt had met every row of --must-pass. Some have failed none."
    return "Every prompt that was tried failed a row of --must-pass."


def _certificate(task_search: TaskSearch, chosen: Entrant, examined: range) -> Certificate:
    task, options, setup = task_search.task, task_search.options, task_search.setup
    rows, notices = list(examined), setup.notices
    price, condition = Price(), certificates.HELD_OUT
    if not task.held_out:
        price = Price(length_cost(len(chosen.tokens), task.space.model.info.vocabulary_size))
        condition = certificates.BY_LENGTH
        few = options.holdout is None and options.test is None and not setup.rows.data.overlap
        cause = (
            f"Too few rows to certify on held-out data (under {FEWEST_TO_DIVIDE})"
            if few
            else "No rows are held out"
        )
        notices.append(
            f"{cause}, so the certificate uses the searched rows, and pays for the prompt's length."
        )
        if quoted := setup.rows.in_the_frame:
            rows = [row for row in rows if task.pairs[row] not in quoted]
            notices.append(
                f"Overlap: it leaves out {len(quoted):,} rows that the text around the prompt quotes."
            )
    elif len(rows) < len(task.held_out):
        notices.append(f"The limit paid for {len(rows):,} of the {len(task.held_out):,} held-out rows.")
    grades = [task.grades[chosen.text][row] for row in rows if row in task.grades[chosen.text]]
    if len(grades) < len(rows):
        cause = "interruption" if task_search.ended == "interrupted" else "limit"
        notices.append(f"The {cause} left {len(rows) - len(grades):,} rows ungraded. They count as wrong.")
    notices += certificates.too_few(len(rows), options.delta, price)
    found = certificates.certificate(tally(grades).correct, len(rows), options.delta, price, condition)
    found.conditions += [certificates.DISTINCT] * bool(setup.rows.data.duplicates)
    return found


def _by_length(task_search: TaskSearch, shown: list[Entrant]) -> Iterator[Tried]:
    """Of two with one length, the later."""
    task = task_search.task
    for length, entrant in sorted({len(entrant.tokens): entrant for entrant in shown}.items()):
        grades, plausible = task.known(entrant.text, task.searched), task_search.confirm(entrant)
        if grades and plausible:
            yield Tried(
                prompt=entrant.text,
                tokens=length,
                strategy=entrant.strategy,
                rho_needed=entrant.rated and entrant.rated.rho_needed,
                bits=entrant.rated and entrant.rated.bits,
                exhaustive=entrant.exhaustive and task.provable,
                **tally(grades).model_dump(),
            )


def regime(task: Task, tokens: int) -> Regime | None:
    answers = [len(task.space.vocabulary.spell(pair.answer)) for pair in task.pairs if pair.answer]
    if not answers:
        return None
    ratio = tokens / max(answers)
    name = (
        "linear" if ratio and abs(math.log(ratio)) <= math.log(_LINEAR) else "long" if ratio > 1 else "short"
    )
    return Regime.model_validate({"longest_answer": max(answers), "ratio": ratio, "name": name})
