from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tersest.api.diagnose import diagnose
from tersest.cli.blocks import task_lines
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.options.tasks import DiagnoseOptions
from tersest.results.tasks import DiagnoseResult


@click.command("diagnose")
@click.argument("pairs")
@flags(DiagnoseOptions)
def command(pairs: str, as_json: bool, **options: Any) -> None:
    """Measure and plot how a prompt's length acts on PAIRS, a table of queries and answers."""
    options["output"] = options["output"] or Path("diagnosis.html")
    search_and_show(lambda listen: diagnose(pairs, progress=listen, **options), as_json, _lines, False)


def _lines(result: DiagnoseResult) -> Iterator[str]:
    yield from task_lines(result)
    yield from ("", f"The plots are in {result.page}")
