"""The one loop of every heuristic search: strategies propose, and an evaluator tries what they propose.

A turn is one strategy's next proposal, from making it to scoring it. Several turns are under way at once, as
jobs of the scheduler. Each asks the model for only a few positions at a time, but together they fill a batch.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from tersest.models import scheduler
from tersest.models.meter import Exhausted, Meter
from tersest.search.strategies.base import Proposal

_Tried = TypeVar("_Tried")
FIRST = math.inf
"""The share of a strategy that gives the others something to start from, and then ends."""
NEW_BEST = 1.0
"""The least gain of a turn that improves the search's result, and not just its leaders."""
_MEMORY = 0.7
_LEAST_COST = 40
"""In positions. A turn that hardly uses the model still takes time."""
_TYPICAL_TURN = 160
"""A turn with nothing new counts as this too, so that a strategy that has run dry is seldom asked."""
_TYPICAL_REQUEST = 20
"""In positions: what a turn that has just begun will soon be adding to each batch."""
_THIN_BATCH = 20
"""In positions. A pass takes hardly longer with a few more, so then no strategy waits for those that open."""
_MOST_AHEAD = 100
"""On the strategies' clocks: about half a turn at a share of 1."""
_REWARD = 4
"""How many times its own share a strategy is given for a steady gain of 1."""
_EMPTY_ROUNDS_TO_STALL = 20


@dataclass(eq=False)
class Strategy:
    name: str
    proposals: Iterator[Proposal]
    share: float
    """Of the budget, beside the others' shares, until its gains say otherwise."""
    opens: bool = False
    """It needs no earlier prompts. The others wait until it has had a turn, unless batches run thin."""
    urgency: Callable[[], float] = lambda: 1.0
    """What its share is multiplied by, as things stand."""
    gain: float = 0.0
    fruitless: int = 0
    """Its turns in a row that gained nothing."""
    clock: float = 0.0
    """The positions that it has spent, each divided by its share at the time. The lowest goes next."""
    last_cost: float = _TYPICAL_TURN


class Evaluator(Protocol[_Tried]):
    def examine(self, proposal: Proposal, strategy: str) -> _Tried | None:
        """Try the proposal's new prompts, or give None if it has none. Other turns go on meanwhile."""

    def settle(self, tried: _Tried) -> float:
        """Act on the outcome while all other turns wait, and say what it gained."""

    def finish(self) -> None:
        """Do what was put off, since the search is stopping."""


@dataclass
class _Turn(Generic[_Tried]):
    strategy: Strategy
    expected: float
    advance: float
    """What was put on the strategy's clock when the turn began, so that others got to start too."""
    tried: _Tried | None = None
    cost: float = 0.0


