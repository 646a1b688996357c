"""The budget of a run, in token positions and seconds."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from tersest.models import scheduler
from tersest.models.account import Account

OVERSHOOT = 0.05
_MOST_HELD = 0.5


class Exhausted(Exception):
    """The next piece of work does not fit in the budget."""


class Meter:
    """Counts every position pushed through any model of a run. Work is paid for before it is done."""

    def __init__(self, account: Account | None = None) -> None:
        self.account = account or Account()
        self.start()

    def start(
        self,
        tokens: float | None = None,
        seconds: float | None = None,
        spent: tuple[int, float] = (0, 0),
        on_charge: Callable[[], None] = lambda: None,
    ) -> None:
        """`spent` is what a resumed run has used of the two limits. The clock is the current job's own."""
        self.tokens = spent[0]
        self.drafted = 0
        """Positions that went through a draft model, and so say little of what the time left will buy."""
        self.promised = 0
        """Positions that work under way elsewhere may yet charge."""
        self.token_limit = math.inf if tokens is None else tokens
        self.time_limit = math.inf if seconds is None else seconds
        self._whole_limits = self.token_limit, self.time_limit
        self.on_charge = on_charge
        self._clock = scheduler.clock()
        self._started = self._clock() - spent[1]
        self._hard_limit = self.token_limit * (1 + OVERSHOOT)
        self._soft_limit = self.token_limit
        self._in_overtime = False
        self._at_start = self.tokens, self.account.share_used

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    @property
    def left(self) -> float:
        """Positions that may still be charged."""
        return (self._hard_limit if self._in_overtime else self._soft_limit) - self.tokens - self.promised

    @property
    def out_of_time(self) -> bool:
        return self.seconds >= self.time_limit

    @property
    def spent_limit(self) -> Literal["time", "budget"]:
        """Which limit `Exhausted` was raised for."""
        return "time" if self.out_of_time else "budget"

    @property
    def in_overtime(self) -> bool:
        return self._in_overtime

    @property
    def used(self) -> float:
        """The share of the nearer limit that is spent."""
        return max(self.tokens / max(self.token_limit, 1), self.seconds / max(self.time_limit, 1e-9))

    def outlook(self) -> float:
        """Positions likely to fit in what is left of every limit."""
        if self.tokens == 0:
            return self.left
        in_time = max(1, self.tokens - self.drafted) * (self.time_limit / self.seconds - 1)
        return min(self.left, in_time, self._affordable())

    def seconds_left(self) -> float:
        """Until a limit ends the whole run, with the work for which a part of it is being held back."""
        token_limit, time_limit = self._whole_limits
        positions = max(0, min(token_limit - self.tokens, self._affordable()))
        by_positions = positions * self.seconds / self.tokens if self.tokens else math.inf
        return max(0, min(by_positions, time_limit - self.seconds))

    def _affordable(self) -> float:
        """Positions that the limits on requests and money are likely to pay for, at the rate so far."""
        used = self.account.share_used
        tokens, paid = self.tokens - self._at_start[0], used - self._at_start[1]
        if tokens <= 0 or paid <= 0:
            tokens, paid = self.tokens, used
        return max(0, 1 - self.account.held_back - used) * tokens / paid if paid else math.inf

    def charge(self, positions: int) -> None:
        if positions > max(self.left, 0) or (self.out_of_time and not self._in_overtime):
            raise Exhausted
        self.tokens += positions
        self.on_charge()

    def reserve(self, positions: int) -> None:
        """End ordinary work early enough that `positions` remain for overtime."""
        if math.isfinite(self.token_limit):
            self._soft_limit = min(self.token_limit, max(self._hard_limit - positions, self.token_limit / 2))

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For waits that the time limit leaves out, such as loading."""
        seconds, limit, self.time_limit = self.seconds, self.time_limit, math.inf
        try:
            yield
        finally:
            self._started, self.time_limit = self._clock() - seconds, limit

    @contextmanager
    def holding_back(self, positions: float, share_of_time: float) -> Iterator[None]:
        """Keep part of every limit for work that comes later."""
        account, held = self.account, self.account.held_back
        if self.tokens and 0 < (affordable := self._affordable()) < math.inf:
            account.held_back += (1 - held - account.share_used) * min(positions / affordable, _MOST_HELD)
        limits = self.token_limit, self._soft_limit, self._hard_limit, self.time_limit
        self.token_limit, self._soft_limit, self._hard_limit = (limit - positions for limit in limits[:3])
        self.time_limit *= 1 - share_of_time
        try:
            yield
        finally:
            self.token_limit, self._soft_limit, self._hard_limit, self.time_limit = limits
            account.held_back = held

    @contextmanager
    def overtime(self) -> Iterator[None]:
        """Allow the overshoot, so that a witness found at the last moment is still replayed."""
        before, self._in_overtime = self._in_overtime, True
        try:
            yield
        finally:
            self._in_overtime = before
