"""Writing to the terminal. Text from users and models is escaped here, so that it stays text."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from tersest.cli.blocks import result_lines
from tersest.results.base import Document
from tersest.shown import visible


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


def show(result: Document, as_json: bool) -> None:
    for notice in result.notices:
        warn(f"Note: {notice}")
    for line in [result.to_json()] if as_json else result_lines(result):
        print(line)


@contextmanager
def live_line(first: str) -> Iterator[Callable[[str], None]]:
    """A line on stderr that is rewritten in place and then removed. It shows only on a terminal."""

    def one_line(text: str) -> Text:
        return Text(visible(text), no_wrap=True, overflow="ellipsis")

    with Console(stderr=True).status(one_line(first), refresh_per_second=4) as status:
        yield lambda text: status.update(one_line(text))