class Loop(Generic[_Tried]):
    def __init__(
        self,
        meter: Meter,
        strategies: Iterable[Strategy],
        evaluator: Evaluator[_Tried],
        has_room: Callable[[int, int], bool] = lambda turns, positions: False,
        patience: float = math.inf,
    ) -> None:
        """`has_room` says whether one more turn may join so many, whose next batch has so many positions.

        A strategy's share is halved by `patience` turns that gain nothing.
        """
        self.strategies = list(strategies)
        self._meter, self._evaluator, self._has_room, self._patience = meter, evaluator, has_room, patience
        self._proposing: set[Strategy] = set()
        self._awaiting: set[Strategy] = set()
        """Those that cannot go on until their last proposal has been scored."""
        self._resting: set[Strategy] = set()
        """Those that had nothing new. They are asked again once another has."""
        self._under_way = self._empty_rounds = 0
        self._stopping = self._exhausted = self._cut_short = False
        self.promised = 0.0
        """The positions that the turns under way are expected to take in all."""
        self.spent = 0
        self.idle = 0
        """Positions spent since the last new best."""

    def run(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Give turns until that holds, and let those under way end. False if nothing new is left to try."""
        try:
            return self._run(until)
        finally:
            with suppress(Exhausted):
                self._evaluator.finish()

    def _run(self, until: Callable[[], bool]) -> bool:
        meter = self._meter
        self._stopping = self._exhausted = False
        while not self._stopping:
            if not self.strategies or self._empty_rounds >= _EMPTY_ROUNDS_TO_STALL:
                if self._cut_short:
                    raise Exhausted
                return False
            meter.charge(0)
            self._empty_rounds += 1
            self._resting.clear()
            self._under_way, self.promised, counted = 0, 0, meter.tokens
            with closing(scheduler.side_by_side(self._turns(), width=2**16)) as ended:
                for turn in ended:
                    gain = self._end(turn)
                    cost = max(meter.tokens - counted, _LEAST_COST)
                    self.spent += cost
                    self.idle = 0 if gain >= NEW_BEST else self.idle + cost
                    self._stopping = self._stopping or until()
                    counted = meter.tokens
        if self._exhausted:
            raise Exhausted
        return True

    def _turns(self) -> Iterator[Callable[[], _Turn[_Tried]] | None]:
        """The scheduler asks for the next before each batch, and again after each that it is given."""
        served, begun = self._meter.tokens, 0
        while True:
            # Work is charged when it is asked for, so the meter tells the size of the coming batch.
            positions = self._meter.tokens - served + _TYPICAL_REQUEST * begun
            is_full = self._under_way > 0 and not self._has_room(self._under_way, positions)
            if self._stopping or is_full or not (strategy := self._next(positions)):
                served, begun = self._meter.tokens, 0
                yield None
                continue
            begun += 1
            expected = strategy.last_cost
            turn = _Turn[_Tried](strategy, expected, self._on_the_clock(strategy, expected))
            strategy.clock += turn.advance
            self.promised += expected
            self._under_way += 1
            self._proposing.add(strategy)
            yield partial(self._take, turn)

    def _next(self, positions: int) -> Strategy | None:
        awake = [each for each in self.strategies if each not in self._resting]
        opening = [each for each in awake if each.opens or each.share == FIRST]
        awake = [each for each in awake if each not in self._awaiting]
        # One that proposes at once must not take all the turns of one that has to ask the model first.
        latest = min((each.clock for each in awake), default=0) + _MOST_AHEAD
        due = opening or [each for each in awake if each.clock <= latest]
        busy = self._proposing | self._awaiting
        ready = [each for each in due if each not in busy]
        if not ready and self.spent and positions < _THIN_BATCH:
            ready = [each for each in awake if each not in self._proposing]
        return min(ready, key=lambda each: (each.share != FIRST, each.clock), default=None)

    def _take(self, turn: _Turn[_Tried]) -> _Turn[_Tried]:
        strategy, held_in, proposal = turn.strategy, self._proposing, None
        try:
            self._meter.charge(0)
            if (proposal := next(strategy.proposals, None)) is None:
                self.strategies.remove(strategy)
                return turn
            self._proposing.remove(strategy)
            held_in = self._awaiting if proposal.awaited or strategy.opens else set()
            held_in.add(strategy)
            turn.tried = self._evaluator.examine(proposal, strategy.name)
        except Exhausted:
            # The other turns may yet finish what has been paid for. If it was only this strategy that asked
            # for more than is left, cheaper ones go on too.
            self._cut_short = True
            if proposal is not None or self._meter.out_of_time:
                self._stopping = self._exhausted = True
        finally:
            turn.cost = max(scheduler.asked(), _LEAST_COST)
            held_in.remove(strategy)
        return turn

    def _end(self, turn: _Turn[_Tried]) -> float:
        strategy, gain = turn.strategy, 0.0
        self._under_way -= 1
        self.promised -= turn.expected
        strategy.clock -= turn.advance
        if strategy.opens:  # its first turn pays for setting up, which must not cost it its next ones
            strategy.opens, strategy.gain = False, NEW_BEST
        else:
            strategy.last_cost = turn.cost if turn.tried is not None else max(turn.cost, _TYPICAL_TURN)
            strategy.clock += self._on_the_clock(strategy, strategy.last_cost)
        if turn.tried is None:
            self._resting.add(strategy)
            return gain
        gain = self._evaluator.settle(turn.tried)
        strategy.gain += (1 - _MEMORY) * (gain - strategy.gain)
        strategy.fruitless = 0 if gain else strategy.fruitless + 1
        self._resting.clear()
        self._empty_rounds = 0
        return gain

    def _on_the_clock(self, strategy: Strategy, cost: float) -> float:
        share = strategy.share * (1 + _REWARD * strategy.gain) / (1 + strategy.fruitless / self._patience)
        return cost / (share * strategy.urgency())
