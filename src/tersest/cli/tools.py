"""`report`, `atlas` and `study`."""

from collections.abc import Iterator
from typing import Any

import click

from tersest.api.atlas import atlas
from tersest.api.report import report
from tersest.cli.blocks import block_lines
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show, table, warn
from tersest.options.commands import AtlasOptions, ReportOptions
from tersest.options.study import StudyOptions
from tersest.page.result_blocks import study_blocks
from tersest.page.words import STUDIES_ARE_EXPERIMENTAL
from tersest.results.study import StudyResult
from tersest.results.tools import AtlasResult
from tersest.studies.conducting import NAMES, study


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@flags(ReportOptions)
def report_command(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write one offline HTML page about RUN, a folder made with --run. Several runs are compared."""
    written = report(*runs, **options)
    show(written, as_json, lambda result: (f"Wrote {path}" for path in (result.page, result.csv) if path))


@click.command("atlas")
@flags(AtlasOptions)
def atlas_command(as_json: bool, **options: Any) -> None:
    """List, limit or clear the atlas, where sweeps are kept for later runs."""
    show(atlas(**options), as_json, atlas_lines)


def atlas_lines(result: AtlasResult) -> Iterator[str]:
    yield f"{result.path}: {result.bytes / 2**20:,.1f} MB of at most {result.limit_bytes / 2**20:,g} MB"
    if not result.entries:
        yield "It is empty."
        return
    body = [[e.model, e.dtype, f"{e.frame_tokens:,}", f"{e.prompts:,}", e.last_used] for e in result.entries]
    yield from table(["Model", "Format", "Frame tokens", "Prompts", "Last used (UTC)"], body)


@click.command("study", epilog=f"NAME is one of {', '.join(NAMES)}.")
@click.argument("name")
@flags(StudyOptions)
def study_command(name: str, as_json: bool, **options: Any) -> None:
    """Run an experiment on one of the theory's questions (experimental)."""
    warn(STUDIES_ARE_EXPERIMENTAL)
    with live_line("Loading the model") as update:
        result = study(name, progress=update, **options)
    show(result, as_json, _study_lines)


def _study_lines(result: StudyResult) -> Iterator[str]:
    yield from block_lines(study_blocks(result), clip=False)
    yield from ("", f"The plots are in {result.page}, and the data in {result.data}")
