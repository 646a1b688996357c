"""One job's way into a shared engine. It is charged what the work would have cost had it been alone."""

from collections import Counter
from collections.abc import Iterator, Sequence

from torch import Tensor

from tersest.models import scheduler
from tersest.models.base import Ids, Pass, Tokens
from tersest.models.engine.tree import PrefixTree
from tersest.models.engine.tree_engine import TreeEngine, TreeRequest
from tersest.models.meter import Meter
from tersest.models.plain import Plain
from tersest.models.reductions import Choice, Reduction, T, winners

_SMALLEST_BATCH = 320
_BATCHES_IN_THE_PAST = 16
"""Batches grow with the work done so far, so that a short search is never kept waiting for a large one."""


class PaddedRunner:
    """The fallback for any architecture: whole sequences through stock transformers, with nothing cached."""

    room = 0

    def __init__(self, plain: Plain, meter: Meter) -> None:
        self._plain, self.meter, self.batch_positions = plain, meter, plain.batch_positions

    def read(self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T]) -> Iterator[T]:
        """Every row of every sequence, in order."""
        start = first = 0
        while start < len(sequences):
            ahead = slice(start, start + self.batch_positions)
            limit = min(self.batch_positions, self.meter.left)
            batch, width, _ = next(self._plain.batches(sequences[ahead], counts[ahead], limit))
            self.meter.charge(len(batch) * width)
            taken = slice(start, start + len(batch))
            rows = scheduler.ask(
                self._plain, Pass(sequences[taken], counts[taken], reduce, first), len(batch) * width
            )
            start, first = taken.stop, first + len(rows)
            yield from rows

    def choose(
        self, sequences: Sequence[Tokens], survivors: Sequence[Ids | None], bound: float, screen: bool
    ) -> Iterator[Choice]:
        """For each sequence in order, its next token."""
        return self.read(sequences, [1] * len(sequences), winners)


class TreeRunner:
    """Its own tree, which holds no tensors, says which prefixes the job has paid for and would still have."""

    def __init__(self, engine: TreeEngine, meter: Meter, fallback: PaddedRunner) -> None:
        self._engine, self.meter, self._fallback = engine, meter, fallback
        self._paid = PrefixTree(engine.room)
        self._wins: Counter[int] = Counter()

    @property
    def room(self) -> int:
        """Positions that stay cached between calls."""
        return self._paid.capacity

    @property
    def batch_positions(self) -> int:
        """New positions worth asking for at once."""
        return min(
            self._engine.batch_positions, max(_SMALLEST_BATCH, self.meter.tokens // _BATCHES_IN_THE_PAST)
        )

    def read(self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T]) -> Iterator[T]:
        if max(map(len, sequences), default=0) > self._engine.exact_length:
            return self._fallback.read(sequences, counts, reduce)
        return self._ask(sequences, counts, reduce, of_states=False, steady=True)

    def choose(
        self, sequences: Sequence[Tokens], survivors: Sequence[Ids | None], bound: float, screen: bool
    ) -> Iterator[Choice]:
        def reduce(states: Tensor, first: int) -> list[Choice]:
            own = survivors[first : first + len(states)]
            return self._engine.head.choose(states, own, bound, self._wins, screen)

        counts = [1] * len(sequences)
        if max(map(len, sequences)) > self._engine.exact_length or all(each is None for each in survivors):
            return self.read(sequences, counts, winners)
        return self._ask(sequences, counts, reduce, of_states=True, steady=not screen)

    def _ask(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], **how: bool
    ) -> Iterator[T]:
        start = first = 0
        while start < len(sequences):
            if len(sequences[start]) > self.room:
                self._paid = PrefixTree(2 * len(sequences[start]))
            batch = self._paid.admit(sequences, start, min(self.batch_positions, self.meter.left))
            try:
                self.meter.charge(len(batch.new))
            except BaseException:
                self._paid.undo(batch)
                raise
            taken = slice(start, start + batch.whole)
            request = TreeRequest(Pass(sequences[taken], counts[taken], reduce, first), **how)
            rows = scheduler.ask(self._engine, request, len(batch.new))
            start, first = taken.stop, first + len(rows)
            yield from rows
