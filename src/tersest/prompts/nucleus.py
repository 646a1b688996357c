"""The nucleus of a next-token distribution, worked out where its logits are. Masses are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tersest.models.base import Floats, Ids
from tersest.models.reductions import Reduction, drawn, summable, top

if TYPE_CHECKING:
    from torch import Tensor

_BUCKETS_A_NAT, _BUCKETS = 16, 1024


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

    def __len__(self) -> int:
        return int(self.logs.isfinite().sum())

    def likeliest(self, count: int) -> list[int]:
        return list(top(self.logs, count))

    def at(self, tokens: Sequence[int]) -> Floats:
        return np.array(self.logs[list(tokens)].tolist())

    def draw(self, points: Sequence[float], heat: float = 1, without: int | None = None) -> list[int]:
        """A token for each random point from 0 to 1. At infinite `heat` all are equally likely."""
        weights = self.logs / min(heat, 1e30)
        if without is not None:
            weights[without] = -math.inf
        return drawn(weights, points)


def admits(rho: float, need: float) -> bool:
    return rho == 1 or need < rho


def inside(logits: Tensor, rho: float, temperature: float) -> Tensor:
    """Which tokens are in the nucleus. A histogram finds its edge, so that only a few need be sorted."""
    if rho == 1:
        return logits.new_ones(len(logits)).bool()
    gaps = summable(logits.max() - logits) / temperature
    masses, buckets = (-gaps).exp_(), (gaps * _BUCKETS_A_NAT).clamp_(max=_BUCKETS).long()
    sums = buckets.bincount(masses).cumsum(0)
    limit = rho * sums[-1]
    edge = (sums < limit).sum()
    ids = (buckets == edge).nonzero()[:, 0]
    ids = ids[gaps[ids].argsort(stable=True)]
    found = buckets < edge
    found[ids] = sums[edge] - masses[ids].flip(0).cumsum(0).flip(0) < limit
    return found.to(logits.device)


def nuclei(rho: float, temperature: float, usable: NDArray[np.bool_] | None) -> Reduction[Nucleus]:
    """Of the `usable` tokens, or with None of all."""

    def reduce(logits: Tensor, first: int) -> list[Nucleus]:
        barred = np.flatnonzero([] if usable is None else ~usable)
        found = []
        for row in logits:
            logs = (row / temperature).log_softmax(0).masked_fill_(~inside(row, rho, temperature), -math.inf)
            logs[barred] = -math.inf
            found.append(Nucleus(logs))
        return found

    return reduce


def members(
    counts: Sequence[int], rho: float, temperature: float, tolerance: float, usable: NDArray[np.bool_]
) -> Reduction[Members]:
    """Tokens that could be in the nucleus if the gaps between logits moved by `tolerance`.

    A row gives at least its count of them, or else all.
    """
    barred = int((~usable).sum())
    # Only clearly larger logits are sure to rank ahead, and the mass behind them may grow by this factor.
    growth = math.exp(min(tolerance / temperature, 700))

    def of_row(row: Tensor, count: int) -> Members:
        least = row.topk(min(len(row), count + barred), sorted=False).values.min()
        chosen = (row >= least).nonzero()[:, 0]  # with every tie, in order of id
        gaps = summable(row).neg().add_(row.max().item())
        total = float((gaps / -temperature).exp_().sum())
        ids, ranked = chosen.int().cpu().numpy(), gaps[chosen.to(gaps.device)].cpu().numpy()
        order = np.argsort(ranked, kind="stable")
        ids, ranked = ids[order], ranked[order]
        needs = np.minimum(np.concatenate([[0], np.cumsum(np.exp(-ranked / temperature))[:-1]]) / total, 1)
        floors = np.clip(1 - (1 - needs[np.searchsorted(ranked, ranked - tolerance)]) * growth, 0, None)
        kept = usable[ids] & ((floors < rho) | (rho == 1))
        return Members(ids[kept], needs[kept], floors[kept])

    return lambda logits, first: list(map(of_row, logits, counts[first:]))
