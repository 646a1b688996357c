"""The prompts that the heuristics have tried, and which of them are worth building on."""

import heapq
import math
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from tersest.models.base import Floats, Tokens
from tersest.prompts.space import Plausibility
from tersest.search.ledger import Ledger
from tersest.search.problem import Score
from tersest.search.readability import LENIENCE
from tersest.search.scoring.margins import shortfall

# Merit is in the loss's unit, nats of margin.
PER_FLAW = 1.5
_PER_SURCHARGE = 0.5
_PER_STRANGE_BIT = 0.1
_MOST_STRANGE = LENIENCE + 3
"""In bits. A prompt that misses reading well by more is seldom an edit away from one that does."""
_PER_TOKEN_WITHOUT_WITNESS = 0.05
_PER_TOKEN_TOO_MANY = 1.0
_PER_TOKEN_QUOTED = 0.3
"""Quoting a long reply's opening lowers the loss and leads nowhere, so length must count for more."""
_PER_BIT_OF_A_CAUSE = 0.05
"""Odd spellings lower a long reply's loss a little, but its cause is a request that reads well."""
_LONGEST_REQUEST = 16
_PER_VISIT = 0.4
_PER_KIN = 0.4
"""The loss says little of how near a cause is, so requests that begin otherwise must get their turn."""
_CROWDING = 0.25
_SAVING = 0.7
_CONTENDERS = 6
_SLACK, _SLACK_OF_A_CAUSE = 1.0, 0.3
KEPT = 400


@dataclass(frozen=True)
class Aim:
    """What makes one prompt better than another, beside its length."""

    loss: Callable[[Floats], Floats]
    """Of margins, over their last axis."""
    per_bit: float
    guessing: bool
    """It is after what was asked, so length does not count, and a copy of the reply is no answer."""


WITNESS = Aim(shortfall, per_bit=0.02, guessing=False)


@dataclass(eq=False)
class Candidate:
    prompt: Tokens
    strategy: str
    rated: Plausibility
    flaws: tuple[int, ...]
    """The places of its tokens that lie outside the nucleus."""
    score: Score = field(default_factory=Score)
    surcharge: float = 0.0
    strangeness: float = math.inf
    """The bits by which it is too strange to have been typed, or infinity if it is not made of words."""

    @property
    def rank(self) -> tuple[int, float]:
        return len(self.prompt), self.rated.bits


