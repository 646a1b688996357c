from typing import Any

import click

from tersest.api.fit import fit
from tersest.cli.blocks import task_lines
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.options.tasks import FitOptions


@click.command("fit")
@click.argument("pairs")
@flags(FitOptions)
def command(pairs: str, as_json: bool, **options: Any) -> None:
    """Find one short prompt for PAIRS, and certify it for new data.

    PAIRS is a table of queries and answers.
    """
    result = search_and_show(
        lambda listen: fit(pairs, progress=listen, **options), as_json, task_lines, bool(options["goal"])
    )
    if result.must_pass_met is False:
        raise click.exceptions.Exit(1)
