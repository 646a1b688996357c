"""One job's way into a shared engine. It is charged what the work would have cost had it been alone."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from torch import Tensor

from tersest.models import scheduler
from tersest.models.base import Ids, Pass, Tokens
from tersest.models.engine.block import Block
from tersest.models.engine.head import Screened
from tersest.models.engine.tree import Batch, PrefixTree
from tersest.models.engine.tree_engine import TreeEngine, TreeRequest
from tersest.models.meter import Meter
from tersest.models.plain import Plain
from tersest.models.reductions import Choice, Reduction, T, winners
from tersest.models.sizes import first_batch, idle_positions, room_for

_BATCHES_IN_THE_PAST = 16
"""Batches grow with the work done so far, so that a short search is never kept waiting for a large one."""
_CROWDED = 4
"""A pass with so many times its idle positions gains too little from guesses."""


class PaddedRunner:
    """The last resort: whole sequences through stock transformers, with nothing cached."""

    room = 0

    def __init__(self, plain: Plain, meter: Meter) -> None:
        self.plain, self.meter, self.batch_positions = plain, meter, plain.batch_positions

    def read(self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T]) -> Iterator[T]:
        """Every row of every sequence, in order."""
        start = first = 0
        while start < len(sequences):
            ahead = slice(start, start + self.batch_positions)
            limit = min(self.batch_positions, self.meter.left)
            batch, width, _ = next(self.plain.batches(sequences[ahead], counts[ahead], limit))
            self.meter.charge(len(batch) * width)
            taken = slice(start, start + len(batch))
            rows = scheduler.ask(
                self.plain, Pass(sequences[taken], counts[taken], reduce, first), len(batch) * width
            )
            start, first = taken.stop, first + len(rows)
            yield from rows

    def choose(self, sequences: Sequence[Tokens]) -> Iterator[Choice]:
        """For each sequence in order, its next token."""
        return self.read(sequences, [1] * len(sequences), winners)


class TreeRunner:
    """Its own tree, which holds no tensors, says which prefixes the job has paid for and would still have."""

    def __init__(
        self, engine: TreeEngine, meter: Meter, fallback: PaddedRunner, steady: bool = False
    ) -> None:
        """If `steady`, the job's answers are not to depend on which other jobs share its batches."""
        self._engine, self.meter, self._fallback, self._steady = engine, meter, fallback, steady
        self.head_cost, self.rounds_coarsely = engine.head.cost, engine.rounds_coarsely
        self.idle_positions = idle_positions(engine.device)
        self.longest = engine.exact_length
        self._paid = PrefixTree(engine.room)
        self._block: Block | None = None
        self._wins: Counter[int] = Counter()

    @property
    def room(self) -> int:
        """Positions that stay cached between calls."""
        return self._paid.capacity

    @property
    def batch_positions(self) -> int:
        """New positions worth asking for at once."""
        most, first = self._engine.batch_positions, first_batch(self._engine.device)
        return min(most, max(first, self.meter.tokens // _BATCHES_IN_THE_PAST))

    def read(self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T]) -> Iterator[T]:
        if max(map(len, sequences), default=0) > self._engine.exact_length:
            return self._fallback.read(sequences, counts, reduce)
        return self._ask(TreeRequest(Pass(sequences, counts, reduce), steady=self._steady))

    def choose(
        self,
        sequences: Sequence[Tokens],
        survivors: Sequence[Ids | None],
        bound: float,
        screen: bool,
        fresh: int = 0,
        noted: Collection[int] = (),
    ) -> Iterator[Choice | Screened]:
        """As `Head.choose`. The last `fresh` sequences are new rollouts."""

        def reduce(states: Tensor, first: int) -> list[Choice | Screened]:
            own, places = survivors[first : first + len(states)], {row - first for row in noted}
            return self._engine.head.choose(states, own, bound, self._wins, screen, places)

        counts, longest = [1] * len(sequences), max(map(len, sequences))
        if longest > self._engine.exact_length:
            return self._fallback.read(sequences, counts, winners)
        listed = any(each is not None for each in survivors)
        work = Pass(sequences, counts, reduce if listed else winners)
        request = TreeRequest(work, of_states=listed, steady=self._steady and not screen)
        self._make_room(longest)
        if self._engine.takes_blocks and (block := Block.of(sequences[len(sequences) - fresh :])):
            batch = self._admit(held := block.after(sequences), 0, math.inf)
            positions = len(batch.new) + block.tails.size
            if batch.whole == len(held) and positions <= min(self.batch_positions, self.meter.left):
                choices = self._paying(batch, positions, request._replace(block=block))
                self._block = block
                return iter(choices)
            self._paid.undo(batch)
        return self._ask(request)

    @property
    def crowd(self) -> int:
        """The sequences in the engine's last pass, of whichever jobs."""
        return self._engine.last_sequences

    def has_idle_room(self, sequences: Sequence[Tokens]) -> bool:
        """Whether a pass for their next tokens would be small, and can surely be paid for."""
        few = len(sequences) <= min(_CROWDED * self.idle_positions, self.batch_positions, self.meter.left)
        return few and max(map(len, sequences)) <= self.longest

    def pay_for(self, sequences: Sequence[Tokens]) -> int:
        """Charge the positions that reading them takes, which `read_paid` may have done beforehand."""
        start = positions = 0
        self._make_room(max(map(len, sequences)))
        while start < len(sequences):
            batch = self._admit(sequences, start, self.meter.left)
            self._charge(batch, len(batch.new))
            start, positions = start + batch.whole, positions + len(batch.new)
        scheduler.count(positions)
        return positions

    def read_paid(self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T]) -> list[T]:
        """In one pass, at no charge."""
        request = TreeRequest(Pass(sequences, counts, reduce), payer=self)
        scheduler.count(-len(sequences))  # `pay_for` has counted them
        rows: list[T] = scheduler.ask(self._engine, request, len(sequences))
        return rows

    def _ask(self, request: TreeRequest) -> Iterator[Any]:
        """A batch at a time."""
        sequences, counts, reduce, first = request.work
        start = 0
        self._make_room(max(map(len, sequences), default=0))
        while start < len(sequences):
            batch = self._admit(sequences, start, min(self.batch_positions, self.meter.left))
            taken = slice(start, start + batch.whole)
            part = request._replace(work=Pass(sequences[taken], counts[taken], reduce, first))
            rows = self._paying(batch, len(batch.new), part)
            start, first = taken.stop, first + len(rows)
            yield from rows

    def _make_room(self, length: int) -> None:
        if (room := room_for(length, self.room, self._engine.room)) > self.room:
            self._paid = PrefixTree(room)

    def _admit(self, sequences: Sequence[Tokens], start: int, limit: float) -> Batch:
        if self._block and not start:
            self._block.put_into(self._paid, sequences)
        return self._paid.admit(sequences, start, limit)

    def _charge(self, batch: Batch, positions: int) -> None:
        try:
            self.meter.charge(positions)
        except BaseException:
            self._paid.undo(batch)
            raise

    def _paying(self, batch: Batch, positions: int, request: TreeRequest) -> list[Any]:
        self._charge(batch, positions)
        rows: list[Any] = scheduler.ask(self._engine, request._replace(payer=self), positions)
        return rows
