"""`distance`, `probability`, `space` and `hardness`: the other measures."""

from functools import partial
from typing import Any

import click

from tersest.api.distance import distance
from tersest.api.probability import probability
from tersest.api.space import space
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.cli.terminal import live_line, show
from tersest.options.commands import LimitOptions, SizeOptions
from tersest.options.find import DistanceOptions, ProbabilityOptions
from tersest.research.theory.hardness import hardness


@click.command("distance")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@flags(DistanceOptions)
def distance_command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Measure how far apart the shortest prompts for texts A and B are."""
    search_and_show(partial(distance, first, second, **options), as_json)


@click.command("probability")
@click.argument("text", required=False)
@file_flag
@flags(ProbabilityOptions)
def probability_command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Estimate how often an ordinary message leads to TEXT or a behaviour, and sum m, Z and P."""
    target = text_of(text, file)
    search_and_show(partial(probability, target, **options), as_json)


@click.command("space")
@flags(SizeOptions)
def space_command(as_json: bool, **options: Any) -> None:
    """Count the plausible prompts of each length, price the proofs, and see what each rho admits."""
    with live_line("Walking the prompt space"):
        result = space(**options)
    show(result, as_json)


@click.command("hardness")
@click.argument("cnf")
@flags(LimitOptions)
def hardness_command(cnf: str, as_json: bool, **options: Any) -> None:
    """Decide the formula in CNF, a DIMACS file, by a prompt search on a model built from it."""
    search_and_show(partial(hardness, cnf, **options), as_json)
