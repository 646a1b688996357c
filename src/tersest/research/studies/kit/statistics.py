"""Figures with 95% intervals. An item is whatever was drawn independently, and is what gets resampled."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tersest.bounds import paired_interval, share_interval
from tersest.page.blocks import Point
from tersest.results.study import Figure, Unit

_RESAMPLES = 2000
_FEWEST_RESAMPLED = 10
"""With fewer items, a percentile interval covers far less often than it says."""
Statistic = Callable[[NDArray[Any]], Any]


def share(name: str, flags: Iterable[object]) -> Figure:
    outcomes = [bool(flag) for flag in flags]
    if not outcomes:
        return Figure(name=name, unit="share", count=0)
    low, high = share_interval(sum(outcomes), len(outcomes))
    value = sum(outcomes) / len(outcomes)
    return Figure(name=name, unit="share", count=len(outcomes), value=value, low=low, high=high)


def change_of_share(name: str, before: Sequence[bool], after: Sequence[bool]) -> Figure:
    changes = [int(now) - int(was) for was, now in zip(before, after, strict=True)]
    low, high = paired_interval(changes.count(1), changes.count(-1), len(changes))
    value = sum(changes) / len(changes)
    return Figure(name=name, unit="change of share", count=len(changes), value=value, low=low, high=high)


def resampled(name: str, items: Iterable[Any], statistic: Statistic, unit: Unit = "number") -> Figure:
    """A percentile bootstrap. There is no interval for a few items, or if resampling moves nothing."""
    values = np.array(list(items))
    figure = Figure(name=name, unit=unit, count=len(values))
    if len(values) and math.isfinite(value := float(statistic(values))):
        figure.value = value
    if figure.value is not None and len(values) >= _FEWEST_RESAMPLED:
        random = np.random.default_rng(0)
        drawn = np.array([statistic(random.choice(values, len(values))) for _ in range(_RESAMPLES)])
        if len(drawn := drawn[np.isfinite(drawn)]) and np.ptp(drawn) > 1e-12:
            figure.low, figure.high = map(float, np.quantile(drawn, [0.025, 0.975]))
    return figure


def mean(name: str, values: Iterable[float], unit: Unit = "number") -> Figure:
    return resampled(name, values, np.mean, unit)


def ratio_of_sums(name: str, pairs: Iterable[tuple[float, float]]) -> Figure:
    """Each item brings a part and a whole, such as a prompt's sensitive edits and all its edits."""
    counted = [pair for pair in pairs if pair[1]]
    return resampled(name, counted, lambda drawn: drawn[:, 0].sum() / drawn[:, 1].sum(), "share")


def rank_correlation(xs: Any, ys: Any) -> float:
    """Spearman's. Not a number if either side is constant."""
    from scipy.stats import rankdata

    x, y = (ranks - ranks.mean() for ranks in (rankdata(xs), rankdata(ys)))
    spread = math.sqrt((x @ x) * (y @ y))
    return float(x @ y / spread) if spread else math.nan


def correlation_of_few(name: str, xs: Sequence[float], ys: Sequence[float]) -> list[Figure]:
    """Too few to resample, so it comes with the share of all pairings that agree or disagree as strongly."""
    value = rank_correlation(xs, ys)
    if math.isnan(value):
        return [Figure(name=name, unit="number", count=len(xs))]
    as_strong = [abs(rank_correlation(xs, order)) >= abs(value) - 1e-9 for order in permutations(ys)]
    return [
        Figure(name=name, unit="number", count=len(xs), value=value),
        Figure(name=f"{name}: exact p", unit="number", count=len(xs), value=float(np.mean(as_strong))),
    ]


def points(places: Sequence[float], figures: Sequence[Figure]) -> list[Point]:
    pairs = zip(places, figures, strict=True)
    return [
        Point(x, figure.value, figure.low, figure.high) for x, figure in pairs if figure.value is not None
    ]


def in_turn(figures: Sequence[Figure]) -> list[Point]:
    """For a plot whose x axis is a list of names."""
    return points(range(len(figures)), figures)
