"""The prefix-tree engine: each distinct prefix, whichever jobs ask for it, goes through the network once."""

import threading
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersest.models.base import Pass, Tokens
from tersest.models.engine.attention import IMPLEMENTATION, Pool, TreePass
from tersest.models.engine.head import Head
from tersest.models.engine.tiles import plan_attention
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
        if "pool" not in vars(self) or self.pool.capacity != capacity:
            self.pool: Pool = Pool(capacity)
            self._hidden = torch.empty(0)  # [capacity, width]: each node's state before the head
        self._tree = PrefixTree(capacity)
        self._token, self._depth = np.zeros((2, capacity), dtype=np.int64)

    @torch.no_grad()
    def serve(self, requests: Sequence[TreeRequest]) -> list[list[Any]]:
        passes = [request.work for request in requests]
        sequences = list(chain.from_iterable(each.sequences for each in passes))
        counts = list(chain.from_iterable(each.counts for each in passes))
        # On a CPU only tiles depend on the batch, and 16 bits would magnify the difference.
        steady = self.rounds_coarsely and any(request.steady for request in requests)
        with self._lock:
            longest = max(map(len, sequences))
            if len(requests) > 1 and self.pool.capacity < SHARED_ROOMS * self.room:
                self._empty(SHARED_ROOMS * self.room)
            if longest > self.pool.capacity:
                self._empty(2 * longest)
            states = self._states(sequences, counts, steady).split([sum(each.counts) for each in passes])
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
        try:
            while start < len(sequences):
                batch = self._tree.admit(sequences, start, self.batch_positions, self.batch_positions)
                if batch.new:
                    self._forward(batch, steady)
                wanted = zip(batch.paths, counts[start : start + batch.whole], strict=False)
                found.append(
                    self._hidden[np.array([slot for path, n in wanted for slot in path[-n:]], np.int64)]
                )
                start += batch.whole
        except BaseException:
            self._empty(self.pool.capacity)  # some nodes' keys were never written
            raise
        return torch.cat(found)

    def _forward(self, batch: Batch, steady: bool) -> None:
        new, lengths = np.array(batch.new), np.array(list(map(len, batch.paths)))
        counts = lengths - batch.known
        self._token[new] = batch.tokens
        self._depth[new] = np.arange(len(new)) + (lengths - counts.cumsum()).repeat(counts)
        plans = plan_attention(batch, self._depth, self._sparse, steady)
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
        self._hidden[slots] = hidden
