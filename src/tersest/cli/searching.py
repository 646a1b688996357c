"""Running a search from the command line: its text, its live line, and Ctrl-C."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import click

from tersest.cli.terminal import live_line, quoted, running_total, show, time_left, warn
from tersest.errors import InputError, Interrupted, ServerError
from tersest.files import mistaken_file, read_text
from tersest.results.base import Document, Progress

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


def search_and_show(
    search: Callable[..., _Result],
    as_json: bool,
    lines: Callable[[_Result], Iterable[str]],
    has_bounds: bool = True,
) -> _Result:
    advised: set[str | None] = {None}
    try:
        with live_line("Loading the model") as update:

            def listen(now: Progress) -> None:
                if now.advice not in advised:
                    advised.add(now.advice)
                    warn(f"Note: {now.advice} Searching for a prompt all the same.")
                update(_live(now, has_bounds))

            result = search(progress=listen)
    except (Interrupted, ServerError) as stop:
        if stop.result is not None:
            show(stop.result, as_json, lines)
        raise
    show(result, as_json, lines)
    return result


def _live(now: Progress, has_bounds: bool) -> str:
    speed = now.spent.model_tokens / max(now.spent.seconds, 1e-3)
    upper = "none yet" if now.upper is None else now.upper
    parts = [f"lower {now.lower}, upper {upper}", f"{now.refuted:,} refuted"] if has_bounds else []
    parts.append(f"{speed:,.0f} tokens/s")
    if now.bill:
        parts.append(running_total(now.bill))
    if now.seconds_left is not None:
        parts.append(time_left(now.seconds_left))
    if now.prompt is not None:
        parts.append(quoted(now.prompt))
    return " | ".join(parts)
