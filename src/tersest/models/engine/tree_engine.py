"""The prefix-tree engine: each distinct prefix, whichever jobs ask for it, goes through the network once."""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Prefix
from torch import Tensor

from tersest.models.base import Pass, Tokens
from tersest.models.engine import llama, recordings
from tersest.models.engine.attention import CURRENT_PASS, IMPLEMENTATION, AnyPass, Pool, TreePass
from tersest.models.engine.block import Block
from tersest.models.engine.families import adapt, body_of
from tersest.models.engine.head import Head
from tersest.models.engine.plan import Plan, plan_pass
from tersest.models.engine.tree import Batch, PrefixTree
from tersest.models.memory import give_back, out_of_memory, ran_out
from tersest.models.placement import embedding_table, input_device
from tersest.models.precision import full_precision
from tersest.models.sizes import FULLEST, SHARED_ROOMS, WIDE_BATCH, batch_positions, room_for
from tersest.models.transfers import sent, together

_SMALL_POOL = 2048
_NARROW = 128
"""Up to this width a pass costs mostly its fixed overhead, so it is as large as on a GPU."""
_TRUNK_COST = {"cpu": 1200}
_GPU_TRUNK_COST = 20_000
"""The calls for one trunk take as long as so many pairs of a node and a key of its own part."""
_SHORTEST_STEADY_TRUNK = 128
"""A trunk's sums depend on the batch. Past this length, doing without one is too slow even so."""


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
        self._body, self.head, self.device = body_of(network), Head(network), input_device(network)
        narrow = embedding_table(network).shape[1] <= _NARROW
        self.batch_positions = WIDE_BATCH if narrow else batch_positions(self.device)
        self.sparse = True
        """Whether a CPU reads float32 keys where they lie, in place of gathering tiles as a GPU does."""
        self.lean = False
        """Whether the layers are run by `llama.states`, and not by their own code."""
        self.fused = False
        """Whether all attention is one kernel on a CUDA GPU."""
        self.records = False
        """Whether small passes of that kind are recorded and replayed."""
        self.trunk_cost: float = _TRUNK_COST.get(self.device.type, _GPU_TRUNK_COST)
        self.takes_blocks = True
        """It is switched off if blocks fail the probe, as `trunk_cost` is made infinite if trunks do."""
        self.exact_length = float("inf")
        """Longer sequences meet a mask or rotation that the tree lacks."""
        self.rounds_coarsely = False
        self._lock = threading.Lock()  # the engine outlives a call, so two threads may hold it
        self.room = room
        """The positions that one job keeps cached."""
        self.most_shared = sys.maxsize
        """Jobs side by side share a few such rooms, however many they are, but no more slots than this."""
        self.reset()

    def reset(self, capacity: int = 0) -> None:
        """Forget every prefix. The pool's memory is kept unless its size changes."""
        capacity = capacity or self.room
        with self._lock:
            self.last_sequences = 0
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
            self._recordings: recordings.Recordings | None = None
        self._tree = PrefixTree(capacity)
        self._block: Block | None = None
        self._token = np.zeros(slots, dtype=np.int64)

    def holds(self, requests: Sequence[Sequence[TreeRequest]]) -> int:
        """Sequences that do not fit in the pool together would all be computed again at their every step."""
        most = FULLEST * self._room_of(list(chain.from_iterable(requests)), self.room)
        nodes, previous = 0, Tokens()
        for count, own in enumerate(requests):
            for sequence in chain.from_iterable(request.work.sequences for request in own):
                nodes, previous = nodes + len(sequence) - Prefix.similarity(previous, sequence), sequence
            if count and nodes > most:
                return count
        return len(requests)

    def _room_of(self, requests: Sequence[TreeRequest], room: int) -> int:
        """The slots that a tree of `room` should have for these."""
        longest = max(max(map(len, each.work.sequences)) for each in requests)
        if len({id(request.payer) for request in requests}) > 1:
            room = max(room, min(SHARED_ROOMS * self.room, self.most_shared, self._most_slots))
        return max(room, min(room_for(longest, room, self.room), self._most_slots), longest)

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
        # On a CPU only trunks depend on the batch, and 16 bits would magnify the difference.
        steady = self.rounds_coarsely and any(request.steady for request in requests)
        block = requests[0].block if len(requests) == 1 and not steady else None
        longest, self.last_sequences = max(map(len, sequences)), len(sequences)
        if (room := self._room_of(requests, self._tree.capacity)) > self._tree.capacity:
            self._empty(room)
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
        """The reductions run `together`, so that the host waits once for them all."""
        direct = [number for number, request in enumerate(requests) if request.of_states]
        rest = [number for number, request in enumerate(requests) if not request.of_states]
        works = [request.work for request in requests]
        spans = list(pairwise(accumulate((len(states[number]) for number in rest), initial=0)))

        def reduce(hidden: Tensor, part: slice) -> Iterator[tuple[int, list[Any]]]:
            logits, low, reductions = self.head.logits(hidden[part]), part.start, {}
            for number, (start, end) in zip(rest, spans, strict=True):
                if start < part.stop and end > low:
                    work, own = works[number], logits[max(0, start - low) : end - low]
                    reductions[number] = partial(work.reduce, own, work.first + max(0, low - start))
            return zip(reductions, together(reductions.values()), strict=True)

        def through_the_head() -> list[tuple[int, list[Any]]]:
            hidden = torch.cat([states[number] for number in rest]) if rest else states[0][:0]
            return self.head.halving.run(partial(reduce, hidden), len(hidden), most=self.head.rows_at_once)

        own: list[Callable[[], Any]] = [
            partial(works[number].reduce, states[number], works[number].first) for number in direct
        ]
        parts, *found = together([through_the_head, *own])
        answers: list[list[Any]] = [[] for _ in requests]
        for number, rows in chain(parts, zip(direct, found, strict=True)):
            answers[number] += rows
        return answers

    def _states(self, sequences: list[Tokens], counts: list[int], steady: bool) -> Tensor:
        """[sum of counts, width]"""
        start, found = 0, []
        while start < len(sequences):
            batch = self._tree.admit(sequences, start, self._pass_nodes, self._pass_nodes)
            if batch.new:
                self._forward(self._planned(batch, steady))
            asked = zip(batch.paths, counts[start : start + batch.whole], strict=False)
            found.append(self._states_in([slot for path, count in asked for slot in path[-count:]]))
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
        self._token[tails] = block.tails
        parents = batch.paths[others:]
        paths = [parents[parent] + tail.tolist() for parent, tail in zip(block.parent_of, tails, strict=True)]
        ends = [path[-1] for path in (*batch.paths[:others], *paths)]
        whole = replace(batch, paths=batch.paths + paths, known=batch.known + [block.cut] * len(paths))
        self._forward(self._planned(whole, steady=False))
        return self._states_in(ends)

    def _states_in(self, slots: list[int]) -> Tensor:
        return self._hidden[sent(np.array(slots, np.int64), self._hidden.device)]

    def _keep_from_block(self, sequences: list[Tokens]) -> None:
        """Copy into the tree those of the last block's sequences that go on."""
        if not self._block:
            return
        new, places = self._block.put_into(self._tree, sequences)
        if not new:
            return
        moves = np.stack([self._tree.capacity + places, new])
        stores = [self._hidden[None], *chain(*self.pool.layers)]
        indices = {device: sent(moves, device) for device in {stored.device for stored in stores}}
        for stored in stores:
            sources, targets = indices[stored.device]
            stored[:, targets] = stored.index_select(1, sources)

    def _planned(self, batch: Batch, steady: bool) -> Plan:
        def worth(length: int, spared: float) -> bool:
            if steady and length < _SHORTEST_STEADY_TRUNK:
                return False
            return spared > self.trunk_cost + 2 * length  # its keys and values are copied

        self._token[batch.new] = batch.tokens
        return plan_pass(batch.paths, batch.known, worth)

    def _forward(self, plan: Plan) -> None:
        nodes = plan.nodes
        tokens, self._last_pass = self._token[nodes], len(nodes)
        sizes = (size for size in recordings.SIZES if len(nodes) <= size <= self._most_nodes)
        if self.records and (size := next(sizes, None)):
            self._recordings = self._recordings or recordings.Recordings(self.device)
            self._recordings.run(self._run_fused, plan.packed(tokens, size), size)
        elif self.fused:
            self._run_fused(sent(plan.packed(tokens, len(nodes)), self.device), len(nodes))
        else:
            table = sent(np.stack([tokens, plan.positions, nodes]), self.device)
            self._run(table, TreePass(self.pool, plan, self.sparse))

    def _run_fused(self, packed: Tensor, nodes: int) -> None:
        from tersest.models.engine.cuda_attention import CudaPass  # it needs Triton

        self._run(
            packed[: 3 * nodes].view(3, nodes), CudaPass(self.pool, packed, nodes, self.rounds_coarsely)
        )

    def _run(self, table: Tensor, tree_pass: AnyPass) -> None:
        """`table` has each node's token, position and slot: [3, nodes]."""
        tokens, positions, slots = table
        earlier = CURRENT_PASS.set(tree_pass)
        try:
            if self.lean:
                hidden = llama.states(self._body, tokens, positions, tree_pass)
            else:
                inputs = {"input_ids": tokens[None], "position_ids": positions[None], "use_cache": False}
                hidden = self._body(**inputs)[0][0]
        finally:
            CURRENT_PASS.reset(earlier)
        if not len(self._hidden):
            self._hidden = hidden.new_empty(self.pool.capacity, hidden.shape[-1])
        self._hidden[slots.to(hidden.device)] = hidden

    @torch.no_grad()
    def can_be_recorded(self) -> bool:
        """It forgets every prefix."""
        self.reset()
        with full_precision(self.device):
            plan = self._planned(self._tree.admit([(0, 0)], 0, math.inf), steady=False)
            return recordings.never_waits(partial(self._forward, plan))
