"""The prefix-tree engine: each distinct prefix, whichever jobs ask for it, goes through the network once."""

import math
import threading
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersest.models.base import Pass, Tokens
from tersest.models.engine.attention import IMPLEMENTATION, Pool, TreePass
from tersest.models.engine.block import Block
from tersest.models.engine.head import Head
from tersest.models.engine.tiles import Paths, Tiles, plan_attention, plan_block
from tersest.models.engine.tree import Batch, PrefixTree
from tersest.models.plain import batch_positions

SHARED_ROOMS = 3
"""Jobs side by side share a pool of this many times one job's room, however many they are."""
_NARROW = 128
"""Up to this width a pass costs mostly its fixed overhead, so it is as large as on a GPU."""


class TreeRequest(NamedTuple):
    work: Pass
    of_states: bool = False
    """Its reduction takes the states before the head, in place of the logits."""
    steady: bool = False
    """Its answer must not depend on how the batch was made up."""
    block: Block | None = None
    """Its last sequences."""


class TreeEngine:
    """A `Batcher`. It keeps no accounts: each job's `TreeRunner` does that."""

    def __init__(self, network: Any, room: int) -> None:
        """`network` must be a copy."""
        network.config._attn_implementation = IMPLEMENTATION
        self._body, self.head, self.device = network.base_model, Head(network), network.device
        narrow = self._body.get_input_embeddings().weight.shape[1] <= _NARROW
        self.batch_positions = batch_positions(torch.device("cuda") if narrow else self.device)
        self._sparse = self.device.type == "cpu" and network.dtype == torch.float32
        self.exact_length = float("inf")
        """Longer sequences meet a mask or rotation that the tree lacks."""
        self.rounds_coarsely = False
        self._lock = threading.Lock()  # the engine outlives a call, so two threads may hold it
        self.room = room
        """The positions that one job keeps cached."""
        self.reset()

    def reset(self, capacity: int = 0) -> None:
        """Forget every prefix. The pool's memory is kept unless its size changes."""
        capacity = capacity or self.room
        with self._lock:
            self._empty(capacity)

    def _empty(self, capacity: int) -> None:
        slots = capacity + self.batch_positions  # those past the tree's hold the last block
        if "pool" not in vars(self) or self.pool.capacity != slots:
            self.pool: Pool = Pool(slots)
            self._hidden = torch.empty(0)  # [slots, width]: each node's state before the head
        self._tree = PrefixTree(capacity)
        self._block: Block | None = None
        self._token, self._depth = np.zeros((2, slots), dtype=np.int64)

    @torch.no_grad()
    def serve(self, requests: Sequence[TreeRequest]) -> list[list[Any]]:
        passes = [request.work for request in requests]
        sequences = list(chain.from_iterable(each.sequences for each in passes))
        counts = list(chain.from_iterable(each.counts for each in passes))
        # On a CPU only tiles depend on the batch, and 16 bits would magnify the difference.
        steady = self.rounds_coarsely and any(request.steady for request in requests)
        with self._lock:
            longest = max(map(len, sequences))
            if len(requests) > 1 and self._tree.capacity < SHARED_ROOMS * self.room:
                self._empty(SHARED_ROOMS * self.room)
            if longest > self._tree.capacity:
                self._empty(2 * longest)
            try:
                self._keep_from_block(sequences)
                block = requests[0].block if len(requests) == 1 and not steady else None
                last = self._last_states(sequences, block) if block else None
                found = self._states(sequences, counts, steady) if last is None else last
            except BaseException:
                self._empty(self._tree.capacity)  # some nodes' keys were never written
                raise
        states = found.split([sum(each.counts) for each in passes])
        answers = [
            request.work.reduce(own, request.work.first) if request.of_states else []
            for request, own in zip(requests, states, strict=True)
        ]
        if rest := [number for number, request in enumerate(requests) if not request.of_states]:
            hidden, step = torch.cat([states[number] for number in rest]), self.head.rows_at_once
            spans = list(pairwise(accumulate((len(states[number]) for number in rest), initial=0)))
            for low in range(0, len(hidden), step):
                logits = self.head.logits(hidden[low : low + step])
                for number, (start, end) in zip(rest, spans, strict=True):
                    if start < low + step and end > low:
                        work, own = passes[number], logits[max(0, start - low) : end - low]
                        answers[number] += work.reduce(own, work.first + len(answers[number]))
        return answers

    def _states(self, sequences: list[Tokens], counts: list[int], steady: bool) -> Tensor:
        """[sum of counts, width]"""
        start, found = 0, []
        while start < len(sequences):
            batch = self._tree.admit(sequences, start, self.batch_positions, self.batch_positions)
            if batch.new:
                self._forward([self._planned(batch, steady)])
            asked = zip(batch.paths, counts[start : start + batch.whole], strict=False)
            found.append(self._hidden[np.array([slot for path, n in asked for slot in path[-n:]], np.int64)])
            start += batch.whole
        return torch.cat(found)

    def _last_states(self, sequences: list[Tokens], block: Block) -> Tensor | None:
        """Of sequences that end with a block's. None if one pass cannot hold them."""
        batch = self._tree.admit(held := block.after(sequences), 0, math.inf)
        if batch.whole < len(held) or len(batch.new) + block.tails.size > self.batch_positions:
            self._tree.undo(batch)
            return None
        self._block, others = block, len(held) - len(block.parents)
        tails = self._tree.capacity + np.arange(block.tails.size).reshape(block.tails.shape)
        self._token[tails], self._depth[tails] = block.tails, block.cut + np.arange(tails.shape[1])
        tiles = plan_block(np.array(batch.paths[others:], np.int64), block.parent_of, tails)
        self._forward([tiles, self._planned(batch, steady=False)] if batch.new else [tiles])
        ends = np.array([path[-1] for path in batch.paths[:others]], np.int64)
        return self._hidden[np.concatenate([ends, tails[:, -1]])]

    def _keep_from_block(self, sequences: list[Tokens]) -> None:
        """Copy into the tree those of the last block's sequences that go on."""
        new, places = self._block.put_into(self._tree, sequences) if self._block else ([], np.empty(0))
        if not new:
            return
        old = self._tree.capacity + places
        self._depth[new] = self._depth[old]
        sources, targets = torch.from_numpy(np.stack([old, new])).to(self.device)
        for stored in (self._hidden, *chain(*self.pool.layers)):
            stored.index_copy_(0, targets, stored.index_select(0, sources))

    def _planned(self, batch: Batch, steady: bool) -> Tiles | Paths:
        new, lengths = np.array(batch.new), np.array(list(map(len, batch.paths)))
        counts = lengths - batch.known
        self._token[new] = batch.tokens
        self._depth[new] = np.arange(len(new)) + (lengths - counts.cumsum()).repeat(counts)
        return plan_attention(batch, self._depth, self._sparse, steady)

    def _forward(self, plans: list[Tiles | Paths]) -> None:
        nodes = np.concatenate([tiles.nodes for tiles in plans])
        columns = np.stack([self._token[nodes], self._depth[nodes], nodes])
        tokens, positions, slots = torch.from_numpy(columns).to(self.device)
        hidden = self._body(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            tree_pass=TreePass(self.pool, slots, plans),
        )[0][0]
        if not len(self._hidden):
            self._hidden = hidden.new_empty(self.pool.capacity, hidden.shape[-1])
        self._hidden.index_copy_(0, slots, hidden)
