"""The prefix-tree engine: each distinct prefix goes through the network once."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tersest.models.base import Ids, Tokens
from tersest.models.copies import copy_sharing_weights
from tersest.models.engine.attention import IMPLEMENTATION, Pool, TreePass
from tersest.models.engine.head import Head
from tersest.models.engine.linear import accelerate
from tersest.models.engine.runner import Choice, Runner, batch_positions
from tersest.models.engine.tiles import plan_tiles
from tersest.models.engine.tree import PrefixTree
from tersest.models.meter import Meter


@dataclass
class Batch:
    """The new nodes of one forward pass."""

    paths: list[list[int]] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)

    def add(self, path: list[int], sequence: Tokens, known: int) -> None:
        if known < len(sequence):
            self.rows += [len(self.paths)] * (len(sequence) - known)
            self.paths.append(path)
            self.positions += range(known, len(sequence))
            self.tokens += sequence[known:]
            self.slots += path[known:]

    def join(self, other: "Batch", first_slot: int) -> None:
        """Take in a batch whose slots count from `first_slot`."""
        self.rows += [len(self.paths) + row for row in other.rows]
        self.paths += [[first_slot + slot for slot in path] for path in other.paths]
        self.positions += other.positions
        self.tokens += other.tokens
        self.slots += [first_slot + slot for slot in other.slots]


class TreeRunner:
    def __init__(self, network: Any, meter: Meter, fallback: Runner, capacity: int) -> None:
        network = copy_sharing_weights(network)
        network.config._attn_implementation = IMPLEMENTATION
        accelerate(network)
        self._body, self.head = network.base_model, Head(network)
        self._device, self._meter, self._fallback = network.device, meter, fallback
        self.batch_positions = batch_positions(self._device)
        self.exact_length = float("inf")
        """Longer sequences meet a mask or rotation that the tree lacks, and go to the fallback."""
        self.resize(capacity)

    def resize(self, capacity: int) -> None:
        """Start again with an empty pool of `capacity` slots."""
        self.room = capacity
        self._elsewhere: Callable[[Batch], Tensor] | None = None
        self.pool = Pool(capacity)
        self.tree = PrefixTree(capacity)
        self._hidden = torch.empty(0)  # [capacity, width]: each node's state before the head

    def lane(self, meter: Meter, capacity: int, elsewhere: Callable[[Any], Tensor]) -> "TreeRunner":
        """A runner of its own, which has `elsewhere` do its arithmetic until it outgrows `capacity`."""
        lane = copy.copy(self)
        lane.resize(capacity)
        lane._meter, lane._elsewhere, lane.head = meter, elsewhere, self.head.through(elsewhere)
        return lane

    def forget(self) -> None:
        self.tree = PrefixTree(self.room)

    def logits(self, sequences: Sequence[Tokens], counts: Sequence[int]) -> Iterator[Tensor]:
        if self._too_long(sequences):
            yield from self._fallback.logits(sequences, counts)
            return
        done = 0
        for hidden, taken in self._states(sequences, counts):
            sizes, done = list(counts[done : done + taken]), done + taken
            while sizes:
                fitting = max(1, int(np.searchsorted(np.cumsum(sizes), self.head.rows_at_once, "right")))
                rows = sum(sizes[:fitting])
                yield from self.head.logits(hidden[:rows]).split(sizes[:fitting])
                hidden, sizes = hidden[rows:], sizes[fitting:]

    def choose(
        self, sequences: Sequence[Tokens], survivors: Sequence[Ids | None], tolerance: float
    ) -> Iterator[Choice]:
        if self._too_long(sequences):
            yield from self._fallback.choose(sequences, survivors, tolerance)
            return
        done = 0
        for hidden, taken in self._states(sequences, [1] * len(sequences)):
            yield from self.head.choose(hidden, survivors[done : done + taken], tolerance)
            done += taken

    def _too_long(self, sequences: Sequence[Tokens]) -> bool:
        return max(map(len, sequences), default=0) > self.exact_length

    def _states(self, sequences: Sequence[Tokens], counts: Sequence[int]) -> Iterator[tuple[Tensor, int]]:
        """Batch by batch: the wanted hidden states, [sum of counts, width], and how many sequences ran."""
        start = 0
        while start < len(sequences):
            if len(sequences[start]) > self.room:
                self.resize(2 * len(sequences[start]))
            paths = self._run_batch(sequences, start)
            if paths:
                slots = [slot for row, path in enumerate(paths, start) for slot in path[-counts[row] :]]
                yield self._hidden[torch.tensor(slots, device=self._device)], len(paths)
                start += len(paths)

    def _run_batch(self, sequences: Sequence[Tokens], start: int) -> list[list[int]]:
        """Run as many sequences as fit, or one piece of a long one. Returns the whole ones' paths."""
        tree, batch = self.tree, Batch()
        paths: list[list[int]] = []
        limit = min(self.batch_positions, self._meter.left)
        tree.begin_batch()
        try:
            for index in range(start, len(sequences)):
                path = tree.match(sequences[index])
                known = len(path)
                if paths and len(batch.slots) + len(sequences[index]) - known > limit:
                    break
                piece = sequences[index][: known + self.batch_positions]
                if not tree.make_room(len(piece) - known):
                    break
                tree.extend(path, piece)
                batch.add(path, piece, known)
                if len(piece) < len(sequences[index]):
                    break
                paths.append(path)
            self._meter.charge(len(batch.slots))
            if batch.slots:
                self._forward(batch)
        except BaseException:
            tree.forget(batch.slots)  # their keys were never written
            raise
        return paths

    def _forward(self, batch: Batch) -> None:
        hidden = (
            self._elsewhere(batch) if self._elsewhere else self.run_body(batch, self.pool, self.tree.depth)
        )
        if not len(self._hidden):
            self._hidden = hidden.new_zeros(self.room, hidden.shape[-1])
        self._hidden[torch.tensor(batch.slots, device=self._device)] = hidden

    @torch.no_grad()
    def run_body(self, batch: Batch, pool: Pool, depth: Ids) -> Tensor:
        """Each new node's state before the head: [nodes, width]."""
        tiles = plan_tiles(batch.paths, np.array(batch.rows), np.array(batch.positions), depth)
        tokens, positions, slots = torch.tensor(
            [batch.tokens, batch.positions, batch.slots], device=self._device
        )
        hidden: Tensor = self._body(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            tree_pass=TreePass(pool, slots, tiles),
        )[0][0]
        return hidden
