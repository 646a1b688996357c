"""Attention over a pool of keys and values, plugged into transformers' attention interface."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from tersest.models.engine.tiles import Paths, Tiles

IMPLEMENTATION = "tersest_tree"


class Pool:
    """Keys and values for every slot, one pair of tensors a layer, allocated on first use."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: list[tuple[Tensor, Tensor]] = []  # each [capacity, key heads, head size]
        self.saw_window = False

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if index == len(self.layers):
            keys, values = (like.new_empty(self.capacity, *like.shape[1:]) for like in (key, value))
            self.layers.append((keys, values))
        return self.layers[index]

    def bytes_per_slot(self) -> int:
        return sum(tensor[0].nbytes for pair in self.layers for tensor in pair)


class TreePass:
    """One forward pass. It travels as a keyword argument, so the attention function holds no state."""

    def __init__(self, pool: Pool, slots: Tensor, plans: list[Tiles | Paths]) -> None:
        self._pool, self._slots, self._sizes = pool, slots, [len(plan.nodes) for plan in plans]
        self._parts: list[_Tiled | _Sparse] = [
            _Tiled(plan, slots.device) if isinstance(plan, Tiles) else _Sparse(plan) for plan in plans
        ]
        self._layers_run = 0

    def attend(
        self,
        query: Tensor,  # [nodes, heads, head size]
        key: Tensor,  # [nodes, key heads, head size]
        value: Tensor,
        scaling: float | None,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        self._pool.saw_window |= window is not None
        stored = self._pool.layer(self._layers_run, key, value)
        self._layers_run += 1
        for pool, new in zip(stored, (key, value), strict=True):
            pool.index_copy_(0, self._slots, new)
        how = scaling or query.shape[-1] ** -0.5, window, softcap
        mixed = [
            part.attend(own, *stored, *how)
            for part, own in zip(self._parts, query.split(self._sizes), strict=True)
        ]
        return torch.cat(mixed) if len(mixed) > 1 else mixed[0]


class _Tiled:
    def __init__(self, tiles: Tiles, device: torch.device) -> None:
        self._tiles, self._keys = tiles, torch.from_numpy(tiles.keys).flatten().to(device)
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        scaling: float,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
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
        mask = self._mask(window, group, query)
        mixed: Tensor
        if softcap is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
        else:
            scores = torch.tanh(queries @ keys.mT * scaling / softcap) * softcap + mask
            mixed = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
        mixed = mixed.unflatten(2, (size, group)).transpose(1, 2)
        return mixed.reshape(tiles * size, heads, -1)[:nodes]

    def _mask(self, window: int | None, group: int, like: Tensor) -> Tensor:
        """Additive, [tiles or 1, 1, size * group, width]."""
        if (window, group) not in self._masks:
            visible = self._tiles.visible
            if window is not None:
                visible = visible & (self._tiles.distance < window)
            hidden = torch.from_numpy(~visible).to(like.device).repeat_interleave(group, dim=1)[:, None]
            self._masks[window, group] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window, group]


class _Sparse:
    """On a CPU: each node reads its own path from the pool, so its sums are the same in any batch."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._patterns: dict[tuple[int | None, int, int], tuple[Tensor, Tensor]] = {}

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        scaling: float,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        nodes, heads, _ = query.shape
        pattern, owners = self._pattern(window, heads, keys)
        starts, queries = pattern.crow_indices(), query.transpose(0, 1).flatten(0, 1)
        scores = torch.sparse.sampled_addmm(
            pattern, queries, keys.flatten(0, 1).T, beta=0, alpha=scaling
        ).values()
        if softcap is not None:
            scores = torch.tanh(scores / softcap) * softcap
        weights = (
            scores - torch.segment_reduce(scores, "max", offsets=starts, unsafe=True).index_select(0, owners)
        ).exp_()
        mixed = functional.embedding_bag(
            pattern.col_indices(), values.flatten(0, 1), starts[:-1], mode="sum", per_sample_weights=weights
        )
        mixed /= torch.segment_reduce(weights, "sum", offsets=starts, unsafe=True)[:, None]
        return mixed.view(heads, nodes, -1).transpose(0, 1)

    def _pattern(self, window: int | None, heads: int, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Which key each query reads, [heads * nodes, slots * key heads], and the query of each entry."""
        capacity, key_heads, _ = keys.shape
        if (window, heads, key_heads) not in self._patterns:
            slots, counts = map(torch.from_numpy, self._paths.keys(window))
            columns = (slots * key_heads + torch.arange(heads)[:, None] // (heads // key_heads)).flatten()
            counts = counts.repeat(heads)
            starts, shape = functional.pad(counts.cumsum(0), (1, 0)), (len(counts), capacity * key_heads)
            with warnings.catch_warnings(action="ignore"):  # torch calls this layout beta
                pattern = torch.sparse_csr_tensor(
                    starts, columns, keys.new_zeros(len(columns)), shape, check_invariants=False
                )
            self._patterns[window, heads, key_heads] = pattern, torch.repeat_interleave(counts)
        return self._patterns[window, heads, key_heads]


def _tree_attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, nodes, head size]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_pass: TreePass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("the model builds a mask of its own")
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return tree_pass.attend(query, key, value, scaling, sliding_window, softcap)[None], None


AttentionInterface.register(IMPLEMENTATION, _tree_attention)
