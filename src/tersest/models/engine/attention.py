"""Attention over a pool of keys and values, plugged into transformers' attention interface."""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from tersest.models.engine.kernels import Sparse, Tiles, Trunks
from tersest.models.engine.plan import Plan, Reach
from tersest.models.transfers import sent

IMPLEMENTATION = "tersest_tree"


class Pool:
    """Keys and values for every slot. Each layer's are allocated on first use, on that layer's device."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: list[tuple[Tensor, Tensor]] = []  # each [key heads, capacity, head size]
        self.reaches: set[Reach] = set()

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if index == len(self.layers):
            with torch.inference_mode(False):  # it is written to outside that mode too
                keys, values = (new.new_empty(len(new), self.capacity, new.shape[2]) for new in (key, value))
            self.layers.append((keys, values))
        return self.layers[index]

    def slot_bytes(self) -> Counter[torch.device]:
        """What one slot takes on each device."""
        sizes: Counter[torch.device] = Counter()
        for keys, values in self.layers:
            sizes[keys.device] += keys[:, 0].nbytes + values[:, 0].nbytes
        return sizes


class Scoring(NamedTuple):
    scaling: float
    reach: Reach
    softcap: float | None
    sinks: Tensor | None
    """[heads]: a score that takes its share of the softmax and has no value."""


class AnyPass(Protocol):
    def positions(self, device: torch.device) -> Tensor: ...

    def attend(self, query: Tensor, key: Tensor, value: Tensor, how: Scoring) -> Tensor: ...


class TreePass:
    """One forward pass. Layers of one kind on one device share their indices and masks."""

    def __init__(self, pool: Pool, plan: Plan, sparse: bool) -> None:
        self._pool, self.plan, self._sparse = pool, plan, sparse
        self._prepared: dict[Any, tuple[Tensor, Sparse | Tiles, Trunks]] = {}
        self._layers_run = 0

    def positions(self, device: torch.device) -> Tensor:
        return sent(self.plan.positions, device)

    def attend(
        self,
        query: Tensor,  # [heads, nodes, head size]
        key: Tensor,  # [key heads, nodes, head size]
        value: Tensor,
        how: Scoring,
    ) -> Tensor:
        """[nodes, heads, head size]"""
        keys, values = self._pool.layer(self._layers_run, key, value)
        self._layers_run += 1
        grouped = query.unflatten(0, (len(key), -1)).transpose(1, 2).float()
        queries = torch.mul(grouped, how.scaling, out=grouped.new_empty(grouped.shape))
        slots, own, trunks = self._prepare(how.reach, queries, keys)
        keys[:, slots], values[:, slots] = key, value  # on Apple's GPUs, index_copy_ may scan the whole pool
        mixed, totals = own.attend(queries, keys, values, how.softcap)
        if how.sinks is not None:
            with_sinks = torch.logaddexp(totals, how.sinks.view(len(key), 1, -1, 1).float())
            mixed, totals = mixed * (totals - with_sinks).exp_(), with_sinks
        trunks.attend(queries, keys, values, how.softcap, mixed, totals)
        return mixed.transpose(0, 1).flatten(1, 2).to(query.dtype)

    def _prepare(self, reach: Reach, queries: Tensor, keys: Tensor) -> tuple[Tensor, Sparse | Tiles, Trunks]:
        if (kind := (reach, queries.shape, keys.device)) not in self._prepared:
            self._pool.reaches.add(reach)
            sparse = self._sparse and keys.is_cpu and keys.dtype == torch.float32
            self._prepared[kind] = (
                sent(self.plan.nodes, keys.device),
                (Sparse if sparse else Tiles)(self.plan, reach, queries, keys),
                Trunks(self.plan, reach, keys.device),
            )
        return self._prepared[kind]


CURRENT_PASS: ContextVar[AnyPass] = ContextVar("tree_pass")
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
    tree_pass = CURRENT_PASS.get()
    if query_scale:
        query = (query * query_scale(tree_pass.positions(query.device))[:, None]).to(query.dtype)
    how = Scoring(scaling or query.shape[-1] ** -0.5, Reach(sliding_window, chunk), softcap, s_aux)
    return tree_pass.attend(query[0], key[0], value[0], how)[None], None


AttentionInterface.register(IMPLEMENTATION, tree_attention)
