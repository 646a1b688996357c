"""Writing to the terminal. Text from users and models is escaped here, so that it stays text."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from tersest.page.words import OUT_OF_REACH, plural, server_facts
from tersest.results.base import Bill, Document, Space
from tersest.shown import visible

_Shown = TypeVar("_Shown", bound=Document)
_LABEL_WIDTH = 9
_YEAR = 365.25 * 86400
_REACH = 100 * _YEAR


def quoted(text: str) -> str:
    """In quotes, so that outer spaces and the empty text can be seen."""
    return f'"{text}"'


def row(label: str, text: str) -> str:
    return f"{label:<{_LABEL_WIDTH}}{text}"


def rows(label: str, texts: Iterable[str]) -> Iterator[str]:
    return (row("" if index else label, text) for index, text in enumerate(texts))


def table(header: list[str], body: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    for cells in [header, *body]:
        yield "  ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))


def power(log10: float) -> str:
    """A number from its logarithm, since it may be too small for a float."""
    return f"{10**log10:.3g}" if abs(log10) < 300 else f"{10 ** (log10 % 1):.2f}e{log10 // 1:.0f}"


def mass(value: float) -> str:
    """A probability, with enough digits to show how far it is from 1, and never rounded up to it."""
    digits = 4
    while digits < 16 and 0 < 1 - value < 10 ** (1 - digits):
        digits += 1
    return f"{int(value * 10**digits + 1e-6) / 10**digits:.{digits}f}".rstrip("0").rstrip(".")


def need(value: float) -> str:
    """Rounded up, so that the rho shown does admit what needs it."""
    shown = mass(value)
    if not 0 < value < 1:
        return shown
    digits = max(4, len(shown) - 2, math.ceil(1 - math.log10(1 - value)))
    return mass(min(1, (math.floor(value * 10**digits) + 1) / 10**digits))


def duration(seconds: float, wording: str = "{}", beyond: str = OUT_OF_REACH) -> str:
    """The time in `wording`, or `beyond` where no one could wait for it."""
    if not seconds <= _REACH:
        return beyond
    for unit, size in (("year", _YEAR), ("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return wording.format(plural(round(float(f"{seconds / size:.2g}")), unit))
    return wording.format(plural(max(1, round(seconds)), "second"))


def time_left(seconds: float) -> str:
    return duration(seconds, "{} left", f"the end is {OUT_OF_REACH}")


def server_lines(space: Space) -> list[str]:
    return [row(*fact) for fact in server_facts(space)]


def running_total(bill: Bill) -> str:
    return plural(bill.requests, "request") + (
        "" if bill.cost is None else f" costing at most {bill.cost:.4g}"
    )


def whole_bill(bill: Bill) -> str:
    return (
        f"{running_total(bill)}, for at most {bill.input_tokens:,} tokens in and {bill.output_tokens:,} out"
    )


def warn(message: str) -> None:
    print(visible(message), file=sys.stderr)


@contextmanager
def escaping_warnings() -> Iterator[None]:
    """A library's warning may quote a user's or a model's text."""
    usual = warnings.showwarning

    def escaped(message: Warning | str, *about: Any, **more: Any) -> None:
        usual(visible(str(message), keep="\n"), *about, **more)

    with warnings.catch_warnings():
        warnings.showwarning = escaped
        yield


def show(result: _Shown, as_json: bool, lines: Callable[[_Shown], Iterable[str]]) -> None:
    for notice in result.notices:
        warn(f"Note: {notice}")
    for line in [result.to_json()] if as_json else map(visible, lines(result)):
        print(line)
    if result.bill and not as_json:
        print(row("Bill", whole_bill(result.bill)))


@contextmanager
def live_line(first: str) -> Iterator[Callable[[str], None]]:
    """A line on stderr that is rewritten in place and then removed. It shows only on a terminal."""

    def one_line(text: str) -> Text:
        return Text(visible(text), no_wrap=True, overflow="ellipsis")

    with Console(stderr=True).status(one_line(first), refresh_per_second=4) as status:
        yield lambda text: status.update(one_line(text))
