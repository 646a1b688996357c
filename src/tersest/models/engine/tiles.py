"""Who attends to whom in a batch of tree nodes.

New nodes are cut into tiles of equal size. Each tile gathers the union of its nodes' ancestors once,
so a shared prefix is read once a tile, and a mask hides from each node what is not on its own path.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tersest.models.base import Ids

_TILE_SIZES = (32, 8, 2, 1)
# Copying one key out of the pool costs about as much as this many queries attending to it.
_GATHER_COST = 6


@dataclass(frozen=True)
class Tiles:
    keys: Ids  # [tiles, width] slots
    visible: NDArray[np.bool_]  # [tiles, size, width]
    distance: Ids  # [tiles, size, width] positions from the query back to the key


def plan_tiles(paths: list[list[int]], rows: Ids, positions: Ids, depth: Ids) -> Tiles:
    """New node i is `paths[rows[i]][positions[i]]`, and `depth` maps a slot to its position."""
    table = np.empty((len(paths), max(map(len, paths))), dtype=np.int64)
    for row, path in enumerate(paths):
        table[row, : len(path)] = path
        table[row, len(path) :] = path[-1]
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
    return Tiles(keys, on_path & (distance >= 0) & real[:, None, :], distance)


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
