"""A plot's places in a small static picture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tersest.page.blocks import Plot, Scale
from tersest.page.words import percent, rounded

_ACROSS, _UP = (48, 310), (130, 10)
_COLOURS = ("#2b87d1", "#d9730d", "#2f9e5b", "#a45fd6")  # each can be seen on white and on black
_MARKS = 60


@dataclass(frozen=True)
class Sketch:
    title: str
    x_label: str
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    series: list[tuple[str, str, list[tuple[int, int, int, int]]]]
    """Each one's name, colour and marks: x, y and the two ends of the interval."""
    joined: bool


def sketch(plot: Plot) -> Sketch:
    series = {
        name: [
            (p.x, p.y, p.y if p.low is None else p.low, p.y if p.high is None else p.high)
            for p in points[:: 1 + len(points) // _MARKS]
        ]
        for name, points in plot.series.items()
    }
    marks = [mark for each in series.values() for mark in each] or [(0, 0, 0, 0)]
    xs, ys = (
        [mark[0] for mark in marks],
        [y for mark in marks for y in mark[1:]] + ([0, 1] if plot.percent else []),
    )
    across, up = _placing(xs, plot.x_scale, _ACROSS), _placing(ys, plot.y_scale, _UP)
    return Sketch(
        plot.title,
        f"{plot.x_label} (log scale)" if plot.x_scale == "log" else plot.x_label,
        [(across(x), plot.names[int(x)] if plot.names else f"{x:,g}") for x in sorted({min(xs), max(xs)})],
        [(up(y), percent(y) if plot.percent else rounded(y, 3)) for y in sorted({min(ys), max(ys)})],
        [
            (name, colour, [(across(x), up(y), up(low), up(high)) for x, y, low, high in each])
            for (name, each), colour in zip(series.items(), _COLOURS, strict=False)
        ],
        not plot.scatter,
    )


def _placing(values: Sequence[float], scale: Scale, ends: tuple[int, int]) -> Callable[[float], int]:
    def scaled(value: float) -> float:
        return math.log1p(max(value, 0)) if scale == "log" else value

    least, span = scaled(min(values)), scaled(max(values)) - scaled(min(values))
    return lambda value: round(
        ends[0] + (ends[1] - ends[0]) * ((scaled(value) - least) / span if span else 0.5)
    )
