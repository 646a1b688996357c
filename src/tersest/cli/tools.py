"""`report`, `atlas` and `study`."""

from typing import Any

import click

from tersest.api.atlas import atlas
from tersest.api.report import report
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show, warn
from tersest.options.commands import AtlasOptions, ReportOptions
from tersest.options.study import StudyOptions
from tersest.page.words import STUDIES_ARE_EXPERIMENTAL
from tersest.research.studies.conducting import NAMES, study


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@flags(ReportOptions)
def report_command(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write one offline HTML page about RUN, a folder made with --run. Several runs are compared."""
    show(report(*runs, **options), as_json)


@click.command("atlas")
@flags(AtlasOptions)
def atlas_command(as_json: bool, **options: Any) -> None:
    """List, limit or clear the atlas, where sweeps are kept for later runs."""
    show(atlas(**options), as_json)


@click.command("study", epilog=f"NAME is one of {', '.join(NAMES)}.")
@click.argument("name")
@flags(StudyOptions)
def study_command(name: str, as_json: bool, **options: Any) -> None:
    """Run an experiment on one of the theory's questions (experimental)."""
    warn(STUDIES_ARE_EXPERIMENTAL)
    with live_line("Loading the model") as update:
        result = study(name, progress=update, **options)
    show(result, as_json)
