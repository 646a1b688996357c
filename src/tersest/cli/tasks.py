"""`fit`, `shrink`, `certify` and `diagnose`: one prompt for a data set."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from tersest.api.certify import certify
from tersest.api.diagnose import diagnose
from tersest.api.fit import fit
from tersest.api.shrink import shrink
from tersest.cli.blocks import task_lines
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.errors import InputError
from tersest.options.tasks import CertifyOptions, DiagnoseOptions, FitOptions, ShrinkOptions
from tersest.results.tasks import DiagnoseResult


@click.command("fit")
@click.argument("pairs")
@flags(FitOptions)
def fit_command(pairs: str, as_json: bool, **options: Any) -> None:
    """Find one short prompt for PAIRS, and certify it for new data.

    PAIRS is a table of queries and answers.
    """
    result = search_and_show(partial(fit, pairs, **options), as_json, task_lines, bool(options["goal"]))
    if result.must_pass_met is False:
        raise click.exceptions.Exit(1)


@click.command("shrink")
@click.argument("prompt_file", type=Path)
@flags(ShrinkOptions)
def shrink_command(prompt_file: Path, as_json: bool, **options: Any) -> None:
    """Cut the prompt in PROMPT_FILE down to what earns its cost on --data."""
    result = search_and_show(partial(shrink, prompt_file, **options), as_json, task_lines, False)
    if result.must_pass_met is False:
        raise click.exceptions.Exit(1)


@click.command("certify")
@click.argument("prompt", required=False)
@click.option(
    "--prompt-file",
    type=Path,
    metavar="FILE",
    help="Read the prompt from a file, or from standard input with -.",
)
@flags(CertifyOptions)
def certify_command(prompt: str | None, prompt_file: Path | None, as_json: bool, **options: Any) -> None:
    """Bound the accuracy on new data, from --correct and --total, or from PROMPT and --data."""
    if prompt is not None and prompt_file is not None:
        raise InputError("Give the prompt either as an argument or with --prompt-file.")
    text = prompt_file or prompt
    search_and_show(partial(certify, text, **options), as_json, task_lines, False)


@click.command("diagnose")
@click.argument("pairs")
@flags(DiagnoseOptions)
def diagnose_command(pairs: str, as_json: bool, **options: Any) -> None:
    """Measure and plot how a prompt's length acts on PAIRS, a table of queries and answers."""
    options["output"] = options["output"] or Path("diagnosis.html")
    search_and_show(partial(diagnose, pairs, **options), as_json, _diagnose_lines, False)


def _diagnose_lines(result: DiagnoseResult) -> Iterator[str]:
    yield from task_lines(result)
    yield from ("", f"The plots are in {result.page}")
