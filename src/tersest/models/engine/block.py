"""Many sequences of one length, as a sweep starts them."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from rapidfuzz.distance import Prefix

from tersest.models.base import Ids, Tokens
from tersest.models.engine.tree import Batch, PrefixTree

_FEWEST = 24


class Block:
    """They are run outside the prefix tree, so that a sweep evicts nothing that the heuristics have cached.

    The few that go on are put into it afterwards.
    """

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self.sequences, self._length = sequences, len(sequences[0])
        # Under a long frame, most of each sequence is the same in all.
        shared = min(Prefix.similarity(min(sequences), max(sequences)), self._length - 1)
        ends = chain.from_iterable(sequence[shared:] for sequence in sequences)
        table = np.fromiter(ends, np.int64).reshape(len(sequences), -1)
        changes = table[1:] != table[:-1]
        self.cut = self._length - 1 - int(changes.any(0)[::-1].argmax())
        """The last place at which any differ. What stands before it is a sequence's parent."""
        eldest = np.concatenate([[True], changes[:, : self.cut - shared].any(1)])
        self.parents = [sequences[row][: self.cut] for row in np.flatnonzero(eldest).tolist()]
        self.parent_of, self.tails = eldest.cumsum() - 1, table[:, self.cut - shared :]

    @classmethod
    def of(cls, sequences: Sequence[Tokens]) -> "Block | None":
        return cls(sequences) if len(sequences) >= _FEWEST and len(set(map(len, sequences))) == 1 else None

    def after(self, sequences: Sequence[Tokens]) -> list[Tokens]:
        """What the tree must hold for `sequences` that end with this block's: the others, and the parents."""
        return [*sequences[: -len(self.sequences)], *self.parents]

    def put_into(self, tree: PrefixTree, sequences: Sequence[Tokens]) -> tuple[list[int], Ids]:
        """Those that one of `sequences` goes on from. Gives the new slots, and their places in `tails`."""
        starts = dict.fromkeys(each[: self._length] for each in sequences if len(each) > self._length)
        kept = [start for start in starts if start in self._rows]
        batch, width = tree.admit(kept, 0, math.inf), self.tails.shape[1]
        if min(batch.known, default=self.cut) < self.cut:  # a parent is gone
            tree.undo(batch)
            batch = Batch()
        places = (
            self._rows[sequence] * width + place
            for sequence, known in zip(kept, batch.known, strict=False)
            for place in range(known - self.cut, width)
        )
        return batch.new, np.fromiter(places, np.int64)

    @cached_property
    def _rows(self) -> dict[Tokens, int]:
        return {sequence: row for row, sequence in enumerate(self.sequences)}
