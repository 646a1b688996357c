"""The end of a race: the leaders meet the same rows, and one is chosen by what was measured."""

import heapq
import math
from bisect import bisect_right
from contextlib import suppress

from tersest.models.meter import Exhausted
from tersest.tasks.race import Race
from tersest.tasks.standings import Entrant

SHARE = 0.2
"""Of a search's limits."""
_FINALISTS = 3
_CONTENDERS = 4
"""Some finalists fall back, and others take their place."""
_STAGES = 3
_FOR_THE_LENGTHS = 0.15
_NEARLY_AS_DEEP = 0.75
_FEWEST_TO_REPLACE = 20


def hold_finals(race: Race) -> None:
    standings, task = race.standings, race.standings.task
    with suppress(Exhausted):
        # The best of each length get a few more rows, so that what is shown of them means something.
        shown = frontier(race) if standings.purpose.no_worse else standings.by_length(race.contends)
        race.run(shown, _affordable_rows(race, shown, _FOR_THE_LENGTHS * task.meter.outlook()))
        contenders = [standings.baseline, *standings.best(_CONTENDERS, lambda e: _challenges(race, e))]
        rows = _affordable_rows(race, contenders, 0.9 * task.meter.outlook())
        while behind := [e for e in [standings.baseline, *_finalists(race)] if _behind(race, e, rows)]:
            entrant = min(behind, key=standings.depth)
            if race.confirm(entrant):
                task.grade([entrant.text], task.must_pass)
                if entrant is standings.baseline or task.passes_all_it_must(entrant.text):
                    race.run([entrant], min(rows, standings.depth(entrant) + rows // _STAGES + 1))


def choose(race: Race) -> Entrant | None:
    """The baseline, unless a prompt beat it on the same rows. None if none passed the must-pass rows."""
    standings, task = race.standings, race.standings.task
    baseline, purpose, goal = standings.baseline, standings.purpose, standings.goal
    fallback = baseline if task.passes_all_it_must(baseline.text) else None
    field = [
        entrant
        for entrant in standings.entrants.values()
        if _challenges(race, entrant)
        and standings.depth(entrant)
        and task.passes_all_it_must(entrant.text)
        and (entrant.rated or task.space.rho == 1)
    ]
    deepest = max(map(standings.depth, field), default=0)
    field = [entrant for entrant in field if standings.depth(entrant) >= _NEARLY_AS_DEEP * deepest]
    rows = min(map(standings.depth, field), default=0)

    def rank(entrant: Entrant, rows: int) -> tuple[float, int]:
        value, length = standings.measured(entrant, rows), len(entrant.tokens)
        if goal is not None:  # the shortest that reaches it, or else the nearest
            return min(value, goal), -length
        return value - purpose.token_price * length, -length

    for entrant in sorted(field, key=lambda entrant: rank(entrant, rows), reverse=True):
        common = min(standings.depth(entrant), standings.depth(baseline))
        value = standings.measured(entrant, common)
        enough = value >= standings.measured(baseline, common) or (goal is not None and value >= goal)
        if purpose.no_worse:  # a few rows, or rows that both get wrong, show nothing
            enough &= common >= min(_FEWEST_TO_REPLACE, len(task.searched)) and (purpose.by_loss or value > 0)
        if fallback is None and not purpose.no_worse:
            return entrant
        if common and enough and (fallback is None or rank(entrant, common) > rank(baseline, common)):
            return entrant
    return fallback


def frontier(race: Race) -> list[Entrant]:
    """The prompts that promise more than any shorter one."""
    standings, best = race.standings, -math.inf
    found = []
    for entrant in standings.by_length(race.contends):
        if (value := standings.merit(entrant) + standings.purpose.token_price * len(entrant.tokens)) > best:
            found.append(entrant)
            best = value
    return found


def _challenges(race: Race, entrant: Entrant) -> bool:
    standings = race.standings
    return (
        entrant is not standings.baseline
        and race.contends(entrant)
        and not standings.failed_what_it_must(entrant)
    )


def _finalists(race: Race) -> list[Entrant]:
    """The best by merit, and one that is best whatever its length, in case the short ones fall back."""
    standings = race.standings
    ranked = standings.best(4 * _FINALISTS, lambda entrant: _challenges(race, entrant))
    price = standings.purpose.token_price
    safest = heapq.nlargest(1, ranked, key=lambda e: standings.merit(e) + price * len(e.tokens))
    return list(dict.fromkeys(safest + ranked))[:_FINALISTS]


def _behind(race: Race, entrant: Entrant, rows: int) -> bool:
    task = race.standings.task
    unrated = entrant.rated is None and task.space.rho < 1 and entrant is not race.standings.baseline
    untested = len(task.known(entrant.text, task.must_pass)) < len(task.must_pass)
    return race.standings.depth(entrant) < rows or unrated or untested


def _affordable_rows(race: Race, entrants: list[Entrant], positions: float) -> int:
    standings, task = race.standings, race.standings.task

    def cost(rows: int) -> float:
        lacking = [(e.text, rows - standings.depth(e)) for e in entrants if rows > standings.depth(e)]
        return sum(task.cost(text, count) for text, count in lacking)

    return bisect_right(range(1, len(task.searched) + 1), positions, key=cost)
