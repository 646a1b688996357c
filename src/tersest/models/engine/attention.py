"""Attention over a pool of keys and values, plugged into transformers' attention interface."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from tersest.models.engine.tiles import Tiles

IMPLEMENTATION = "tersest_tree"


class Pool:
    """Keys and values for every slot, one pair of tensors a layer, allocated on first use."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: list[tuple[Tensor, Tensor]] = []  # each [capacity, key heads, head size]
        self.saw_window = False

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if index == len(self.layers):
            keys, values = (like.new_zeros(self.capacity, *like.shape[1:]) for like in (key, value))
            self.layers.append((keys, values))
        return self.layers[index]

    def bytes_per_slot(self) -> int:
        return sum(tensor[0].nbytes for pair in self.layers for tensor in pair)


class TreePass:
    """One forward pass. It travels as a keyword argument, so the attention function holds no state."""

    def __init__(self, pool: Pool, slots: Tensor, plans: list[Tiles], steady: bool) -> None:
        """If `steady`, sums are taken in float64, so that how nodes were tiled leaves no trace in them."""
        self._pool, self._slots, self._plans, self._steady = pool, slots, plans, steady
        self._keys = [torch.from_numpy(tiles.keys).flatten().to(slots.device) for tiles in plans]
        self._masks: dict[tuple[int, int | None, int], Tensor] = {}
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
        parts = query.split([len(tiles.nodes) for tiles in self._plans])
        mixed = [
            self._attend(plan, part, stored, scaling, window, softcap) for plan, part in enumerate(parts)
        ]
        return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).to(query.dtype)

    def _attend(
        self,
        plan: int,
        query: Tensor,
        stored: tuple[Tensor, Tensor],
        scaling: float | None,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        (tiles, width), size = self._plans[plan].keys.shape, self._plans[plan].visible.shape[1]
        nodes, heads, head_size = query.shape
        key_heads = stored[0].shape[1]
        group = heads // key_heads
        query = query.double() if self._steady else query
        keys, values = (  # [tiles, key heads, width, head size]
            pool.index_select(0, self._keys[plan]).view(tiles, width, key_heads, -1).transpose(1, 2).to(query)
            for pool in stored
        )
        # Heads that share a key head become extra queries, so keys are never repeated.
        queries = functional.pad(query, (0, 0, 0, 0, 0, tiles * size - nodes))
        queries = queries.reshape(tiles, size, key_heads, group, head_size).transpose(1, 2).flatten(2, 3)
        mask = self._mask(plan, window, group, query)
        mixed: Tensor
        if softcap is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
        else:
            scores = queries @ keys.mT * (scaling or head_size**-0.5)
            scores = torch.tanh(scores / softcap) * softcap + mask
            wide = torch.promote_types(scores.dtype, torch.float32)
            mixed = scores.softmax(-1, dtype=wide).to(values.dtype) @ values
        mixed = mixed.unflatten(2, (size, group)).transpose(1, 2)
        return mixed.reshape(tiles * size, heads, -1)[:nodes]

    def _mask(self, plan: int, window: int | None, group: int, like: Tensor) -> Tensor:
        """Additive, [tiles or 1, 1, size * group, width]."""
        if (key := (plan, window, group)) not in self._masks:
            tiles = self._plans[plan]
            visible = tiles.visible if window is None else tiles.visible & (tiles.distance < window)
            hidden = torch.from_numpy(~visible).to(like.device).repeat_interleave(group, dim=1)[:, None]
            self._masks[key] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[key]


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
