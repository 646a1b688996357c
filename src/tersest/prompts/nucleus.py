"""The nucleus test on one next-token distribution. Masses are summed in float64."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tersest.models.base import Floats, Ids


class Rating(NamedTuple):
    need: float
    bits: float


@dataclass(frozen=True)
class Members:
    """Tokens from likeliest to least likely, including those at the nucleus's edge."""

    ids: Ids
    needs: Floats
    floors: Floats
    """The least that each need could be on the plain path."""


def log_probabilities(logits: Floats, temperature: float) -> Floats:
    scaled = logits.astype(np.float64) / temperature
    scaled -= scaled.max()
    return scaled - math.log(np.exp(scaled).sum())


def rate(logits: Floats, token: int, temperature: float) -> Rating:
    log_mass = log_probabilities(logits, temperature)
    before = logits > logits[token]
    before[:token] |= logits[:token] == logits[token]
    return Rating(
        min(1.0, float(np.exp(log_mass[before]).sum())), -float(log_mass[token]) / math.log(2) + 0.0
    )


def admits(rho: float, need: float) -> bool:
    return rho == 1 or need < rho


def lowest_logit(logits: Floats, rho: float, temperature: float) -> float:
    """The logit of the nucleus's last token."""
    if rho == 1:
        return -math.inf
    ranked, before = _ranked(logits, temperature)
    return float(ranked[np.searchsorted(before, rho) - 1])


def members(logits: Floats, rho: float, temperature: float, tolerance: float) -> Members:
    """Every token that could be in the nucleus if the gaps between logits moved by `tolerance`."""
    ranked, before = _ranked(logits, temperature)
    # Only clearly larger logits are sure to rank ahead, and the mass behind them may grow by this factor.
    growth = math.exp(min(tolerance / temperature, 700))
    count = len(logits)
    if rho < 1:
        first_outside = max(1, int(np.searchsorted(before, 1 - (1 - rho) / growth)))
        if first_outside < count:
            count = int(np.count_nonzero(ranked >= ranked[first_outside - 1] - tolerance))
    ranked, needs = ranked[:count], np.minimum(before[:count], 1)
    surely_ahead = np.searchsorted(-ranked, -(ranked + tolerance))
    floors = np.clip(1 - (1 - needs[surely_ahead]) * growth, 0, None)
    ids = np.flatnonzero(logits >= ranked[-1])
    return Members(ids[np.argsort(-logits[ids], kind="stable")], needs, floors)


def _ranked(logits: Floats, temperature: float) -> tuple[Floats, Floats]:
    """The logits from the largest down, and the mass ahead of each."""
    ranked = np.sort(logits)[::-1].astype(np.float64)
    return ranked, np.concatenate([[0], np.cumsum(np.exp(log_probabilities(ranked, temperature)))[:-1]])
