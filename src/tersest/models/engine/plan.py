"""Who attends to what in a pass. No tensors here.

A *trunk* is a path that many of the pass's nodes look back on: the frame, a few-shot context, or one long
sequence. They all attend to it in one dense product. The rest of each node's path is its *own* part.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from tersest.models.base import Ids

Path = list[int]
"""The slots of a sequence's nodes."""
TABLE_ROWS = 6


class Reach(NamedTuple):
    """How far back a layer looks: over a sliding window, or to the start of the query's own chunk."""

    window: int | None = None
    chunk: int | None = None

    def earliest(self, positions: Ids) -> Ids:
        """The first position that each of these sees."""
        first = positions - positions % self.chunk if self.chunk else np.zeros_like(positions)
        return np.maximum(first, positions - self.window + 1) if self.window else first


class Trunk(NamedTuple):
    slots: Ids
    nodes: slice
    """Those of the plan that attend to it."""


@dataclass(frozen=True)
class Plan:
    trunks: list[Trunk]
    own: Ids
    """Slots: the end of one path after the end of another."""
    places: Ids
    """Of each new node in `own`. Its nearest ancestors stand just before it."""
    positions: Ids
    forks: Ids
    """The position at which each node's own part starts. That part always holds the node itself."""

    @property
    def nodes(self) -> Ids:
        return self.own[self.places]

    def own_starts(self, reach: Reach) -> Ids:
        """The first place in `own` that each node sees."""
        first: Ids = np.maximum(self.forks, reach.earliest(self.positions))
        return self.places - self.positions + first

    def packed(self, tokens: Ids, size: int) -> Ids:
        """All of it as one array: a table of [TABLE_ROWS, size], then the own parts, and then the trunks.

        A node's column has its token, position, slot, place and fork, and where its trunk starts, counted
        like its place. The last node is repeated to fill the table.
        """
        starts, start = np.zeros_like(self.places), len(self.own)
        for trunk in self.trunks:
            starts[trunk.nodes], start = start, start + len(trunk.slots)
        table = np.stack([tokens, self.positions, self.nodes, self.places, self.forks, starts])
        table = table[:, np.minimum(np.arange(size), len(tokens) - 1)]
        return np.concatenate([table.ravel(), self.own, *(trunk.slots for trunk in self.trunks)])


def plan_pass(paths: list[Path], known: list[int], worth: Callable[[int, float], bool]) -> Plan:
    """For the nodes of each path past its `known` ones.

    `worth` says whether a trunk of some length pays, if it spares so many pairs of a node and an own key.
    """
    rows = sorted((path, old) for path, old in zip(paths, known, strict=True) if old < len(path))
    trunks, ordered, depths, count = [], [], [], 0
    for depth, members in _groups(rows, worth):
        first, count = count, count + sum(len(path) - old for path, old in members)
        if depth:
            trunks.append(Trunk(np.array(members[0][0][:depth]), slice(first, count)))
        ordered += members
        depths += [depth] * len(members)
    ends = [path[min(old, depth) :] for (path, old), depth in zip(ordered, depths, strict=True)]
    lengths, olds = np.array([(len(path), old) for path, old in ordered]).T
    new = lengths - olds
    from_the_end = np.arange(count) - new.cumsum().repeat(new)
    positions = lengths.repeat(new) + from_the_end
    places = np.cumsum(list(map(len, ends))).repeat(new) + from_the_end
    own = np.fromiter(chain.from_iterable(ends), np.int64)
    return Plan(trunks, own, places, positions, np.minimum(np.repeat(depths, new), positions))


_Row = tuple[Path, int]


def _groups(rows: list[_Row], worth: Callable[[int, float], bool]) -> Iterator[tuple[int, list[_Row]]]:
    """Each trunk's length, with its rows. Those with none come last, under a length of 0.

    Sorted paths are the leaves of a tree, which is walked from them to its root. The rows below a fork get
    a trunk that ends there if it pays, and otherwise they join the rows of the fork above.
    """
    forks: list[tuple[int, list[_Row]]] = [(0, [])]
    shared = [_shared_length(one[0], other[0]) for one, other in pairwise(rows)]
    for row, with_the_next in zip(rows, [*shared, 0], strict=True):
        forks.append((len(row[0]), [row]))
        while forks[-1][0] > with_the_next:
            depth, members = forks.pop()
            above = max(with_the_next, forks[-1][0])
            if forks[-1][0] < above:
                forks.append((above, []))
            # A path's new nodes are half way along its new part, on average.
            spared = sum((len(p) - old) * (min(depth, (len(p) + old) / 2) - above) for p, old in members)
            if spared > 0 and worth(depth, spared):
                yield depth, members
            else:
                forks[-1][1].extend(members)
    yield forks[0]


def _shared_length(one: Path, other: Path) -> int:
    """A slot stands for its whole prefix, so paths that differ at one place differ from there on."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda place: one[place] != other[place])
