"""What a study is, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tersest.options.models import DEFAULT_MODEL
from tersest.page.blocks import Block, Point
from tersest.results.study import Figure
from tersest.studies.kit.lab import Lab

ONLY_UPPER_BOUNDS = "Only upper bounds are compared, and a larger budget may lower any of them."


@dataclass(frozen=True)
class Findings:
    figures: list[Figure]
    exhibits: list[Block]
    """Plots and tables for the page."""
    method: list[str]
    limits: list[str]


@dataclass(frozen=True)
class Study:
    question: str
    conduct: Callable[[Lab], Findings]
    most: int
    """The largest size that its material allows."""
    size: int = 30
    budget: int | None = None
    model: str = DEFAULT_MODEL
    helper: str | None = None
    reads: Callable[[Lab], None] | None = None
    """Reads --data, before any model is loaded."""
    takes_servers: bool = False


def points(places: Sequence[float], figures: Sequence[Figure]) -> list[Point]:
    pairs = zip(places, figures, strict=True)
    return [
        Point(x, figure.value, figure.low, figure.high) for x, figure in pairs if figure.value is not None
    ]


def in_turn(figures: Sequence[Figure]) -> list[Point]:
    """For a plot whose x axis is a list of names."""
    return points(range(len(figures)), figures)
