"""Running a search from the command line: its text, its live line, and Ctrl-C."""

from collections.abc import Callable
from typing import TypeVar

import click

from tersest.cli.listeners import LOADING, search_listener
from tersest.cli.terminal import live_line, show, warn
from tersest.errors import InputError, Interrupted, TersestError
from tersest.files import mistaken_file, read_text
from tersest.results.base import Document

_Result = TypeVar("_Result", bound=Document)

file_flag = click.option(
    "--file", metavar="FILE", help="Read the text from a file, or from standard input with -."
)


def text_of(text: str | None, file: str | None) -> str | None:
    if text is not None and file is not None:
        raise InputError("Give the text either as an argument or with --file.")
    for notice in mistaken_file(text, "To read the file, use --file."):
        warn(f"Note: {notice}")  # now, and not after a search for the wrong thing
    return text if file is None else read_text(file)


def search_and_show(search: Callable[..., _Result], as_json: bool, has_bounds: bool = True) -> _Result:
    try:
        with live_line(LOADING) as update:
            result = search(progress=search_listener(update, has_bounds))
    except (Interrupted, TersestError) as stop:
        if stop.result is not None:
            show(stop.result, as_json)
        raise
    show(result, as_json)
    return result
