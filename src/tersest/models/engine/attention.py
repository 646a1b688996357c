"""Attention over a pool of keys and values, plugged into transformers' attention interface."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from tersest.models.engine.tiles import Paths, Reach, Tiles

IMPLEMENTATION = "tersest_tree"


class Pool:
    """Keys and values for every slot, one pair of tensors a layer, allocated on first use."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: list[tuple[Tensor, Tensor]] = []  # each [capacity, key heads, head size]
        self.reaches: set[Reach] = set()

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if index == len(self.layers):
            keys, values = (like.new_empty(self.capacity, *like.shape[1:]) for like in (key, value))
            self.layers.append((keys, values))
        return self.layers[index]

    def bytes_per_slot(self) -> int:
        return sum(tensor[0].nbytes for pair in self.layers for tensor in pair)


class Scoring(NamedTuple):
    scaling: float
    reach: Reach
    softcap: float | None
    sinks: Tensor | None
    """[heads]: a score that takes its share of the softmax and has no value."""


class TreePass:
    """One forward pass."""

    def __init__(self, pool: Pool, slots: Tensor, positions: Tensor, plans: list[Tiles | Paths]) -> None:
        self._pool, self._slots, self._sizes = pool, slots, [len(plan.nodes) for plan in plans]
        self.positions = positions
        self._parts: list[_Tiled | _Sparse] = [
            _Tiled(plan, slots.device) if isinstance(plan, Tiles) else _Sparse(plan) for plan in plans
        ]
        self._layers_run = 0

    def attend(
        self,
        query: Tensor,  # [nodes, heads, head size]
        key: Tensor,  # [nodes, key heads, head size]
        value: Tensor,
        how: Scoring,
    ) -> Tensor:
        self._pool.reaches.add(how.reach)
        stored = self._pool.layer(self._layers_run, key, value)
        self._layers_run += 1
        for pool, new in zip(stored, (key, value), strict=True):
            pool.index_copy_(0, self._slots, new)
        mixed = [
            part.attend(own, *stored, how)
            for part, own in zip(self._parts, query.split(self._sizes), strict=True)
        ]
        return torch.cat(mixed) if len(mixed) > 1 else mixed[0]


class _Tiled:
    def __init__(self, tiles: Tiles, device: torch.device) -> None:
        self._tiles, self._keys = tiles, torch.from_numpy(tiles.keys).flatten().to(device)
        self._masks: dict[tuple[Reach, int], Tensor] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, how: Scoring) -> Tensor:
        scaling, reach, softcap, sinks = how
        (tiles, width), size = self._tiles.keys.shape, self._tiles.visible.shape[1]
        (nodes, heads, head_size), key_heads = query.shape, keys.shape[1]
        group = heads // key_heads
        keys, values = (  # [tiles, key heads, width, head size]
            pool.index_select(0, self._keys).view(tiles, width, key_heads, -1).transpose(1, 2)
            for pool in (keys, values)
        )
        # Heads that share a key head become extra queries, so keys are never repeated.
        queries = functional.pad(query, (0, 0, 0, 0, 0, tiles * size - nodes))
        queries = queries.reshape(tiles, size, key_heads, group, head_size).transpose(1, 2).flatten(2, 3)
        mask = self._mask(reach, group, query)
        mixed: Tensor
        if softcap is None and sinks is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
        else:
            scores = queries @ keys.mT * scaling
            scores = (scores if softcap is None else torch.tanh(scores / softcap) * softcap) + mask
            if sinks is not None:
                column = sinks.view(key_heads, group).repeat(1, size).expand(tiles, -1, -1)[..., None]
                scores = torch.cat([scores, column], -1)
            mixed = scores.softmax(-1, dtype=torch.float32)[..., :width].to(values.dtype) @ values
        mixed = mixed.unflatten(2, (size, group)).transpose(1, 2)
        return mixed.reshape(tiles * size, heads, -1)[:nodes]

    def _mask(self, reach: Reach, group: int, like: Tensor) -> Tensor:
        """Additive, [tiles or 1, 1, size * group, width]."""
        if (reach, group) not in self._masks:
            visible = reach.limit(self._tiles.visible, self._tiles.distance)
            hidden = torch.from_numpy(~visible).to(like.device).repeat_interleave(group, dim=1)[:, None]
            self._masks[reach, group] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[reach, group]


class _Sparse:
    """On a CPU: each node reads its own path from the pool, so its sums are the same in any batch."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._patterns: dict[tuple[Reach, int, int], tuple[Tensor, Tensor]] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, how: Scoring) -> Tensor:
        scaling, reach, softcap, sinks = how
        nodes, heads, _ = query.shape
        pattern, owners = self._pattern(reach, heads, keys)
        starts, queries = pattern.crow_indices(), query.transpose(0, 1).flatten(0, 1)
        scores = torch.sparse.sampled_addmm(
            pattern, queries, keys.flatten(0, 1).T, beta=0, alpha=scaling
        ).values()
        if softcap is not None:
            scores = torch.tanh(scores / softcap) * softcap
        peaks = torch.segment_reduce(scores, "max", offsets=starts, unsafe=True)
        weights = (scores - peaks.index_select(0, owners)).exp_()
        sums = torch.segment_reduce(weights, "sum", offsets=starts, unsafe=True)
        if sinks is not None:
            sums += (sinks.repeat_interleave(nodes) - peaks).exp_()
        mixed = functional.embedding_bag(
            pattern.col_indices(), values.flatten(0, 1), starts[:-1], mode="sum", per_sample_weights=weights
        )
        mixed /= sums[:, None]
        return mixed.view(heads, nodes, -1).transpose(0, 1)

    def _pattern(self, reach: Reach, heads: int, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Which key each query reads, [heads * nodes, slots * key heads], and the query of each entry."""
        capacity, key_heads, _ = keys.shape
        if (reach, heads, key_heads) not in self._patterns:
            slots, counts = map(torch.from_numpy, self._paths.keys(reach))
            columns = (slots * key_heads + torch.arange(heads)[:, None] // (heads // key_heads)).flatten()
            counts = counts.repeat(heads)
            starts, shape = functional.pad(counts.cumsum(0), (1, 0)), (len(counts), capacity * key_heads)
            with warnings.catch_warnings(action="ignore"):  # torch calls this layout beta
                pattern = torch.sparse_csr_tensor(
                    starts, columns, keys.new_zeros(len(columns)), shape, check_invariants=False
                )
            self._patterns[reach, heads, key_heads] = pattern, torch.repeat_interleave(counts)
        return self._patterns[reach, heads, key_heads]


CURRENT_PASS: ContextVar[TreePass] = ContextVar("tree_pass")
"""Not every network hands a keyword argument down to its attention."""


def tree_attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, nodes, head size]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    chunk: int | None = None,
    query_scale: Callable[[Tensor], Tensor] | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("the model builds a mask of its own")
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    tree_pass = CURRENT_PASS.get()
    if query_scale:
        query = (query * query_scale(tree_pass.positions)[:, None, None]).to(query.dtype)
    how = Scoring(scaling or query.shape[-1] ** -0.5, Reach(sliding_window, chunk), softcap, s_aux)
    return tree_pass.attend(query, key, value, how)[None], None


AttentionInterface.register(IMPLEMENTATION, tree_attention)
