from pathlib import Path
from typing import Any

import click

from tersest.api.certify import certify
from tersest.cli.blocks import task_lines
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.errors import InputError
from tersest.options.tasks import CertifyOptions


@click.command("certify")
@click.argument("prompt", required=False)
@click.option(
    "--prompt-file",
    type=Path,
    metavar="FILE",
    help="Read the prompt from a file, or from standard input with -.",
)
@flags(CertifyOptions)
def command(prompt: str | None, prompt_file: Path | None, as_json: bool, **options: Any) -> None:
    """Bound the accuracy on new data, from --correct and --total, or from PROMPT and --data."""
    if prompt is not None and prompt_file is not None:
        raise InputError("Give the prompt either as an argument or with --prompt-file.")
    text = prompt_file or prompt
    search_and_show(lambda listen: certify(text, progress=listen, **options), as_json, task_lines, False)
