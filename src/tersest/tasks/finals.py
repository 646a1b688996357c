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
_EVERY_LENGTH = 16
_NEARLY_AS_DEEP = 0.75


def hold_finals(race: Race) -> None:
    standings, task = race.standings, race.standings.task
    with suppress(Exhausted):
        # The best of each length get a few more rows, so that what is shown of them means something.
        shown = list(filter(race.contends, worth_showing(race)))
        race.run(shown, _affordable_rows(race, shown, _FOR_THE_LENGTHS * task.meter.outlook()))
        contenders = [*standings.rivals, *standings.best(_CONTENDERS, lambda e: _challenges(race, e))]
        rows = _affordable_rows(race, contenders, 0.9 * task.meter.outlook())
        while behind := [e for e in [*standings.rivals, *_finalists(race)] if _behind(race, e, rows)]:
            entrant = min(behind, key=standings.depth)
            if race.confirm(entrant) or entrant in _finalists(race):
                task.grade([entrant.text], task.must_pass)
                if entrant in standings.rivals or task.passes_all_it_must(entrant.text):
                    race.run([entrant], min(rows, standings.depth(entrant) + rows // _STAGES + 1))


def choose(race: Race) -> Entrant | None:
    """The best rival, unless a prompt beat it on the same rows. None if none passed the must-pass rows."""
    standings, task = race.standings, race.standings.task
    goal = standings.goal
    allowed = [
        e for e in standings.rivals if e is standings.baseline or len(e.tokens) <= task.space.max_length
    ]
    passing = [rival for rival in allowed if task.passes_all_it_must(rival.text)]
    met = [rival for rival in passing if standings.depth(rival)]
    shared = min(map(standings.depth, met), default=0)
    fallback = max(
        met, key=lambda rival: standings.measured(rival, shared), default=next(iter(passing), None)
    )
    baseline = fallback or standings.baseline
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
        return standings.steadied(entrant, rows) - standings.price(entrant), -length

    for entrant in sorted(field, key=lambda entrant: rank(entrant, rows), reverse=True):
        common = min(standings.depth(entrant), standings.depth(baseline))
        value = standings.measured(entrant, common)
        enough = value >= standings.measured(baseline, common) or (goal is not None and value >= goal)
        if fallback is None:
            return entrant
        if common and enough and (fallback is None or rank(entrant, common) > rank(baseline, common)):
            return entrant
    return fallback


def better_outside(race: Race, chosen: Entrant) -> Entrant | None:
    """A prompt that fails the nucleus test, and would have been chosen otherwise."""
    standings = race.standings
    rows = standings.depth(chosen)

    def lead(entrant: Entrant) -> float:
        common = min(rows, standings.depth(entrant))
        gain = standings.measured(entrant, common) - standings.measured(chosen, common)
        return min(gain, gain - standings.price(entrant) + standings.price(chosen))

    def proven(entrant: Entrant) -> bool:
        deep = standings.depth(entrant) >= _NEARLY_AS_DEEP * rows
        return deep and entrant.rated is not None and standings.task.passes_all_it_must(entrant.text)

    best = max(standings.best(_CONTENDERS, proven, outside=True), key=lead, default=None)
    return best if best and lead(best) > 0 else None


def worth_showing(race: Race) -> list[Entrant]:
    """The best of each short length, and of the longer ones only those that gain by it."""
    gaining = frontier(race)
    shown = race.standings.by_length()
    return [e for e in shown if len(e.tokens) <= _EVERY_LENGTH or e.exhaustive or e in gaining]


def frontier(race: Race) -> list[Entrant]:
    """The prompts that promise more than any shorter one."""
    standings, best = race.standings, -math.inf
    found = []
    for entrant in standings.by_length(race.contends):
        if (value := standings.merit(entrant) + standings.price(entrant)) > best:
            found.append(entrant)
            best = value
    return found


def _challenges(race: Race, entrant: Entrant) -> bool:
    standings = race.standings
    return (
        entrant not in standings.rivals
        and race.contends(entrant)
        and not standings.failed_what_it_must(entrant)
    )


def _finalists(race: Race) -> list[Entrant]:
    """The best by merit, and one that is best whatever its length, in case the short ones fall back."""
    standings = race.standings
    ranked = standings.best(4 * _FINALISTS, lambda entrant: _challenges(race, entrant))
    safest = heapq.nlargest(1, ranked, key=lambda e: standings.merit(e) + standings.price(e))
    ranked = [entrant for entrant in ranked if race.may_catch_up(entrant, ranked[0])]
    outsiders = standings.best(1, lambda entrant: not standings.failed_what_it_must(entrant), outside=True)
    leading = [
        e for e in outsiders if all(standings.merit(e) > standings.merit(other) for other in ranked[:1])
    ]
    return list(dict.fromkeys(safest + ranked))[:_FINALISTS] + leading


def _behind(race: Race, entrant: Entrant, rows: int) -> bool:
    task = race.standings.task
    unrated = entrant.rated is None and task.space.rho < 1 and entrant not in race.standings.rivals
    untested = len(task.known(entrant.text, task.must_pass)) < len(task.must_pass)
    return race.standings.depth(entrant) < rows or unrated or untested


def _affordable_rows(race: Race, entrants: list[Entrant], positions: float) -> int:
    standings, task = race.standings, race.standings.task

    def cost(rows: int) -> float:
        behind = [entrant for entrant in entrants if rows > standings.depth(entrant)]
        return sum(task.cost_to_reach(entrant.text, rows, standings.depth(entrant)) for entrant in behind)

    return bisect_right(range(1, len(task.searched) + 1), positions, key=cost)
