from typing import Any

import click

from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show
from tersest.options.commands import BenchOptions
from tersest.research.bench import bench


@click.command("bench")
@flags(BenchOptions)
def command(as_json: bool, **options: Any) -> None:
    """Time the sweep beside the usual ways of testing prompts (experimental)."""
    with live_line("Loading the model") as update:
        result = bench(progress=update, **options)
    show(result, as_json)
