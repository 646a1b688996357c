"""Which prefixes are in the pool, and in which slots. No tensors here."""

from collections.abc import Sequence

import numpy as np

_ROOT = -1


class PrefixTree:
    """A node is one token after one prefix. Its slot is its row in the pool."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.depth = np.zeros(capacity, dtype=np.int64)
        self._child: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._edge: dict[int, tuple[int, int]] = {}
        self._last_used = np.zeros(capacity, dtype=np.int64)
        self._free = list(range(capacity))[::-1]
        self._batch = 1

    def begin_batch(self) -> None:
        """Release the nodes that the previous batch held."""
        self._batch += 1

    def match(self, sequence: Sequence[int]) -> list[int]:
        """The slots of the longest stored prefix of `sequence`, held for this batch."""
        path, slot, child = [], _ROOT, self._child
        for token in sequence:
            found = child.get((slot, token))
            if found is None:
                break
            slot = found
            path.append(slot)
        self._last_used[path] = self._batch
        return path

    def make_room(self, count: int) -> bool:
        """Evict the least recently used nodes until `count` slots are free, if that can be done."""
        if len(self._free) < count:
            used = np.fromiter(self._edge, dtype=np.int64)
            idle = used[self._last_used[used] < self._batch]
            # A parent is never older than its child, so deepest first leaves no orphans.
            oldest = idle[np.lexsort((-self.depth[idle], self._last_used[idle]))]
            self.forget(oldest[: max(count, self.capacity // 8)].tolist())
        return len(self._free) >= count

    def extend(self, path: list[int], sequence: Sequence[int]) -> None:
        """Add the rest of `sequence`, appending its slots to `path`."""
        for depth in range(len(path), len(sequence)):
            slot = self._free.pop()
            edge = (path[-1] if path else _ROOT, sequence[depth])
            self._child[edge], self._edge[slot] = slot, edge
            self.depth[slot], self._last_used[slot] = depth, self._batch
            path.append(slot)

    def forget(self, slots: Sequence[int]) -> None:
        for slot in slots:
            del self._child[self._edge.pop(slot)]
        self._free.extend(slots)
