"""The exhaustive search from below: by length, and within a length by the rho that a prompt needs."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Protocol

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.prompts.enumeration import ByLength, Entry, Enumeration, Source
from tersest.prompts.walks import Walks
from tersest.search.problem import Decider
from tersest.search.sweep_accounts import SweepAccounts

_FEWEST_DRAWN, _MOST_DRAWN = 64, 2048
_WIDEST_GAP = 400_000
"""More open prompts than any run leaves behind the last that it closed."""
_WALKS = 12
_WALK_DEPTH = 3
_BEYOND_RECKONING = 1e300


class Journal(Protocol):
    """The prompts that the run has closed so far."""

    count: int

    def recall(self, prompt: Tokens) -> str | None: ...

    def record(self, closed: Iterable[tuple[bytes, str]]) -> None: ...


class Sweep:
    def __init__(
        self,
        problem: Decider,
        accounts: SweepAccounts,
        seed: int,
        journal: Journal | None = None,
        enumeration: ByLength | None = None,
    ) -> None:
        """`enumeration` may leave out any prompt that is known to do as one no longer than it does."""
        self._problem, self._space, self._accounts, self._journal = problem, problem.space, accounts, journal
        self._meter = problem.space.model.meter
        self._enumeration = enumeration or Enumeration(problem.space.children)
        self._walks = Walks(problem.space, _WALKS, np.random.default_rng([seed, 1]), detail="top")
        self._drawn: deque[Entry] = deque()
        self._unrecalled = journal.count if journal else 0
        self._paid_positions = self._paid_prompts = 0
        self._out_of_budget = False

    @property
    def length(self) -> int:
        return self._enumeration.length

    def catch_up(self, swept: int) -> None:
        """Close again what the run had closed, so that no limit can lose what it proved."""
        with self._meter.off_the_clock(), self._meter.overtime():
            while (self._unrecalled or self.length < swept) and not self._out_of_budget:
                if self.length > self._space.max_length:
                    return
                self._draw()
                if self._accounts.swept > self.length:
                    self._enumeration.advance()
                elif self._enumeration.frontier == math.inf or len(self._drawn) > _WIDEST_GAP:
                    return

    def steps(self) -> Iterator[None]:
        """Sweep one length after another, pausing after each batch."""
        while self.length <= self._space.max_length:
            self._accounts.issue(self.length, [], self._enumeration.frontier)
            before = self._meter.tokens
            for decided in self._decide_length():
                if self._meter.tokens > before:  # outputs from the atlas say nothing about the price
                    self._paid_positions += self._meter.tokens - before
                    self._paid_prompts += decided
                yield
                before = self._meter.tokens
            if self._out_of_budget:
                raise Exhausted
            self._enumeration.advance()
            yield

    def end(self) -> None:
        """Account for any work that is still under way."""

    def _decide_length(self) -> Iterator[int]:
        """How many prompts each batch decided."""
        for decisions in self._problem.decide(self._prompts()):
            self._accounts.merge(decisions)
            yield len(decisions)

    def _prompts(self) -> Iterator[Tokens]:
        while self._drawn or (self._enumeration.frontier < math.inf and not self._out_of_budget):
            if self._drawn:
                yield self._drawn.popleft().tokens
            else:
                self._draw()

    def _draw(self) -> None:
        count = min(max(_FEWEST_DRAWN, self._paid_prompts // 8), _MOST_DRAWN)
        drawn, self._out_of_budget = draw(self._enumeration, self._problem, count)
        journal = self._journal if self._unrecalled else None
        notes = {e.tokens: note for e in drawn if (note := journal.recall(e.tokens))} if journal else {}
        fresh = pasteable([entry for entry in drawn if entry.tokens not in notes], self._problem)
        recalled = [entry for entry in drawn if entry.tokens in notes]
        self._accounts.issue(self.length, recalled + fresh, self._enumeration.frontier)
        for prompt, note in notes.items():
            self._accounts.close(prompt, note)
        self._unrecalled -= len(notes)
        self._drawn += fresh

    def survey(self, length: int) -> None:
        """Walk far enough down the tree to price the lengths up to `length`."""
        self._walks.at(min(length, _WALK_DEPTH))

    def price(self, through: int) -> float | None:
        """Roughly the positions needed to finish every length up to `through`. None before a survey."""
        depth = self._walks.depth
        if depth < min(through, 2):
            return None
        if self._accounts.swept > through:
            return 0.0
        prompts = 0.0
        for length in range(self.length, through + 1):
            if length <= depth:
                count = self._walks.count(length)
            else:  # every further length is taken to branch like the last one walked
                growth = self._walks.count(depth) / max(self._walks.count(depth - 1), 1)
                count = self._walks.count(depth) * math.exp(
                    min(math.log(growth or 1) * (length - depth), 600)
                )
            done = self._accounts.levels[length].refuted if length < len(self._accounts.levels) else 0
            prompts += max(count - done, count / 20)
        measured = self._paid_prompts >= _FEWEST_DRAWN
        each = self._paid_positions / self._paid_prompts if measured else self._problem.typical_cost + 1
        return min(prompts * each, _BEYOND_RECKONING)


def draw(lists: Source, problem: Decider, count: int) -> tuple[list[Entry], bool]:
    """The next lists, and whether a limit ended before there were so many."""
    drawn: list[Entry] = []
    with suppress(Exhausted):
        problem.space.model.meter.charge(0)  # checks the clock, in case nothing for long is pasteable
        while len(drawn) < count and (entry := lists.pop()):
            drawn.append(entry)
        return drawn, False
    return drawn, True


def pasteable(entries: list[Entry], problem: Decider) -> list[Entry]:
    return list(compress(entries, problem.space.frame.pasteable([entry.tokens for entry in entries])))
