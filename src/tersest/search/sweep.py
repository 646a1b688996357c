"""The exhaustive search from below: by length, and within a length by the rho that a prompt needs."""

import math
from collections.abc import Iterator

import numpy as np

from tersest.models.meter import Exhausted
from tersest.prompts.enumeration import Entry, Enumeration
from tersest.prompts.walks import Walks
from tersest.search.ledger import Ledger
from tersest.search.problem import Decider
from tersest.search.shards import Shard, run_shards

_SHARD_SIZE = 64
_WALKS = 12
_WALK_DEPTH = 3
_BEYOND_RECKONING = 1e300


class Sweep:
    def __init__(self, problem: Decider, ledger: Ledger, seed: int) -> None:
        self._problem, self._space, self._ledger = problem, problem.space, ledger
        self._meter = problem.space.model.meter
        self._enumeration = Enumeration(problem.space)
        self._walks = Walks(problem.space, _WALKS, np.random.default_rng([seed, 1]))
        self.spent = 0
        self._decided = 0
        self._out_of_budget = False

    @property
    def length(self) -> int:
        return self._enumeration.length

    def steps(self) -> Iterator[None]:
        """Sweep one length after another, pausing after each batch."""
        while self.length <= self._space.max_length:
            self._ledger.issue(self.length, [], self._enumeration.frontier)
            for report in run_shards(self._problem, self._shards()):
                self._ledger.merge(report)
                self._decided += len(report.refuted) + len(report.undecided) + len(report.accepted)
                yield
            if self._out_of_budget:
                raise Exhausted
            self._enumeration.advance()
            yield

    def _shards(self) -> Iterator[Shard]:
        while self._enumeration.frontier < math.inf and not self._out_of_budget:
            drawn: list[Entry] = []
            try:
                self._meter.charge(0)  # checks the clock, in case nothing for long is pasteable
                while len(drawn) < _SHARD_SIZE and (entry := self._enumeration.pop()):
                    drawn.append(entry)
            except Exhausted:
                self._out_of_budget = True
            pasteable = [entry for entry in drawn if self._space.frame.text(entry.tokens) is not None]
            self._ledger.issue(self.length, pasteable, self._enumeration.frontier)
            yield Shard(prompts=[entry.tokens for entry in pasteable])

    def survey(self, length: int) -> None:
        """Walk far enough down the tree to price the lengths up to `length`."""
        self._walks.at(min(length, _WALK_DEPTH))

    def price(self, through: int) -> float | None:
        """Roughly the positions needed to finish every length up to `through`. None before a survey."""
        depth = self._walks.depth
        if depth < min(through, 2):
            return None
        if self._ledger.swept > through:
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
            done = self._ledger.levels[length].refuted if length < len(self._ledger.levels) else 0
            prompts += max(count - done, count / 20)
        each = self.spent / self._decided if self._decided >= _SHARD_SIZE else self._problem.typical_cost + 1
        return min(prompts * each, _BEYOND_RECKONING)
