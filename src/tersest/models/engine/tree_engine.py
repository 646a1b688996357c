"""The prefix-tree engine: each distinct prefix, whichever jobs ask for it, goes through the network once."""

import math
import sys
import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersest.models.base import Pass, Tokens
from tersest.models.engine.attention import CURRENT_PASS, IMPLEMENTATION, Pool, TreePass
from tersest.models.engine.block import Block
from tersest.models.engine.families import adapt, body_of
from tersest.models.engine.head import Head
from tersest.models.engine.tiles import Paths, Tiles, plan_attention, plan_block
from tersest.models.engine.tree import Batch, PrefixTree
from tersest.models.memory import give_back, out_of_memory, ran_out
from tersest.models.placement import embedding_table
from tersest.models.plain import batch_positions
from tersest.models.precision import full_precision

SHARED_ROOMS = 3
"""Jobs side by side share a pool of this many times one job's room, however many they are."""
_SMALL_POOL = 2048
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
    payer: object = None
    """Whose budget it is charged to."""


class TreeEngine:
    """A `Batcher`. It keeps no accounts: each job's `TreeRunner` does that."""

    def __init__(self, network: Any, room: int) -> None:
        """`network` must be a copy."""
        network.config._attn_implementation = IMPLEMENTATION
        adapt(network)
        self._body, self.head, self.device = body_of(network), Head(network), network.device
        narrow = embedding_table(network).shape[1] <= _NARROW
        self.batch_positions = batch_positions(torch.device("cuda") if narrow else self.device)
        self.sparse = self.device.type == "cpu" and network.dtype == torch.float32
        self.tiled = self.takes_blocks = True
        """Shortcuts that are switched off if they fail the probe. Tiles can be spared only if `sparse`."""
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
            self._most_nodes = self._most_slots = sys.maxsize  # until memory runs out
            self._empty(capacity)

    @property
    def _pass_nodes(self) -> int:
        return min(self.batch_positions, self._most_nodes)

    def _empty(self, capacity: int) -> None:
        slots = capacity + self._pass_nodes  # those past the tree's hold the last block
        if "pool" not in vars(self) or self.pool.capacity != slots:
            self.pool: Pool = Pool(slots)
            self._hidden = torch.empty(0)  # [slots, width]: each node's state before the head
        self._tree = PrefixTree(capacity)
        self._block: Block | None = None
        self._token, self._depth = np.zeros((2, slots), dtype=np.int64)

    @torch.no_grad()
    def serve(self, requests: Sequence[TreeRequest]) -> list[list[Any]]:
        with full_precision(self.device):
            with self._lock:
                found = self._fitting_states(requests)
            states = found.split([sum(request.work.counts) for request in requests])
            return self._reduced(requests, states)

    def _fitting_states(self, requests: Sequence[TreeRequest]) -> Tensor:
        """Where memory runs out, the pass and the pool are halved, and what was lost is computed again."""
        sequences = list(chain.from_iterable(request.work.sequences for request in requests))
        counts = list(chain.from_iterable(request.work.counts for request in requests))
        # On a CPU only tiles depend on the batch, and 16 bits would magnify the difference.
        steady = self.rounds_coarsely and any(request.steady for request in requests)
        block = requests[0].block if len(requests) == 1 and not steady else None
        longest = max(map(len, sequences))
        shared = len({id(request.payer) for request in requests}) > 1
        if shared and self._tree.capacity < min(SHARED_ROOMS * self.room, self._most_slots):
            self._empty(min(SHARED_ROOMS * self.room, self._most_slots))
        if longest > self._tree.capacity:
            self._empty(2 * longest)
        while True:
            self._last_pass = self._pass_nodes
            try:
                self._keep_from_block(sequences)
                last = self._last_states(sequences, block) if block else None
                return self._states(sequences, counts, steady) if last is None else last
            except BaseException as error:
                self._empty(self._tree.capacity)  # some nodes' keys were never written
                if not ran_out(error):
                    raise
                if not self._halve(longest):
                    raise out_of_memory(f"running one row, of length {longest:,}", error) from None
            give_back()

    def _halve(self, longest: int) -> bool:
        """Says whether anything was left to give up. A small pool is the last to go."""
        nodes, capacity = self._last_pass, self._tree.capacity
        least = max(longest, _SMALL_POOL if nodes > 1 else 0)
        self._most_nodes, self._most_slots = max(1, nodes // 2), min(capacity, max(capacity // 2, least))
        self._empty(self._most_slots)
        return nodes > 1 or self._most_slots < capacity

    def _reduced(self, requests: Sequence[TreeRequest], states: Sequence[Tensor]) -> list[list[Any]]:
        answers = [
            request.work.reduce(own, request.work.first) if request.of_states else []
            for request, own in zip(requests, states, strict=True)
        ]
        if not (rest := [number for number, request in enumerate(requests) if not request.of_states]):
            return answers
        hidden = torch.cat([states[number] for number in rest])
        spans = list(pairwise(accumulate((len(states[number]) for number in rest), initial=0)))

        def reduce(part: slice) -> Iterator[tuple[int, list[Any]]]:
            logits, low = self.head.logits(hidden[part]), part.start
            for number, (start, end) in zip(rest, spans, strict=True):
                if start < part.stop and end > low:
                    work, own = requests[number].work, logits[max(0, start - low) : end - low]
                    yield number, work.reduce(own, work.first + max(0, low - start))

        for number, rows in self.head.halving.run(reduce, len(hidden), most=self.head.rows_at_once):
            answers[number] += rows
        return answers

    def _states(self, sequences: list[Tokens], counts: list[int], steady: bool) -> Tensor:
        """[sum of counts, width]"""
        start, found = 0, []
        while start < len(sequences):
            batch = self._tree.admit(sequences, start, self._pass_nodes, self._pass_nodes)
            if batch.new:
                self._forward([self._planned(batch, steady)])
            asked = zip(batch.paths, counts[start : start + batch.whole], strict=False)
            found.append(self._hidden[np.array([slot for path, n in asked for slot in path[-n:]], np.int64)])
            start += batch.whole
        return torch.cat(found)

    def _last_states(self, sequences: list[Tokens], block: Block) -> Tensor | None:
        """Of sequences that end with a block's. None if one pass cannot hold them."""
        batch = self._tree.admit(held := block.after(sequences), 0, math.inf)
        if batch.whole < len(held) or len(batch.new) + block.tails.size > self._pass_nodes:
            self._tree.undo(batch)
            return None
        self._block, others = block, len(held) - len(block.parents)
        tails = self._tree.capacity + np.arange(block.tails.size).reshape(block.tails.shape)
        self._token[tails], self._depth[tails] = block.tails, block.cut + np.arange(block.tails.shape[1])
        tiles = plan_block(np.array(batch.paths[others:], np.int64), block.parent_of, tails)
        self._forward([tiles, self._planned(batch, steady=False)] if batch.new else [tiles])
        ends = np.array([path[-1] for path in batch.paths[:others]], np.int64)
        return self._hidden[np.concatenate([ends, tails[:, -1]])]

    def _keep_from_block(self, sequences: list[Tokens]) -> None:
        """Copy into the tree those of the last block's sequences that go on."""
        if not self._block:
            return
        new, places = self._block.put_into(self._tree, sequences)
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
        return plan_attention(batch, self._depth, self.sparse, self.tiled, steady)

    def _forward(self, plans: list[Tiles | Paths]) -> None:
        nodes = np.concatenate([tiles.nodes for tiles in plans])
        columns = np.stack([self._token[nodes], self._depth[nodes], nodes])
        tokens, positions, slots = torch.from_numpy(columns).to(self.device)
        self._last_pass, earlier = len(nodes), CURRENT_PASS.set(TreePass(self.pool, slots, positions, plans))
        try:
            hidden = self._body(input_ids=tokens[None], position_ids=positions[None], use_cache=False)[0][0]
        finally:
            CURRENT_PASS.reset(earlier)
        if not len(self._hidden):
            self._hidden = hidden.new_empty(self.pool.capacity, hidden.shape[-1])
        self._hidden.index_copy_(0, slots, hidden)
