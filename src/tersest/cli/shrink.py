from pathlib import Path
from typing import Any

import click

from tersest.api.shrink import shrink
from tersest.cli.blocks import task_lines
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.options.tasks import ShrinkOptions


@click.command("shrink")
@click.argument("prompt_file", type=Path)
@flags(ShrinkOptions)
def command(prompt_file: Path, as_json: bool, **options: Any) -> None:
    """Cut the prompt in PROMPT_FILE down to what earns its cost on --data."""
    result = search_and_show(
        lambda listen: shrink(prompt_file, progress=listen, **options), as_json, task_lines, False
    )
    if result.must_pass_met is False:
        raise click.exceptions.Exit(1)
