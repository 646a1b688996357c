"""How many plausible prompts there are: Knuth's estimate, and the power law's."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_FITTED_RANKS = 64


def interval(weights: Sequence[float], random: np.random.Generator) -> tuple[float, float]:
    """About 95% for the mean. The weights are skewed, so the t statistic is bootstrapped."""
    values = np.array(weights) / (scale := max(weights) or 1)
    mean, error = values.mean(), values.std(ddof=1) / math.sqrt(len(values))
    if error == 0:
        return float(mean * scale), float(mean * scale)
    resamples = (random.choice(values, len(values)) for _ in range(2000))
    scores = [(drawn.mean() - mean) / drawn.std(ddof=1) for drawn in resamples if drawn.std() > 0]
    high, low = mean - np.quantile(scores, [0.025, 0.975]) * math.sqrt(len(values)) * error
    return float(max(0, low) * scale), float(high * scale)


def log10_most(rho: float, vocabulary: int, length: int) -> float:
    """No nucleus holds more than ceil(rho T) tokens."""
    return length * math.log10(math.ceil(rho * vocabulary))


def exponent(rows: Iterable["Tensor"], temperature: float) -> float | None:
    """The median slope of log probability against log rank, at ranks spread evenly in the logarithm."""
    slopes = []
    for logits in rows:
        ranked = logits.sort(descending=True).values / temperature
        ranks = np.unique(np.geomspace(1, max(2, len(ranked) // 2), _FITTED_RANKS).astype(int))
        slopes.append(-np.polyfit(np.log(ranks), ranked[ranks - 1].tolist(), 1)[0])
    return float(np.median(slopes)) if slopes and np.isfinite(slopes).all() else None


def branching(slope: float | None, rho: float, vocabulary: int) -> float | None:
    """The nucleus's size if ranked probabilities fall as rank ** -slope."""
    from scipy.special import zeta

    if slope is None or slope <= 1:
        return None
    most = math.ceil(rho * vocabulary)
    if rho == 1:
        return most
    log_size = -math.log((slope - 1) * (1 - rho) * zeta(slope)) / (slope - 1)
    return min(most, math.exp(min(max(0, log_size), math.log(most) + 1)))
