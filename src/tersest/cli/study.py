from collections.abc import Iterator
from typing import Any

import click

from tersest.cli.blocks import block_lines
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show, warn
from tersest.options.study import StudyOptions
from tersest.page.result_blocks import study_blocks
from tersest.page.words import STUDIES_ARE_EXPERIMENTAL
from tersest.results.study import StudyResult
from tersest.studies.conducting import NAMES, study


@click.command("study", epilog=f"NAME is one of {', '.join(NAMES)}.")
@click.argument("name")
@flags(StudyOptions)
def command(name: str, as_json: bool, **options: Any) -> None:
    """Run an experiment on one of the theory's questions (experimental)."""
    warn(STUDIES_ARE_EXPERIMENTAL)
    with live_line("Loading the model") as update:
        result = study(name, progress=update, **options)
    show(result, as_json, _lines)


def _lines(result: StudyResult) -> Iterator[str]:
    yield from block_lines(study_blocks(result), clip=False)
    yield from ("", f"The plots are in {result.page}, and the data in {result.data}")
