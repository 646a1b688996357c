"""Blocks: one description of a result, which the terminal and the page each lay out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tersest.results.tasks import Edit


@dataclass(frozen=True)
class Facts:
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Prose:
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Text:
    """Shown as it is, line for line."""

    title: str
    text: str


@dataclass(frozen=True)
class Table:
    """Numbers, and then one column of text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Diff:
    title: str
    edits: Sequence[Edit]


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None


Scale = Literal["log", "linear"]
"""A log scale is drawn by log(1 + value), since counts may start at 0."""


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    series: dict[str, list[Point]]
    percent: bool = False
    x_scale: Scale = "log"
    y_scale: Scale = "linear"
    names: Sequence[str] = ()
    """If given, x is a place in this list."""
    scatter: bool = False
    diagonal: bool = False


Block = Facts | Prose | Text | Table | Diff | Plot
