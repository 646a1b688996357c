"""The heuristic search on a task: rounds of proposing, racing and promoting."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from tersest.models.base import Tokens
from tersest.search.strategies.base import Lexicon
from tersest.tasks.race import Race
from tersest.tasks.standings import Entrant

_ROUND = 8
_DRAWS = 40
_ROUNDS_IN_A_LIMIT = 25
_EMPTY_ROUNDS_TO_STALL = 12
_MENDABLE_FLAWS = 2
_PER_VISIT = 0.004
_BASELINE_SHARE = 0.04


@dataclass(frozen=True)
class Idea:
    text: str
    strategy: str
    mendable: bool = True
    """Tokens outside the nucleus may be swapped for like ones inside it."""


Ideas = Iterator[Idea | None]
"""None ends a round early, so that what was proposed is graded before more is."""


class Racer:
    def __init__(self, race: Race, lexicon: Lexicon) -> None:
        self.race, self.standings, self.lexicon = race, race.standings, lexicon
        self.task, self.space, self.random = self.standings.task, lexicon.space, lexicon.random
        self.ideas: Ideas = iter(())
        self._empty_rounds = 0

    def warm_up(self) -> None:
        """The baseline goes first, and far enough to serve the forecasts."""
        race, baseline = self.race, self.standings.baseline
        for rows in race.rungs:
            if rows == race.rungs[0] or race.affordable(baseline, rows, _BASELINE_SHARE):
                race.run([baseline], rows)
        self.task.grade([baseline.text], self.task.must_pass)

    def step(self) -> bool:
        """One round. False once there is nothing new to try."""
        self.task.meter.charge(0)
        entrants = self._gather()
        self.race.enter(entrants)
        self.race.promote()
        self._empty_rounds = 0 if entrants else self._empty_rounds + 1
        return self._empty_rounds < _EMPTY_ROUNDS_TO_STALL

    def parent(self) -> Entrant:
        """A promising prompt to vary. Each visit counts against it, so that others get their turn."""
        standings = self.standings
        parent = max(
            standings.entrants.values(),
            key=lambda entrant: standings.merit(entrant, unbiased=True) - _PER_VISIT * entrant.visits,
        )
        parent.visits += 1
        return parent

    def allows(self, text: str) -> bool:
        return True

    def tokens(self, text: str) -> Tokens | None:
        """None if `text` is no prompt of this search."""
        tokens = self.space.frame.tokens(text)
        return tokens if tokens is not None and self.space.frame.text(tokens) == text else None

    def _gather(self) -> list[Entrant]:
        meter, rows = self.task.meter, self.race.rungs[0]
        allowance = min(meter.outlook(), (meter.tokens + meter.outlook()) / _ROUNDS_IN_A_LIMIT)
        entrants: dict[str, Entrant] = {}
        for idea in islice(self.ideas, _DRAWS):
            if idea is None and entrants:
                break
            if idea and (entrant := self._admitted(idea)) and entrant.text not in entrants:
                entrants[entrant.text] = entrant
                allowance -= self.task.cost(entrant.text, rows)
                if len(entrants) >= _ROUND or allowance <= 0:
                    break
        return list(entrants.values())

    def _admitted(self, idea: Idea) -> Entrant | None:
        """The idea, mended into the nucleus if that takes little. None if it is old or out of bounds."""
        text = idea.text
        for _ in range(_MENDABLE_FLAWS + 1):
            tokens = None if text in self.race.tried or not self.allows(text) else self.tokens(text)
            if tokens is None or len(tokens) > self.space.max_length:
                return None
            flaws = list(self._flaws(tokens))
            if not flaws:
                return Entrant(text, tokens, idea.strategy)
            if len(flaws) > _MENDABLE_FLAWS or not idea.mendable:
                return None
            before, token, after = tokens[: flaws[0]], tokens[flaws[0]], tokens[flaws[0] + 1 :]
            text = self.space.frame.loose_text((*before, *self.lexicon.alike(before, (token,), 1), *after))
        return None

    def _flaws(self, tokens: Tokens) -> Iterable[int]:
        ratings = () if self.space.rho == 1 else self.space.rate([tokens])[0].ratings
        return (place for place, rating in enumerate(ratings) if not self.space.admits(rating.need))
