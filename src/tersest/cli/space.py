import math
from collections.abc import Iterator
from typing import Any

import click

from tersest.api.space import space
from tersest.cli.flags import flags
from tersest.cli.terminal import duration, live_line, mass, power, show, table
from tersest.options.commands import SizeOptions
from tersest.page.words import plural
from tersest.results.measures import SpaceResult


@click.command("space")
@flags(SizeOptions)
def command(as_json: bool, **options: Any) -> None:
    """Count the plausible prompts of each length, price the proofs, and see what each rho admits."""
    with live_line("Walking the prompt space"):
        result = space(**options)
    show(result, as_json, _lines)


def _count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e7 else power(math.log10(value))


def _lines(result: SpaceResult) -> Iterator[str]:
    yield f"{result.space.model} at rho {mass(result.space.rho)}, with {result.vocabulary:,} tokens"
    yield ""
    yield f"Plausible token lists, from {result.walks:,} random walks"
    yield from table(
        [
            "Length",
            "Estimate",
            "95% interval",
            "Counted",
            "Nucleus: least, median, most",
            "Power law",
            "At most",
        ],
        [
            [
                str(size.length),
                _count(size.estimate),
                f"{_count(size.low)} to {_count(size.high)}",
                "" if size.counted is None else f"{size.counted:,}",
                " / ".join(f"{tokens:,}" for tokens in size.nucleus_sizes),
                "" if size.log10_power_law is None else _count(10**size.log10_power_law),
                _count(10**size.log10_bound),
            ]
            for size in result.lengths
        ],
    )
    if result.branching is None:
        yield "Ranked probabilities do not fall as a power law with an exponent above 1."
    else:
        yield f"The power law has exponent {result.exponent:.2f}, for a nucleus of {result.branching:,.0f}."
        shares = " and ".join(f"{share:.1g}" for share in result.reachable_shares[1:])
        yield f"Prompts 2 and 3 tokens shorter reach about {shares} of plausible texts."

    def price(tokens: float) -> str:
        return f"{_count(tokens)} ({duration(tokens / result.model_tokens_per_second)})"

    yield ""
    yield f"The price of a proof in model tokens, at roughly {result.model_tokens_per_second:,.0f} a second"
    yield from table(
        [
            "Lower bound",
            "A text or schema",
            f"Whole outputs of up to {plural(result.space.max_output, 'token')}",
        ],
        [[str(s.length + 1), price(s.anchored_price), price(s.whole_output_price)] for s in result.lengths],
    )
    yield ""
    columns = [[mass(size.rho), f"{size.tokens:,}"] for size in result.first_nucleus]
    header = ["Rho", "First nucleus"]
    if calibration := result.calibration:
        header.append(f"Admitted of your {plural(calibration.prompts, 'prompt')}")
        for cells, admitted in zip(columns, calibration.admitted, strict=True):
            cells.append(f"{admitted.share:.0%}")
    yield from table(header, columns)
    if calibration and calibration.skipped:
        yield f"{plural(calibration.skipped, 'row')} could not be rated."