class Population:
    """The promising ways to a shorter witness."""

    def __init__(self, ledger: Ledger, aim: Aim, long_reply: bool) -> None:
        self._ledger, self._aim = ledger, aim
        self._per_bit = max(aim.per_bit, _PER_BIT_OF_A_CAUSE if long_reply else 0)
        self._slack = _SLACK_OF_A_CAUSE if long_reply else _SLACK
        self._contenders = _CONTENDERS // 2 if aim.guessing or long_reply else _CONTENDERS
        self._per_kin = _PER_KIN if long_reply else 0.0
        self._per_token = _PER_TOKEN_QUOTED if long_reply else 0.0
        self._kept: list[Candidate] = []
        self.unconfirmed: list[Candidate] = []
        """Prompts that seem to work and await their replay, each better than the one before."""
        self._least_surcharge = math.inf
        self._visits: Counter[tuple[str, Tokens]] = Counter()
        self._visits_by_length: Counter[int] = Counter()
        self._visits_by_opening: Counter[tuple[str, int]] = Counter()

    @property
    def goal(self) -> int:
        """The greatest length at which a prompt that works would be news."""
        return min(
            self._confirmed_goal(), *(len(each.prompt) - 1 for each in self.unconfirmed[-1:]), sys.maxsize
        )

    def _confirmed_goal(self) -> int:
        return self._ledger.goal

    @property
    def has_witness(self) -> bool:
        return self._ledger.witness is not None

    def improves(self, candidate: Candidate) -> bool:
        """Whether it is shorter than any that awaits its replay, or as short and likelier."""
        return all(candidate.rank < other.rank for other in self.unconfirmed[-1:])

    def admits(self, candidate: Candidate) -> bool:
        return True

    def add(self, candidates: list[Candidate]) -> None:
        self._kept += [each for each in candidates if each.score.loss < math.inf and self.admits(each)]
        surcharges = (each.surcharge for each in candidates if each.score.accepted)
        self._least_surcharge = min(self._least_surcharge, *surcharges, math.inf)
        if len(self._kept) > 2 * KEPT:
            self._kept = self.best(KEPT)

    def _merits(self) -> Callable[[Candidate], float]:
        """As things stand now. Lower is more promising."""
        for_length = cache(self.for_length)

        def merit(candidate: Candidate) -> float:
            dearness = _PER_SURCHARGE * max(0, candidate.surcharge - self._least_surcharge)
            return (
                candidate.score.loss + dearness + self._oddness(candidate) + for_length(len(candidate.prompt))
            )

        return merit

    def best(self, count: int) -> list[Candidate]:
        return heapq.nsmallest(count, self._kept, key=self._merits())

    def bars(self, candidates: list[Candidate]) -> list[float]:
        """For each, the loss past which it would be of no use here."""
        contenders = self.best(self._contenders)
        to_beat = (
            self._merits()(contenders[-1]) + self._slack if len(contenders) == self._contenders else math.inf
        )
        return [
            max(to_beat - self._oddness(each) - self.for_length(len(each.prompt)), 0.0)
            if self.admits(each)
            else 0.0
            for each in candidates
        ]

    def pick(self, visitor: str, where: Callable[[Candidate], bool] = lambda _: True) -> Candidate | None:
        """The most promising candidate, counting against each how often `visitor` has had it."""
        merit = self._merits()
        chosen = min(
            (candidate for candidate in self._kept if candidate.prompt and where(candidate)),
            key=lambda candidate: merit(candidate) + self._worn(candidate, visitor),
            default=None,
        )
        if chosen is not None:
            self._visits[visitor, chosen.prompt] += 1
            self._visits_by_length[len(chosen.prompt)] += 1
            self._visits_by_opening[visitor, chosen.prompt[0]] += 1
        return chosen

    def visits(self, visitor: str, candidate: Candidate) -> int:
        return self._visits[visitor, candidate.prompt]

    def _worn(self, candidate: Candidate, visitor: str) -> float:
        kin = self._visits_by_opening[visitor, candidate.prompt[0]]
        return _PER_VISIT * self.visits(visitor, candidate) + self._per_kin * kin

    def _oddness(self, candidate: Candidate) -> float:
        return PER_FLAW * len(candidate.flaws) + self._per_bit * candidate.rated.bits

    def for_length(self, length: int) -> float:
        """The chance of mending a prompt falls about as exp(-loss), so what it would save counts by its log.

        A length that has had many visits gives way to others, or one family would take the whole budget.
        """
        if self._aim.guessing:
            return 0.0
        spare, crowding = self.goal - length, _CROWDING * math.log1p(self._visits_by_length[length])
        base = crowding + self._per_token * min(length, _LONGEST_REQUEST)
        if not self.has_witness:
            return base + _PER_TOKEN_WITHOUT_WITNESS * length + _PER_TOKEN_TOO_MANY * max(0, -spare)
        return base - (_SAVING * math.log1p(spare) if spare > 0 else _PER_TOKEN_TOO_MANY * spare)


class ReadablePopulation(Population):
    """The promising ways to a shorter witness that a person might have typed."""

    def _confirmed_goal(self) -> int:
        return self._ledger.readable_goal

    @property
    def has_witness(self) -> bool:
        return bool(self.unconfirmed or self._ledger.witnesses.readable)

    def admits(self, candidate: Candidate) -> bool:
        return candidate.strangeness <= _MOST_STRANGE

    def _oddness(self, candidate: Candidate) -> float:
        return super()._oddness(candidate) + _PER_STRANGE_BIT * max(0, candidate.strangeness)
