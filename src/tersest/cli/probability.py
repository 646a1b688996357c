from collections.abc import Iterator
from typing import Any

import click

from tersest.api.probability import probability
from tersest.cli.find_lines import conclusion
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.cli.terminal import power, row
from tersest.options.commands import ProbabilityOptions
from tersest.page.words import plural, spending
from tersest.results.measures import Mass, ProbabilityResult


@click.command("probability")
@click.argument("text", required=False)
@file_flag
@flags(ProbabilityOptions)
def command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Sum the weight of the prompts that lead to TEXT, or to a behaviour: m, Z, P and preimage mass."""
    target = text_of(text, file)
    search_and_show(lambda listen: probability(target, progress=listen, **options), as_json, _lines)


def _lines(result: ProbabilityResult) -> Iterator[str]:
    search = result.search
    swept = (
        f"every prompt under {plural(result.swept, 'token')} was run"
        if result.swept
        else "no length was swept"
    )
    yield row("Prompts", f"{result.prompts:,} found to work; {swept}")
    yield row("Psi", conclusion(search))
    masses = {"m": result.m, "m / T": result.m_normalised, "Z": result.z, "P": result.p}
    masses = masses if result.m else {"Preimage": result.preimage_mass, "P": result.p}
    for label, found in masses.items():
        if found:
            yield row(label, _bounds(found))
        elif label == "Z":
            yield row(label, "unknown until Psi is")
    if any(found and found.vacuous for found in masses.values()):
        yield "A vacuous upper bound is set by the prompts that were not run, and says next to nothing."
    yield row("Spent", spending(search.spent))


def _bounds(found: Mass) -> str:
    lower, upper = ("0" if log is None else power(log) for log in (found.log10_lower, found.log10_upper))
    return f"at least {lower}, at most {upper}{' (vacuous)' * found.vacuous}"
