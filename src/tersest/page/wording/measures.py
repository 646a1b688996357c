"""The results of `distance`, `probability`, `space` and `hardness`, in words."""

import math
from collections.abc import Iterator

from tersest.page.blocks import Block, Fact, Facts, Gist, Sentences, Table
from tersest.page.wording import rates
from tersest.page.wording.find import conclusion
from tersest.page.words import ENDINGS, duration, mass, plural, power, quoted, spending
from tersest.results.measures import DistanceResult, HardnessResult, Mass, ProbabilityResult, SpaceResult

_UNITS = {"edit": "character edits", "token-edit": "token edits", "semantic": "cosine distance"}
_SUMS = {
    "Preimage": "the weight of those that work",
    "m": "the weight of those that work",
    "m / T": "the same, scaled so that all texts total 1 or less",
    "Z": "the same, as a number of shortest prompts",
    "P": "each one's weight, times its chance of the text when sampled",
}


def distance_blocks(result: DistanceResult) -> Iterator[Block]:
    facts = [
        (label, f"{'no prompt found' if prompt is None else quoted(prompt)}   {conclusion(search)}")
        for label, prompt, search in zip("AB", result.prompts, result.searches, strict=True)
    ]
    unit, apart = _UNITS[result.metric], "the distance is unknown, since it needs both"
    if result.distance is not None:
        standing = "exact: both are" if result.exact else "an estimate: they are not both proved"
        apart = f"{result.distance:.3g} {unit} apart; {standing} canonical"
    facts += [("Prompts", Gist(apart)), ("Texts", f"{result.text_distance:.3g} {unit} apart")]
    yield Facts([*facts, ("Spent", spending(result.spent))])


def probability_blocks(result: ProbabilityResult) -> Iterator[Block]:
    swept = "no length was swept"
    if result.swept:
        swept = f"every prompt under {plural(result.swept, 'token')} was run"
    found = Gist(f"{plural(result.prompts, 'prompt')} found to work; {swept}")
    facts = list(rates.rare_facts(result.rare))
    if result.rate and result.traffic:
        facts += [*rates.rate_facts(result.rate), *rates.example_facts(result.rate)]
        facts += rates.traffic_facts(result.traffic, result.rate, result.search.space.max_output)
    facts += [("Prompts", found), ("Psi", conclusion(result.search))]
    if witness := result.search.witness:
        facts.append(("", f"such as {rates.clipped(witness.prompt)}"))
    masses = {"m": result.m, "m / T": result.m_normalised, "Z": result.z, "P": result.p}
    masses = masses if result.m else {"Preimage": result.preimage_mass, "P": result.p}
    facts.append(
        ("Sums", f"over the prompts that were run, where one of n tokens weighs {result.vocabulary:,}^-n")
    )
    for label, each in masses.items():
        if each:
            facts.append((label, f"{_bounds(each)}: {_SUMS[label]}"))
        elif label == "Z":
            facts.append((label, "unknown until the shortest prompt's length is"))
    yield Facts([*facts, ("Spent", spending(result.search.spent))])


def _bounds(found: Mass) -> str:
    lower, upper = ("0" if log is None else power(log) for log in (found.log10_lower, found.log10_upper))
    return f"at least {lower}" + ("" if found.vacuous else f", at most {upper}")


def space_blocks(result: SpaceResult) -> Iterator[Block]:
    space, rate = result.space, result.model_tokens_per_second
    yield Sentences([Gist(f"{space.model} at rho {mass(space.rho)}, with {result.vocabulary:,} tokens")])
    header = ["Length", "Estimate", "95% interval", "Counted", "Nucleus: least, median, most", "Power law"]
    rows = [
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
    ]
    yield Table(f"Plausible token lists, from {result.walks:,} random walks", [*header, "At most"], rows)
    yield Sentences(list(_power_law(result)))

    def price(tokens: float) -> str:
        return duration(tokens / rate, _count(tokens) + " ({})")

    yield Table(
        f"The price of a proof in model tokens, at roughly {rate:,.0f} a second",
        ["Lower bound", "A text or schema", f"Whole outputs of up to {plural(space.max_output, 'token')}"],
        [[str(s.length + 1), price(s.anchored_price), price(s.whole_output_price)] for s in result.lengths],
    )
    header, rows = ["Rho", "First nucleus"], [[mass(s.rho), f"{s.tokens:,}"] for s in result.first_nucleus]
    if calibration := result.calibration:
        header.append(f"Admitted of your {plural(calibration.prompts, 'prompt')}")
        for cells, admitted in zip(rows, calibration.admitted, strict=True):
            cells.append(f"{admitted.share:.0%}")
    yield Table("", header, rows)
    if calibration and calibration.skipped:
        yield Sentences([f"{plural(calibration.skipped, 'row')} could not be rated."])


def _power_law(result: SpaceResult) -> Iterator[str]:
    if result.branching is None:
        yield "Ranked probabilities do not fall as a power law with an exponent above 1."
    else:
        yield f"The power law has exponent {result.exponent:.2f}, for a nucleus of {result.branching:,.0f}."
        shares = " and ".join(f"{share:.1g}" for share in result.reachable_shares[1:])
        yield f"Prompts 2 and 3 tokens shorter reach about {shares} of plausible texts."


def _count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e7 else power(math.log10(value))


def hardness_blocks(result: HardnessResult) -> Iterator[Block]:
    size = Gist(f"{plural(result.variables, 'variable')}, {plural(result.clauses, 'clause')}")
    facts: list[Fact] = [("Formula", size)]
    if result.prompt is not None and result.assignment is not None:
        facts.append(("Prompt", f"{result.prompt}, {plural(len(result.prompt), 'token')}"))
        facts.append(("Loss", f"{result.loss:.6f}, within ln 2 = {result.threshold:.6f}"))
        answer = f"satisfiable, by the assignment {' '.join(map(str, result.assignment)) or '()'}"
    elif result.satisfiable is False:
        answer = "unsatisfiable: no set of variable tokens gives the answer"
    elif result.lower:
        answer = f"unknown: if it is satisfiable, it takes {plural(result.lower, 'true variable')} or more"
    else:
        answer = "unknown"
    spent = f"{plural(result.spent.model_tokens, 'model token')} in {duration(result.spent.seconds)}"
    spent += f", refuting {plural(result.refuted, 'prompt')}{ENDINGS[result.ended]}"
    yield Facts([*facts, ("Result", Gist(answer)), ("Spent", spent)])
