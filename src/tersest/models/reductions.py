"""What a request may ask to get back. Each reduces logits where they are, to a few numbers for the host.

Only tensors' own methods are used, so that importing this loads no torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tersest.errors import ModelError
from tersest.models.transfers import received, sent

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Reduction: TypeAlias = Callable[["Tensor", int], list[T]]
"""Takes some rows, [rows, vocabulary], and the first one's number in its request. It may overwrite them.

It reads from the device through `received`, and only once if it can, so that a whole pass waits once.
"""

_BLOCK = 256


class Choice(NamedTuple):
    token: int
    margin: float


class Watched(NamedTuple):
    token: int
    margin: float
    log_mass: float


class Lead(NamedTuple):
    """How the best of some wanted tokens fares against all others."""

    token: int
    margin: float
    rival: int
    log_mass: float
    """Of all the wanted tokens together, if it was asked for."""


class Rating(NamedTuple):
    need: float
    bits: float


def keep(logits: Tensor, first: int) -> list[Tensor]:
    """The rows themselves, which stay on the device."""
    return [row.clone() for row in logits]


def winners(logits: Tensor, first: int = 0) -> list[Choice]:
    """Ties go to the lowest id."""
    best, tokens, second = _best_two(logits)
    rows = _on_the_host(tokens, best, best - second)
    if not all(math.isfinite(logit) for _, logit, _ in rows):
        raise ModelError("The model's logits are not finite. Try --dtype float32.")
    return [Choice(token, margin) for token, _, margin in rows]


def winners_watching(tokens: Sequence[int]) -> Reduction[Watched]:
    """With the log probability of those `tokens` together."""

    def reduce(logits: Tensor, first: int) -> list[Watched]:
        logs = logits[:, indices(logits, tokens)].logsumexp(-1) - log_totals(logits)[:, 0]
        best, winner, second = _best_two(logits)
        return [Watched(*row) for row in _on_the_host(winner, best - second, logs)]

    return reduce


def _best_two(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's largest value, its first place, and the next largest value.

    torch is several times quicker at a maximum than at its place, so only the best block is searched.
    """
    import torch

    size = logits.shape[1]
    block = min(_BLOCK, size)
    peaks = torch.cat([_blocks(logits, block).amax(-1), logits[:, -block:].amax(-1, keepdim=True)], 1)
    places = (peaks.argmax(-1, keepdim=True) * block).clamp_(max=size - block) + every_id(logits[:, :block])
    near = logits.gather(1, places)
    best, place = near.max(-1, keepdim=True)
    tokens = places.gather(1, place)
    # The last block may overlap the one before, and so hold the winner too.
    peaks.scatter_(1, tokens // block, -math.inf)[:, -1] = -math.inf
    last = logits[:, -block:].masked_fill(every_id(near) + size - block == tokens, -math.inf)
    second = torch.cat([peaks, near.scatter_(1, place, -math.inf), last], 1).amax(-1)
    return best[:, 0], tokens[:, 0], second


def _blocks(logits: Tensor, size: int) -> Tensor:
    """[rows, blocks, size], without the few logits that are left over."""
    return logits[:, : logits.shape[1] // size * size].view(len(logits), logits.shape[1] // size, size)


def largest(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, and quicker for a small count: so many values lie in at most so many blocks."""
    import torch

    rows, size = logits.shape
    if size < count * _BLOCK:
        return logits.topk(min(count, size))
    block = _BLOCK // 4
    starts = _blocks(logits, block).amax(-1).topk(count, sorted=False).indices * block
    left_over = torch.arange(size - size % block, size, device=logits.device).expand(rows, -1)
    places = torch.cat([(starts[..., None] + every_id(logits[:, :block])).flatten(1), left_over], 1)
    values, order = logits.gather(1, places).topk(count)
    return values, places.gather(1, order)


def leads(wanted: Sequence[Sequence[int]], masses: bool = False) -> Reduction[Lead]:
    """`wanted` holds each row's different tokens."""

    def reduce(logits: Tensor, first: int) -> list[Lead]:
        ids, real = _table(logits, wanted[first : first + len(logits)])
        own = logits.gather(1, ids).masked_fill_(~real, -math.inf)
        logs = own.logsumexp(-1) - log_totals(logits)[:, 0] if masses else own.new_zeros(len(own))
        best, places = own.max(-1)
        others, rivals, _ = _best_two(logits.scatter_(1, ids, -math.inf))
        tokens = ids.gather(1, places[:, None])[:, 0]
        return [Lead(*row) for row in _on_the_host(tokens, best - others, rivals, logs)]

    return reduce


def log_masses(wanted: Sequence[Sequence[int]]) -> Reduction[dict[int, float]]:
    """The log probability of each of a row's `wanted` tokens."""

    def reduce(logits: Tensor, first: int) -> list[dict[int, float]]:
        own = wanted[first : first + len(logits)]
        logs = logits.gather(1, _table(logits, own)[0]) - log_totals(logits)
        return [
            dict(zip(ids, row, strict=False)) for ids, (row,) in zip(own, _on_the_host(logs), strict=True)
        ]

    return reduce


def likeliest(count: int) -> Reduction[dict[int, float]]:
    """The log probabilities of each row's `count` likeliest tokens, in order."""

    def reduce(logits: Tensor, first: int) -> list[dict[int, float]]:
        best, ids = largest(logits, count)
        return [dict(zip(*row, strict=True)) for row in _on_the_host(ids.int(), best - log_totals(logits))]

    return reduce


def log_totals(logits: Tensor) -> Tensor:
    """Each row's log-sum-exp, [rows, 1]. On a CPU, torch's softmax is twice as quick as its own."""
    return logits.amax(-1, keepdim=True) - logits.softmax(-1).amax(-1, keepdim=True).log_()


def ratings(tokens: Sequence[int], temperature: float) -> Reduction[Rating]:
    """A token's need is the mass that ranks ahead of it, with ties going by id."""

    def reduce(logits: Tensor, first: int) -> list[Rating]:
        ids = indices(logits, tokens[first : first + len(logits)])[:, None]
        own, top = logits.gather(1, ids), logits.amax(-1, keepdim=True)
        # 1 for each token that ranks ahead, and 0 for the rest. On a CPU, masks of booleans are far slower.
        ahead = (ids.float() - every_id(logits).float()).clamp_(0, 1)  # so far, those with lower ids
        masses = (logits if temperature == 1 else logits / temperature).softmax(-1)
        ahead.add_((logits - own).sign_()).clamp_(0, 1)
        nats = (top - own)[:, 0] / temperature - masses.amax(-1).log_()
        # Two sums, so that a need near 1 is as exact as a need near 0.
        sums = ahead.mul_(masses).sum(-1), masses.sub_(ahead).sum(-1)
        return [
            Rating(before / (before + rest), surprise / math.log(2))
            for before, rest, surprise in _on_the_host(*sums, nats)
        ]

    return reduce


def samples(points: Sequence[float], temperature: float) -> Reduction[int]:
    """Each row's token at its random point from 0 to 1."""

    def reduce(logits: Tensor, first: int) -> list[int]:
        rows = drawn(logits / temperature, [[point] for point in points[first : first + len(logits)]])
        return [token for (token,) in rows]

    return reduce


def drawn(weights: Tensor, points: Sequence[Sequence[float]]) -> list[list[int]]:
    """For each row, the index at each of its points from 0 to 1, with chances in proportion to exp(weights).

    A row with no chance at all has none.
    """
    import torch

    sums = summable((weights - weights.amax(-1, keepdim=True)).exp_()).cumsum(-1)
    found = torch.searchsorted(sums, sent(np.array(points, float), sums.device) * sums[:, -1:], right=True)
    rows = _on_the_host(found.where(sums[:, -1:] > 0, -1))
    return [[index for index in row if index >= 0] for (row,) in rows]


def top(values: Tensor, count: int) -> dict[int, float]:
    """The largest finite values by their indices, largest first."""
    best = values.topk(min(count, len(values)))
    return {index: value for index, value in _on_the_host(best.indices, best.values) if value > -math.inf}


def _on_the_host(*columns: Tensor) -> list[tuple[Any, ...]]:
    """The rows of these columns."""
    return list(zip(*(column.tolist() for column in received(*columns)), strict=True))


def summable(masses: Tensor) -> Tensor:
    """For a running sum over a vocabulary. Apple's GPUs have no float64, but share the host's memory."""
    return (masses.cpu() if masses.is_mps else masses).double()


def indices(like: Tensor, ids: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
    return sent(np.array(ids, np.int64), like.device)


def every_id(logits: Tensor) -> Tensor:
    import torch

    return torch.arange(logits.shape[-1], device=logits.device)


def _table(like: Tensor, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Short rows repeat their first id. The second table says which places are not such padding."""
    width = max(map(len, rows))
    ids = indices(like, [[*row, *[row[0]] * (width - len(row))] for row in rows])
    return ids, every_id(ids) < indices(like, list(map(len, rows)))[:, None]
