"""The whole of the tree's attention as one Triton kernel. Triton comes with torch's CUDA builds for Linux.

A pass is described by one array of numbers on the GPU, and by no shape but its count of nodes. So a pass can
be recorded once and replayed for other sequences, which `recordings` does.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tersest.models.engine.attention import Pool, Scoring
from tersest.models.engine.plan import TABLE_ROWS

_LEAST_SIDE = 16
"""Of a product on tensor cores."""
_USUAL_HEAD_SIZE = 128
"""Larger heads take smaller tiles, to stay within the shared memory of every card."""
_TILE_ROWS, _KEYS_AT_ONCE = 64, 64


class CudaPass:
    """One forward pass, from what `Plan.packed` gives for so many nodes."""

    def __init__(self, pool: Pool, packed: Tensor, nodes: int, coarse: bool) -> None:
        self._pool, self._nodes, self._layers_run = pool, nodes, 0
        self._packed = {packed.device: packed}
        # Float32 goes through the tensor cores as three products of split terms. In TF32 that is as exact as
        # float32. In bfloat16 it takes a third of the time, with ten times the error.
        self._precision = "bf16x3" if coarse and packed.is_cuda else "tf32x3"

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The table, [TABLE_ROWS, nodes], and the slots that it points into."""
        if device not in self._packed:
            self._packed[device] = next(iter(self._packed.values())).to(device)
        packed, size = self._packed[device], TABLE_ROWS * self._nodes
        return packed[:size].view(TABLE_ROWS, -1), packed[size:]

    def positions(self, device: torch.device) -> Tensor:
        return self._on(device)[0][1]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, how: Scoring) -> Tensor:
        """As `TreePass.attend`."""
        keys, values = self._pool.layer(self._layers_run, key, value)
        self._layers_run += 1
        self._pool.reaches.add(how.reach)
        table, slots = self._on(query.device)
        keys[:, table[2]], values[:, table[2]] = key, value
        (heads, nodes, key_size), value_size = query.shape, value.shape[2]
        mixed, group = query.new_empty(nodes, heads, value_size), heads // len(key)
        key_side, value_side = (max(_LEAST_SIDE, triton.next_power_of_2(n)) for n in (key_size, value_size))
        shrink = 1 if max(key_side, value_side) <= _USUAL_HEAD_SIZE else 2
        wide_terms = keys.dtype == torch.float32 and self._precision == "tf32x3"
        with torch.cuda.device_of(query):
            _attend[triton.cdiv(nodes * group, _TILE_ROWS // shrink), len(key)](
                *(query.transpose(0, 1).contiguous(), keys, values, how.sinks, mixed, table, slots),
                *(nodes, keys.shape[1], float(how.scaling), how.softcap and float(how.softcap), *how.reach),
                *(group, key_size, value_size, key_side, value_side),
                *(_TILE_ROWS // shrink, _KEYS_AT_ONCE // (2 if wide_terms else 1) // shrink),
                precision=self._precision,
                num_stages=1,
            )
        return mixed


@triton.jit(do_not_specialize=["nodes", "capacity"])  # type: ignore[untyped-decorator]
def _attend(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    queries,  # [nodes, heads, key size]
    keys,  # [key heads, capacity, key size]
    values,  # [key heads, capacity, value size]
    sinks,  # [heads], or None
    mixed,  # [nodes, heads, value size], to be written
    table,
    slots,
    nodes,
    capacity,
    scaling,
    cap,
    window,
    chunk,
    group: tl.constexpr,
    key_size: tl.constexpr,
    value_size: tl.constexpr,
    key_side: tl.constexpr,
    value_side: tl.constexpr,
    tile_rows: tl.constexpr,
    keys_at_once: tl.constexpr,
    precision: tl.constexpr,
):
    """For one key head, and a tile of neighbouring nodes with all their heads that share it.

    Each node sees two stretches of `slots`: its trunk's and its own. The tile reads all that any of its nodes
    sees, a few keys at a time, and keeps a running softmax as flash attention does.
    """
    rows, key_head = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows), tl.program_id(1)
    node, head = tl.minimum(rows // group, nodes - 1), key_head * group + rows % group
    position = tl.load(table + nodes + node).to(tl.int32)
    place = tl.load(table + 3 * nodes + node).to(tl.int32)
    fork = tl.load(table + 4 * nodes + node).to(tl.int32)
    trunk = tl.load(table + 5 * nodes + node).to(tl.int32)
    earliest = tl.zeros_like(position)
    if chunk is not None:
        earliest = position - position % chunk
    if window is not None:
        earliest = tl.maximum(earliest, position - window + 1)

    in_key, in_value = tl.arange(0, key_side)[None, :], tl.arange(0, value_side)[None, :]
    query_row = (node * tl.num_programs(1) * group + head).to(tl.int64)[:, None]
    query = tl.load(queries + query_row * key_size + in_key, in_key < key_size, 0.0).to(keys.dtype.element_ty)
    peak, total = tl.full([tile_rows], -1e30, tl.float32), tl.zeros([tile_rows], tl.float32)
    if sinks is not None:
        peak, total = tl.load(sinks + head).to(tl.float32), total + 1
    mix = tl.zeros([tile_rows, value_side], tl.float32)

    for part in tl.static_range(2):
        if part == 0:
            first, end = trunk + earliest, trunk + fork
        else:
            first, end = place - position + tl.maximum(fork, earliest), place + 1
        last_end = tl.max(tl.where(first < end, end, 0))
        for start in range(tl.min(tl.where(first < end, first, last_end)), last_end, keys_at_once):
            places = start + tl.arange(0, keys_at_once)
            slot = (
                tl.load(slots + tl.minimum(places, last_end - 1))[:, None] + key_head.to(tl.int64) * capacity
            )
            key = tl.load(keys + slot * key_size + in_key, in_key < key_size, 0.0)
            value = tl.load(values + slot * value_size + in_value, in_value < value_size, 0.0)
            scores = tl.dot(query, tl.trans(key), input_precision=precision) * scaling
            if cap is not None:
                scores = cap * (2 * tl.sigmoid(2 * scores / cap) - 1)  # tanh
            seen = (places[None, :] >= first[:, None]) & (places[None, :] < end[:, None])
            scores = tl.where(seen, scores, -float("inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
            peak, total = higher, total * fading + tl.sum(weights, 1)
            mix = mix * fading[:, None] + tl.dot(weights.to(value.dtype), value, input_precision=precision)
    wanted = (rows < nodes * group)[:, None] & (in_value < value_size)
    tl.store(mixed + query_row * value_size + in_value, mix / total[:, None], wanted)
