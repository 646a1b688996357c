"""Shares the budget between the sweep and the heuristics until the bounds meet or it ends."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

from tersest.models.meter import Exhausted, Meter
from tersest.results.find import Ending
from tersest.search.ledger import Ledger
from tersest.search.sweep import Sweep

_HEAD_START = 2000
"""Positions that the heuristics get first, so that a witness shows early."""
_SMALL_CHANGE = 2000
"""Positions always worth spending to see every witness of the shortest length."""
_TURN, _STINT = 1000, 2000
"""The least positions that the sweep and the heuristics each spend before the other goes on."""
_WITHIN_REACH = 0.9
"""The share of what is left that a length may cost. The rest allows for error in its price."""


class Rounds(Protocol):
    """The heuristics for a target, or for a goal on a data set."""

    spent: int
    idle: int
    """Positions spent since the last gain."""

    def run(self, until: Callable[[], bool]) -> bool:
        """Search until that holds. False once there is nothing new to try."""


class Driver:
    def __init__(self, meter: Meter, ledger: Ledger, sweep: Sweep | None, heuristics: Rounds | None):
        self._ledger, self._sweep, self._heuristics = ledger, sweep, heuristics
        self._meter = meter
        self._sweep_steps: Iterator[None] | None = sweep.steps() if sweep else None
        self._sweep_spent = 0
        self._swept_before = 0  # what the sweep spent on the lengths it has finished

    def run(self) -> Ending:
        try:
            if self._sweep and self._ledger.keeps_proof():
                self._sweep.catch_up(max((step.lower for step in self._ledger.history), default=0))
            while self._goes_on():
                if self._heuristics and not (self._sweep_steps and self._sweep_is_next()):
                    self._heuristics_turn(self._heuristics)
                elif self._sweep_steps:
                    self._sweep_turn(lambda: self._ledger.settled or not self._ledger.keeps_proof())
                else:
                    return "stalled"
            if self._ledger.objective.under is None:
                with suppress(Exhausted):
                    self._finish_shortest_length()
        except Exhausted:
            if self._goes_on():
                return self._meter.spent_limit
        except KeyboardInterrupt:
            return "interrupted"
        return "finished"

    def _goes_on(self) -> bool:
        if not self._ledger.keeps_proof():
            self._sweep = self._sweep_steps = None
        return not self._ledger.settled

    def gap(self) -> float | None:
        """Roughly the positions that would make the bounds meet."""
        upper = self._ledger.upper
        return (
            self._sweep.price(upper - 1) or None
            if self._sweep and upper and self._ledger.keeps_proof()
            else None
        )

    def _sweep_is_next(self) -> bool:
        assert self._sweep and self._heuristics
        sweep, heuristics = self._sweep, self._heuristics
        if sweep.length == 0 or self._ledger.goal < 1:
            return True
        head_start = min(_HEAD_START, (self._meter.tokens + self._meter.outlook()) / 4)
        sweep.survey(sweep.length)
        price = sweep.price(sweep.length) or 0
        if heuristics.spent < min(head_start, price):
            return False
        if self._ledger.upper is not None:
            sweep.survey(self._ledger.goal)
        if price < _WITHIN_REACH * self._meter.outlook():
            # A whole length is within reach. It gets most of the work, and all if it would run short.
            return price > 0.5 * self._meter.outlook() or self._sweep_spent < 4 * heuristics.spent
        # Only a partial proof is left to gain, and it gets more the longer the heuristics gain nothing.
        return self._sweep_spent - self._swept_before < heuristics.spent / 10 + heuristics.idle / 2

    def _heuristics_turn(self, heuristics: Rounds) -> None:
        # Batches run empty whenever the heuristics stop, so they go on for a while unless the sweep is cheap.
        price = self._sweep.price(self._sweep.length) if self._sweep else None
        stint = heuristics.spent + min(_STINT, (price or 0) / 2)

        def is_over() -> bool:
            if not self._goes_on():
                return True
            return bool(self._sweep_steps) and heuristics.spent >= stint and self._sweep_is_next()

        try:
            if heuristics.run(is_over):
                return
        except Exhausted:
            if not self._sweep_steps:  # its batches are finer, so the sweep may use what is left
                raise
        self._heuristics = None

    def _sweep_turn(self, done: Callable[[], bool]) -> None:
        assert self._sweep and self._sweep_steps
        sweep, started, length = self._sweep, self._meter.tokens, self._sweep.length
        while self._meter.tokens - started < _TURN and sweep.length == length and not done():
            before = self._meter.tokens
            try:
                next(self._sweep_steps)
            except StopIteration:
                self._sweep_steps = None
                return
            finally:
                self._sweep_spent += self._meter.tokens - before
        if sweep.length != length:
            self._swept_before = self._sweep_spent
        if self._ledger.upper is not None:
            sweep.survey(self._ledger.goal)

    def _finish_shortest_length(self) -> None:
        """If it is cheap, run the rest of the shortest length too, to show its likeliest witness."""
        upper = self._ledger.upper
        if self._sweep is None or upper is None or self._ledger.swept > upper:
            return
        self._sweep.survey(upper)
        allowance = max(_SMALL_CHANGE, self._meter.tokens)
        if (self._sweep.price(upper) or 0) > allowance:
            return
        limit = self._meter.tokens + 2 * allowance
        while self._sweep_steps and self._meter.tokens < limit and self._ledger.swept <= upper:
            self._sweep_turn(lambda: self._ledger.swept > upper)
