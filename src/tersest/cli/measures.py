"""`distance`, `probability`, `space` and `hardness`: the other measures."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from tersest.api.distance import distance
from tersest.api.probability import probability
from tersest.api.space import space
from tersest.cli.find_lines import conclusion
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.cli.terminal import duration, live_line, mass, power, quoted, row, show, table
from tersest.options.commands import DistanceOptions, LimitOptions, ProbabilityOptions, SizeOptions
from tersest.page.words import ENDINGS, plural, spending
from tersest.results.measures import DistanceResult, HardnessResult, Mass, ProbabilityResult, SpaceResult
from tersest.theory.hardness import hardness

_UNITS = {"edit": "character edits", "token-edit": "token edits", "semantic": "cosine distance"}


@click.command("distance")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@flags(DistanceOptions)
def distance_command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Measure how far apart the shortest prompts for texts A and B are."""
    search_and_show(partial(distance, first, second, **options), as_json, distance_lines)


def distance_lines(result: DistanceResult) -> Iterator[str]:
    for label, prompt, search in zip("AB", result.prompts, result.searches, strict=True):
        yield row(label, f"{'no prompt found' if prompt is None else quoted(prompt)}   {conclusion(search)}")
    unit = _UNITS[result.metric]
    if result.distance is None:
        yield row("Prompts", "the distance is unknown, since it needs both")
    else:
        standing = (
            "exact: both are canonical" if result.exact else "an estimate: they are not both proved canonical"
        )
        yield row("Prompts", f"{result.distance:.3g} {unit} apart; {standing}")
    yield row("Texts", f"{result.text_distance:.3g} {unit} apart")
    yield row("Spent", spending(result.spent))


@click.command("probability")
@click.argument("text", required=False)
@file_flag
@flags(ProbabilityOptions)
def probability_command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Sum the weight of the prompts that lead to TEXT, or to a behaviour: m, Z, P and preimage mass."""
    target = text_of(text, file)
    search_and_show(partial(probability, target, **options), as_json, probability_lines)


def probability_lines(result: ProbabilityResult) -> Iterator[str]:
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


@click.command("space")
@flags(SizeOptions)
def space_command(as_json: bool, **options: Any) -> None:
    """Count the plausible prompts of each length, price the proofs, and see what each rho admits."""
    with live_line("Walking the prompt space"):
        result = space(**options)
    show(result, as_json, space_lines)


def _count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e7 else power(math.log10(value))


def space_lines(result: SpaceResult) -> Iterator[str]:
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
        return duration(tokens / result.model_tokens_per_second, _count(tokens) + " ({})")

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


@click.command("hardness")
@click.argument("cnf")
@flags(LimitOptions)
def hardness_command(cnf: str, as_json: bool, **options: Any) -> None:
    """Decide the formula in CNF, a DIMACS file, by a prompt search on a model built from it."""
    search_and_show(partial(hardness, cnf, **options), as_json, hardness_lines)


def hardness_lines(result: HardnessResult) -> Iterator[str]:
    yield row("Formula", f"{plural(result.variables, 'variable')}, {plural(result.clauses, 'clause')}")
    if result.prompt is not None and result.assignment is not None:
        yield row("Prompt", f"{result.prompt}, {plural(len(result.prompt), 'token')}")
        yield row("Loss", f"{result.loss:.6f}, within ln 2 = {result.threshold:.6f}")
        yield row("Result", f"satisfiable, by the assignment {' '.join(map(str, result.assignment)) or '()'}")
    elif result.satisfiable is False:
        yield row("Result", "unsatisfiable: no set of variable tokens gives the answer")
    else:
        least = f": if it is satisfiable, it takes {plural(result.lower, 'true variable')} or more"
        yield row("Result", "unknown" + least * bool(result.lower))
    spent = result.spent
    yield row(
        "Spent",
        f"{plural(spent.model_tokens, 'model token')} in {duration(spent.seconds)}, "
        f"refuting {plural(result.refuted, 'prompt')}{ENDINGS[result.ended]}",
    )
