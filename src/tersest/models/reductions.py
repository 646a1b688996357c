"""What a request may ask to get back. Each reduces logits where they are, to a few numbers for the host.

Only tensors' own methods are used, so that importing this loads no torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from tersest.errors import ModelError

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Reduction: TypeAlias = Callable[["Tensor", int], list[T]]
"""Takes some rows, [rows, vocabulary], and the first one's number in its request. It may overwrite them."""

_BLOCK = 256
LOGIT_FLOATS = 2**22
"""Logits held at once, unless one sequence alone asks for more."""


class Choice(NamedTuple):
    token: int
    margin: float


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
    return [Choice(int(token), margin) for token, _, margin in rows]


def _best_two(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's largest value, its first place, and the next largest value.

    torch is several times quicker at a maximum than at its place, so only the best block is searched.
    """
    import torch

    size = logits.shape[1]
    block = min(_BLOCK, size)
    peaks = torch.cat([logits.unfold(1, block, block).amax(-1), logits[:, -block:].amax(-1, keepdim=True)], 1)
    places = (peaks.argmax(-1, keepdim=True) * block).clamp_(max=size - block) + every_id(logits[:, :block])
    near = logits.gather(1, places)
    best, place = near.max(-1, keepdim=True)
    tokens = places.gather(1, place)
    # The last block may overlap the one before, and so hold the winner too.
    peaks.scatter_(1, tokens // block, -math.inf)[:, -1] = -math.inf
    last = logits[:, -block:].masked_fill(every_id(near) + size - block == tokens, -math.inf)
    second = torch.cat([peaks, near.scatter_(1, place, -math.inf), last], 1).amax(-1)
    return best[:, 0], tokens[:, 0], second


def leads(wanted: Sequence[Sequence[int]], masses: bool = False) -> Reduction[Lead]:
    """`wanted` holds each row's different tokens."""

    def reduce(logits: Tensor, first: int) -> list[Lead]:
        ids, real = _table(logits, wanted[first : first + len(logits)])
        own = logits.gather(1, ids).masked_fill_(~real, -math.inf)
        logs = own.logsumexp(-1) - logits.logsumexp(-1) if masses else own.new_zeros(len(own))
        best, places = own.max(-1)
        others, rivals, _ = _best_two(logits.scatter_(1, ids, -math.inf))
        tokens = ids.gather(1, places[:, None])[:, 0]
        rows = _on_the_host(tokens, best - others, rivals, logs)
        return [Lead(int(token), margin, int(rival), log) for token, margin, rival, log in rows]

    return reduce


def log_masses(wanted: Sequence[Sequence[int]]) -> Reduction[dict[int, float]]:
    """The log probability of each of a row's `wanted` tokens."""

    def reduce(logits: Tensor, first: int) -> list[dict[int, float]]:
        own = wanted[first : first + len(logits)]
        logs = logits.gather(1, _table(logits, own)[0]) - logits.logsumexp(-1, keepdim=True)
        return [dict(zip(*row, strict=False)) for row in zip(own, logs.tolist(), strict=True)]

    return reduce


def likeliest(count: int) -> Reduction[dict[int, float]]:
    """The log probabilities of each row's `count` likeliest tokens, in order."""

    def reduce(logits: Tensor, first: int) -> list[dict[int, float]]:
        best = logits.topk(min(count, logits.shape[1]))
        logs = best.values - logits.logsumexp(-1, keepdim=True)
        return [
            dict(zip(*row, strict=True))
            for row in zip(best.indices.int().tolist(), logs.tolist(), strict=True)
        ]

    return reduce


def ratings(tokens: Sequence[int], temperature: float) -> Reduction[Rating]:
    """A token's need is the mass that ranks ahead of it, with ties going by id."""

    def reduce(logits: Tensor, first: int) -> list[Rating]:
        ids = indices(logits, tokens[first : first + len(logits)])[:, None]
        own, top = logits.gather(1, ids), logits.amax(-1, keepdim=True)
        # 1 for each token that ranks ahead, and 0 for the rest. On a CPU, masks of booleans are far slower.
        ahead = (ids.float() - every_id(logits).float()).clamp_(0, 1)  # so far, those with lower ids
        gaps = logits - own
        ahead.add_(gaps.sign_()).clamp_(0, 1)
        masses = gaps.copy_(logits).sub_(top).div_(temperature).exp_()
        # Two sums, so that a need near 1 is as exact as a need near 0.
        sums = ahead.mul_(masses).sum(-1), masses.sub_(ahead).sum(-1)
        return [
            Rating(before / (before + rest), (gap / temperature + math.log(before + rest)) / math.log(2))
            for before, rest, gap in _on_the_host(*sums, (top - own)[:, 0])
        ]

    return reduce


def samples(
    points: Sequence[float],
    temperature: float,
    within: float = math.inf,
    favoured: Sequence[Sequence[int]] = (),
) -> Reduction[int]:
    """Each row's token at its random point from 0 to 1, among those `within` so many nats of the best.

    A row's `favoured` tokens first gain a nat.
    """

    def reduce(logits: Tensor, first: int) -> list[int]:
        own = favoured[first : first + len(logits)]
        if places := [(row, token) for row, tokens in enumerate(own) for token in tokens]:
            logits[*indices(logits, places).T] += 1
        logits.masked_fill_(logits < logits.amax(-1, keepdim=True) - within, -math.inf)
        rows = drawn(logits / temperature, [[point] for point in points[first : first + len(logits)]])
        return [token for (token,) in rows]

    return reduce


def drawn(weights: Tensor, points: Sequence[Sequence[float]]) -> list[list[int]]:
    """For each row, the index at each of its points from 0 to 1, with chances in proportion to exp(weights).

    A row with no chance at all has none.
    """
    import torch

    sums = summable((weights - weights.amax(-1, keepdim=True)).exp_()).cumsum(-1)
    found = torch.searchsorted(sums, sums.new_tensor(points) * sums[:, -1:], right=True)
    return [[index for index in row if index >= 0] for row in found.where(sums[:, -1:] > 0, -1).tolist()]


def top(values: Tensor, count: int) -> dict[int, float]:
    """The largest finite values by their indices, largest first."""
    best = values.topk(min(count, len(values)))
    return {
        int(index): value for index, value in _on_the_host(best.indices, best.values) if value > -math.inf
    }


def _on_the_host(*columns: Tensor) -> list[list[float]]:
    """The rows of these columns, with one wait for the device. float32 holds any token's id exactly."""
    import torch

    return torch.stack([each if each.is_floating_point() else each.float() for each in columns], 1).tolist()


def summable(masses: Tensor) -> Tensor:
    """For a running sum over a vocabulary. Apple's GPUs have no float64, but share the host's memory."""
    return (masses.cpu() if masses.is_mps else masses).double()


def indices(like: Tensor, ids: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
    import torch

    return torch.tensor(ids, dtype=torch.long, device=like.device)


def every_id(logits: Tensor) -> Tensor:
    import torch

    return torch.arange(logits.shape[-1], device=logits.device)


def _table(like: Tensor, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Short rows repeat their first id. The second table says which places are not such padding."""
    width = max(map(len, rows))
    ids = indices(like, [[*row, *[row[0]] * (width - len(row))] for row in rows])
    return ids, every_id(ids) < indices(like, list(map(len, rows)))[:, None]
