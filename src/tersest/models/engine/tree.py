"""Which prefixes are in a pool, and in which slots. No tensors here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from rapidfuzz.distance import Prefix

from tersest.models.base import Tokens

_ROOT = -1
_TOKEN_BITS = 32


@dataclass
class Batch:
    """Sequences that are held in the tree together."""

    paths: list[list[int]] = field(default_factory=list)
    known: list[int] = field(default_factory=list)
    """How many of each path's nodes were there already."""
    new: list[int] = field(default_factory=list)
    whole: int = 0
    """How many of the paths are whole sequences. One more may be the first piece of a long one."""


class PrefixTree:
    """A node is one token after one prefix. Its slot is its row in the pool."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.depth, self.token = np.zeros((2, capacity), dtype=np.int64)
        self._child: dict[int, int] = {}  # an edge, which packs the parent's slot and a token -> slot
        self._edge = np.zeros(capacity, dtype=np.int64)
        self._last_used = np.zeros(capacity, dtype=np.int64)  # 0 for a free slot
        self._free = list(range(capacity))[::-1]
        self._batch = 0

    def admit(self, sequences: Sequence[Tokens], start: int, limit: float, piece: int | None = None) -> Batch:
        """Hold sequences from `start` on, while their new nodes number at most `limit` and fit in the tree.

        The first is always taken, or as much of it as has `piece` new nodes. It must fit by itself.
        """
        self._batch += 1
        batch, child, free = Batch(), self._child, self._free
        held: list[int] = []
        edges: list[int] = []
        depths: list[int] = []
        previous: Tokens = ()
        path: list[int] = []
        for index in range(start, len(sequences)):
            sequence = sequences[index]
            path = path[: (shared := Prefix.similarity(previous, sequence))]
            slot, previous = path[-1] if path else _ROOT, sequence
            for token in sequence[shared:]:
                if (found := child.get(slot << _TOKEN_BITS | token)) is None:
                    break
                path.append(slot := found)
            held += path[shared:]
            known = len(path)
            rest = sequence[known : piece and known + piece]
            if batch.paths and len(batch.new) + len(sequence) - known > limit:
                break
            if len(free) < len(rest) and not self._evict(len(rest), held + batch.new):
                break
            for token in rest:
                edges.append(edge := slot << _TOKEN_BITS | token)
                child[edge] = slot = free.pop()
                path.append(slot)
            depths += range(known, len(path))
            batch.new += path[known:]
            batch.paths.append(path)
            batch.known.append(known)
            if len(path) < len(sequence):
                break
            batch.whole += 1
        new = np.array(batch.new, dtype=np.int64)
        self._edge[new], self.depth[new] = edges, depths
        self.token[new] = self._edge[new] & (2**_TOKEN_BITS - 1)
        self._last_used[new] = self._last_used[held] = self._batch
        return batch

    def forget(self, slots: list[int]) -> None:
        for edge in self._edge[slots].tolist():
            del self._child[edge]
        self._last_used[slots] = 0
        self._free += slots

    def _evict(self, count: int, held: list[int]) -> bool:
        """Free the least recently used nodes. Says whether `count` slots are then free."""
        self._last_used[held] = self._batch
        idle = np.flatnonzero((self._last_used > 0) & (self._last_used < self._batch))
        # A parent is never older than its child, so deepest first leaves no orphans.
        oldest = idle[np.lexsort((-self.depth[idle], self._last_used[idle]))]
        self.forget(oldest[: max(count, self.capacity // 8)].tolist())
        return len(self._free) >= count
