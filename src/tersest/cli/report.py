import click

from tersest.cli.flags import json_flag
from tersest.cli.terminal import show
from tersest.commands.report import report


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--output", "-o", metavar="FILE", help="Where the page goes. Default: report.html in the first run."
)
@click.option("--csv", metavar="FILE", help="Also write the table as CSV.")
@json_flag
def command(runs: tuple[str, ...], output: str | None, csv: str | None, as_json: bool) -> None:
    """Write one offline HTML page about RUN, a folder made with --run. Several runs are compared."""
    written = report(*runs, output=output, csv=csv)
    show(written, as_json, lambda result: (f"Wrote {path}" for path in (result.page, result.csv) if path))
