from typing import Any

import click

from tersest.api.report import report
from tersest.cli.flags import flags
from tersest.cli.terminal import show
from tersest.options.commands import ReportOptions


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@flags(ReportOptions)
def command(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write one offline HTML page about RUN, a folder made with --run. Several runs are compared."""
    written = report(*runs, **options)
    show(written, as_json, lambda result: (f"Wrote {path}" for path in (result.page, result.csv) if path))
