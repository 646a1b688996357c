"""Who attends to whom in a batch of tree nodes.

New nodes are cut into tiles of equal size. Each tile gathers the union of its nodes' ancestors once,
so a shared prefix is read once a tile, and a mask hides from each node what is not on its own path.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tersest.models.base import Ids
from tersest.models.engine.tree import Batch

_TILE_SIZES = (32, 8, 2, 1)
# Copying one key out of the pool costs about as much as this many queries attending to it.
_GATHER_COST = 6
_LONGEST_SPARSE, _LONGEST_STEADY = 128, 1024


class Reach(NamedTuple):
    """How far back a layer looks: over a sliding window, or to the start of the query's own chunk."""

    window: int | None = None
    chunk: int | None = None

    def limit(self, visible: NDArray[np.bool_], distance: Ids) -> NDArray[np.bool_]:
        """`visible` says which keys, along its last axis, are on each query's path."""
        if self.chunk:
            positions = (distance * visible).max(-1, keepdims=True)
            visible = visible & (distance <= positions % self.chunk)
        return visible & (distance < self.window) if self.window else visible


@dataclass(frozen=True)
class Tiles:
    nodes: Ids  # the slots of the queries, in order
    keys: Ids  # [tiles, width] slots
    visible: NDArray[np.bool_]  # [tiles or 1, size, width]
    distance: Ids  # [tiles or 1, size, width] positions from the query back to the key


@dataclass(frozen=True)
class Paths:
    """With no tiles. New node i is `table[rows[i], positions[i]]`."""

    table: Ids  # [paths, longest] slots
    rows: Ids
    positions: Ids

    @classmethod
    def of(cls, paths: list[list[int]], known: list[int]) -> "Paths":
        table = np.empty((len(paths), max(map(len, paths))), dtype=np.int64)
        for row, path in enumerate(paths):
            table[row, : len(path)] = path
            table[row, len(path) :] = path[-1]
        places = np.arange(table.shape[1])
        return cls(table, *np.nonzero((places >= np.c_[known]) & (places < np.c_[list(map(len, paths))])))

    @property
    def nodes(self) -> Ids:
        return self.table[self.rows, self.positions]

    def keys(self, reach: Reach) -> tuple[Ids, Ids]:
        """The slots that each node sees, one node after another, and how many those are."""
        distance = self.positions[:, None] - np.arange(self.table.shape[1])
        visible = reach.limit(distance >= 0, distance)
        return self.table[self.rows][visible], visible.sum(1)


def plan_attention(batch: Batch, depth: Ids, sparse: bool, tiled: bool, steady: bool) -> Tiles | Paths:
    """For the batch's new nodes. `depth` maps a slot to its position.

    Tiles are avoided where `sparse` attention is at hand and is cheaper, or the sums must be `steady`.
    """
    rows = [row for row, path in enumerate(batch.paths) if batch.known[row] < len(path)]
    paths = Paths.of([batch.paths[row] for row in rows], [batch.known[row] for row in rows])
    short = paths.positions.mean() <= (_LONGEST_STEADY if steady else _LONGEST_SPARSE)
    return paths if sparse and (short or not tiled) else _mixed(paths, depth)


def plan_block(parents: Ids, parent_of: Ids, tails: Ids) -> Tiles:
    """From the slots of a block's parents and tails. A tile is a few whole paths, and all have one mask."""
    # A slot stands for its whole prefix, so paths that agree at one place agree before it.
    shared, known = int((parents == parents[0]).all(0).sum()), parents.shape[1]
    table = np.hstack([parents[parent_of, shared:], tails])
    count, own = table.shape
    length, new = shared + own, shared + own - known
    group = min((1, 2, 4, 8, 16, 32), key=lambda n: (shared + n * own) * (new + _GATHER_COST / n))
    grouped = np.pad(table, ((0, -count % group), (0, 0)), mode="edge").reshape(-1, group * own)
    keys = np.hstack([np.tile(parents[0, :shared], (len(grouped), 1)), grouped])
    key_depths = np.concatenate([np.arange(shared), np.tile(np.arange(shared, length), group)])
    owners = np.concatenate([np.full(shared, -1), np.arange(group).repeat(own)])
    distance = np.tile(np.arange(known, length), group)[:, None] - key_depths
    visible = (distance >= 0) & ((owners < 0) | (owners == np.arange(group).repeat(new)[:, None]))
    return Tiles(tails.ravel(), keys, visible[None], distance[None])


def _mixed(paths: Paths, depth: Ids) -> Tiles:
    table, rows, positions, nodes = paths.table, paths.rows, paths.positions, paths.nodes
    size = _cheapest_size(table, rows, positions)
    padding = (0, -len(rows) % size)
    rows = np.pad(rows, padding, mode="edge").reshape(-1, size)
    positions = np.pad(positions, padding, mode="edge").reshape(-1, size)

    unions = [np.unique(table[tile[0] : tile[-1] + 1]) for tile in rows]
    keys = np.zeros((len(unions), max(map(len, unions))), dtype=np.int64)
    real = np.zeros(keys.shape, dtype=np.bool_)
    for tile, union in enumerate(unions):
        keys[tile], real[tile, : len(union)] = union[0], True
        keys[tile, : len(union)] = union

    key_depth = depth[keys][:, None, :]
    distance = positions[:, :, None] - key_depth
    on_path = table[rows[:, :, None], key_depth] == keys[:, None, :]
    return Tiles(nodes, keys, on_path & (distance >= 0) & real[:, None, :], distance)


def _cheapest_size(table: Ids, rows: Ids, positions: Ids) -> int:
    """Large tiles suit nodes that share ancestors, and small ones long separate rollouts."""
    unshared = np.zeros(len(table), dtype=np.int64)
    unshared[1:] = ((table[1:] != table[:-1]) & (np.diff(table, prepend=-1)[1:] != 0)).sum(axis=1)
    added = np.cumsum(unshared)[rows]  # keys brought in by the rows up to each node

    def cost(size: int) -> int:
        starts = np.arange(0, len(rows), size)
        ends = np.minimum(starts + size, len(rows)) - 1
        width = positions.max() + 1 + (added[ends] - added[starts]).max()
        return int(len(starts) * width * (size + _GATHER_COST))

    return min(_TILE_SIZES, key=cost)
