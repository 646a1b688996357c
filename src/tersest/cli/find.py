from typing import Any

import click

from tersest.api.find import find
from tersest.cli.find_lines import find_lines
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.options.commands import FindOptions


@click.command("find")
@click.argument("text", required=False)
@file_flag
@flags(FindOptions)
def command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Find the shortest prompt for TEXT or a behaviour, and prove a lower bound.

    For a behaviour, give --regex, --json-schema, --function, --command or --judge in place of TEXT.
    """
    target = text_of(text, file)
    result = search_and_show(lambda listen: find(target, progress=listen, **options), as_json, find_lines)
    if result.gate and not result.gate.passed:
        raise click.exceptions.Exit(1)
