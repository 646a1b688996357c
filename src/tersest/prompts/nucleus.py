"""The nucleus of a next-token distribution, worked out where its logits are. Masses are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tersest.models.base import Floats, Ids
from tersest.models.reductions import Reduction, T, drawn, indices, keep, summable, top

if TYPE_CHECKING:
    from torch import Tensor

_BUCKETS_A_NAT, _BUCKETS = 16, 1024
_CACHED_FLOATS = 2**17


class Members(NamedTuple):
    """Tokens from likeliest to least likely, including those at the nucleus's edge."""

    ids: Ids
    needs: Floats
    floors: Floats
    """The least that each need could be on the plain path."""


@dataclass(frozen=True)
class Nucleus:
    """It stays on the device, and answers with a few numbers."""

    logs: Tensor
    """Each token's log probability, and minus infinity for those outside."""
    size: int

    def __len__(self) -> int:
        return self.size

    def likeliest(self, count: int) -> list[int]:
        return list(top(self.logs, count))

    def at(self, tokens: Sequence[int]) -> Floats:
        return np.array(self.logs[list(tokens)].tolist())

    def draw(self, points: Sequence[float], heat: float = 1, without: int | None = None) -> list[int]:
        """A token for each random point from 0 to 1. At infinite `heat` all are equally likely."""
        weights = self.logs / min(heat, 1e30)
        if without is not None:
            weights[without] = -math.inf
        return drawn(weights[None], [points])[0]


def drawn_evenly(nuclei: Sequence[Nucleus], points: Sequence[Sequence[float]]) -> list[list[int]]:
    """From each nucleus, a token for each of its random points, with all equally likely."""
    import torch

    width, logs = max(map(len, points)), torch.stack([nucleus.logs for nucleus in nuclei])
    padded = [[*own, *[0.0] * (width - len(own))] for own in points]
    found = drawn(logs.masked_fill_(logs.isfinite(), 0), padded)
    return [tokens[: len(own)] for tokens, own in zip(found, points, strict=True)]


def admits(rho: float, need: float) -> bool:
    return rho == 1 or need < rho


def inside(logits: Tensor, rho: float, temperature: float) -> Tensor:
    """Which tokens of each row are in its nucleus. A histogram finds the edge, so that few need be sorted."""
    if rho == 1:
        return logits.new_ones(logits.shape).bool()
    table = logits.reshape(-1, logits.shape[-1])
    gaps = summable(table.amax(-1, keepdim=True) - table).div_(temperature)
    masses, buckets = (-gaps).exp_(), (gaps * _BUCKETS_A_NAT).clamp_(max=_BUCKETS).long()
    sums = masses.new_zeros(len(table), _BUCKETS + 1).scatter_add_(1, buckets, masses).cumsum(1)
    limits = rho * sums[:, -1:]
    edges = (sums < limits).sum(1, keepdim=True)
    found = buckets < edges
    # The tokens in each row's edge bucket: row by row, and the likeliest first.
    rows, ids = (buckets == edges).nonzero().T
    order = gaps[rows, ids].argsort(stable=True)
    order = order[rows[order].argsort(stable=True)]
    rows, ids = rows[order], ids[order]
    own = masses[rows, ids]
    running = own.cumsum(0)
    ends = running.new_zeros(len(table)).scatter_reduce_(0, rows, running, "amax")
    found[rows, ids] = sums.gather(1, edges)[rows, 0] - (ends[rows] - running + own) < limits[rows, 0]
    return found.view(logits.shape).to(logits.device)


def nuclei(rho: float, temperature: float, usable: NDArray[np.bool_] | None) -> Reduction[Nucleus]:
    """Of the `usable` tokens, or with None of all."""

    def reduce(logits: Tensor, first: int) -> list[Nucleus]:
        logs = (
            (logits / temperature).log_softmax(-1).masked_fill_(~inside(logits, rho, temperature), -math.inf)
        )
        logs[:, np.flatnonzero([] if usable is None else ~usable)] = -math.inf
        # Each is a copy, since a view would keep all the rows in memory.
        return list(map(Nucleus, keep(logs, 0), logs.isfinite().sum(1).tolist()))

    return _in_parts_on_a_cpu(reduce)


def members(
    counts: Sequence[int], rho: float, temperature: float, tolerance: float, usable: NDArray[np.bool_]
) -> Reduction[Members]:
    """Tokens that could be in the nucleus if the gaps between logits moved by `tolerance`.

    A row gives at least its count of them, or else all.
    """
    barred = int((~usable).sum())
    # Only clearly larger logits are sure to rank ahead, and the mass behind them may grow by this factor.
    growth = math.exp(min(tolerance / temperature, 700))

    def of_row(ids: Ids, gaps: Floats, total: float) -> Members:
        order = np.argsort(gaps, kind="stable")
        ids, ranked = ids[order], gaps[order]
        needs = np.minimum(np.concatenate([[0], np.cumsum(np.exp(-ranked / temperature))[:-1]]) / total, 1)
        floors = np.clip(1 - (1 - needs[np.searchsorted(ranked, ranked - tolerance)]) * growth, 0, None)
        kept = usable[ids] & ((floors < rho) | (rho == 1))
        return Members(ids[kept], needs[kept], floors[kept])

    def reduce(logits: Tensor, first: int) -> list[Members]:
        sizes = [min(logits.shape[1], count + barred) for count in counts[first : first + len(logits)]]
        best = logits.topk(max(sizes)).values
        chosen = logits >= best.gather(1, indices(logits, sizes)[:, None] - 1)  # with every tie
        gaps = summable(logits).neg().add_(summable(best[:, :1]))
        totals = (gaps / -temperature).exp_().sum(1).tolist()
        rows, ids = chosen.to(gaps.device).nonzero().T  # in order of id
        cuts = np.cumsum(chosen.sum(1).tolist())[:-1]
        found = (np.split(each.cpu().numpy(), cuts) for each in (ids.int(), gaps[rows, ids]))
        return list(map(of_row, *found, totals))

    return _in_parts_on_a_cpu(reduce)


def _in_parts_on_a_cpu(reduce: Reduction[T]) -> Reduction[T]:
    """A GPU is best given all the rows at once, and a CPU only as many as its cache holds."""

    def in_parts(logits: Tensor, first: int) -> list[T]:
        step = max(1, _CACHED_FLOATS // logits.shape[1] if logits.is_cpu else len(logits))
        starts = range(0, len(logits), step)
        return [each for start in starts for each in reduce(logits[start : start + step], first + start)]

    return in_parts
