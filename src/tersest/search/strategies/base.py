"""What a strategy is, whether it serves a text, a behaviour or a data set, and how several share a budget.

A strategy is a generator of proposals. It never admits anything, and reads how its proposals fared from the
workspace that it was given.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tersest.models.base import Model, Tokens
from tersest.models.meter import Meter
from tersest.prompts.frame import Frame
from tersest.targets.trace import usual_trace

FIRST = math.inf
"""The share of a strategy that runs before the others, and ends."""
MEMORY = 0.7
_LEAST_TURN = 40
_MOST_TURNS = 64


@dataclass(frozen=True)
class Proposal:
    """Token lists or texts to try. An empty proposal says that the strategy has nothing to offer yet."""

    prompts: Iterable[Tokens | str] = ()
    flaws_allowed: int = 0
    """Tokens outside the nucleus that a prompt may have and still be taken, as a start for repairs."""
    awaited: bool = False
    """The strategy needs these scored before it goes on."""
    must_read: bool = False
    """Only those that come near to reading well are worth scoring."""


Proposals = Iterator[Proposal]


@dataclass(frozen=True)
class Proposer:
    model: Model
    frame: Frame

    def asking(self, request: str) -> Tokens:
        """The context in which its next token begins an answer, with no reasoning before it."""
        context, trace = self.frame.context(self.frame.vocabulary.spell(request)), usual_trace(self.frame)
        return context + trace.to_output if trace else context


@dataclass(eq=False)
class Strategy:
    name: str
    proposals: Proposals
    share: float
    """Of the budget, until its gains say otherwise."""
    gain: float = 0.0
    fruitless: int = 0
    """Rounds in a row that it took part in and gained nothing by."""
    clock: float = 0.0
    """Positions spent, each divided by the share at the time. The one furthest behind goes next."""


class Portfolio:
    """Gives strategies their turns, by what each has been gaining."""

    def __init__(self, meter: Meter, strategies: Iterable[Strategy], patience: float = math.inf) -> None:
        """After `patience` fruitless rounds, a strategy has half its share."""
        self._patience = patience
        self._meter, self.strategies = meter, list(strategies)
        self._heard: list[Strategy] = []

    def gather(self, take: Callable[[Proposal, str], float], enough: Callable[[], bool]) -> None:
        """Proposals from several turns, to be scored together.

        `take` is given each with its strategy's name, and says what scoring its new prompts will cost.
        """
        ready, self._heard = list(self.strategies), []
        for _ in range(_MOST_TURNS):
            if not ready or enough():
                return
            strategy = min(ready, key=lambda each: (each.share != FIRST, each.clock))
            before = self._meter.tokens
            if (proposal := next(strategy.proposals, None)) is None:
                self.strategies.remove(strategy)
                ready.remove(strategy)
                continue
            cost = take(proposal, strategy.name)
            self._heard.append(strategy)
            spent = max(self._meter.tokens - before + cost, _LEAST_TURN)
            strategy.clock += (
                spent * (1 + strategy.fruitless / self._patience) / (strategy.share * (1 + 4 * strategy.gain))
            )
            if strategy.share == FIRST and cost:
                return
            if strategy.share != FIRST and (proposal.awaited or not cost):
                ready.remove(strategy)

    def reward(self, gains: Mapping[str, float]) -> None:
        """What the last round's proposals gained, by strategy."""
        for strategy in dict.fromkeys(self._heard):
            strategy.gain += (1 - MEMORY) * (gains.get(strategy.name, 0) - strategy.gain)
            strategy.fruitless = 0 if gains.get(strategy.name) else strategy.fruitless + 1
