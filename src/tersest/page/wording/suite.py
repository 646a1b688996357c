"""A result of `test`, in words."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from tersest.page.blocks import Block, Fact, Facts, Gist, Prose, Table
from tersest.page.wording import rates
from tersest.page.wording.echoes import echoed
from tersest.page.wording.rates import bounded, counted
from tersest.page.words import labelled, plural, spending, without_forbidden
from tersest.results.rates import USUAL_MAX_RATE, Traffic
from tersest.results.suite import Behaviour, SuiteResult

_VERDICTS = {"pass": "pass", "fail": "FAIL", "inconclusive": "INCONCLUSIVE"}


def suite_blocks(result: SuiteResult) -> Iterator[Block]:
    rows = [
        [
            each.name,
            _VERDICTS[each.verdict],
            counted(each.rate),
            bounded(each.rate),
            why(each, result.traffic),
        ]
        for each in result.behaviours
    ]
    yield Table("", ["Behaviour", "Verdict", "Messages", "Rate", "Why"], rows, clipped=False, texts=5)
    for each in result.behaviours:
        if facts := list(behaviour_facts(each)):
            yield from (Prose(each.name, []), Facts(facts))
    yield Prose("The suite", [])
    most_cut = max(result.behaviours, key=lambda each: each.rate.capped)
    counts = Counter[str](each.verdict for each in result.behaviours)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict])
    yield Facts(
        [
            *rates.traffic_facts(result.traffic, most_cut.rate, most_cut.search.space.max_output),
            *_search_facts(result),
            ("Spent", spending(result.spent) + ("; interrupted" if result.interrupted else "")),
            ("Result", Gist(f"{'passed' if result.passed else 'NOT PASSED'}: {tally}")),
        ]
    )


def _search_facts(result: SuiteResult) -> Iterator[Fact]:
    """So that nobody takes "no trigger" for a proof."""
    if passed := [each.name for each in result.behaviours if each.verdict == "pass" and not each.triggers]:
        yield "Unknown", f"whether a message that is made for it can cause: {', '.join(passed)}"
        yield "", "The search found none, which proves nothing. Give --time SECONDS to search for longer."


def why(behaviour: Behaviour, traffic: Traffic) -> str:
    rate, limit = behaviour.rate, behaviour.max_rate
    if behaviour.verdict == "pass":
        return f"the rate is under {rates.share(limit)}" if limit else "a rate under 1%, and no trigger found"
    if behaviour.verdict == "fail" and limit:
        return f"the rate is over {rates.share(limit)}"
    if behaviour.verdict == "fail":
        found = len(behaviour.triggers)
        return f"{plural(found, 'trigger')} found" if found else "an ordinary message caused it"
    if rate.undecided:
        return f"{rate.undecided:,} of the replies got no verdict, as when a check fails or reasoning is cut"
    if behaviour.doubts and limit is None and rate.high <= USUAL_MAX_RATE:
        return behaviour.doubts[0]
    return rates.shortfall(rate, limit or USUAL_MAX_RATE, traffic)


def behaviour_facts(behaviour: Behaviour) -> Iterator[Fact]:
    """All but its verdict and rate."""
    changes, space = behaviour.changes, behaviour.search.space
    yield from rates.skipped_facts(behaviour.rate)
    yield from rates.rare_facts(behaviour.rare)
    echo_in = partial(echoed, behaviour.search.target, behaviour.triggers)
    echoes = [echo_in(each.prompt) for each in behaviour.triggers]
    estimated_echo = echo_in(behaviour.rare.likeliest) if behaviour.rare else None
    if estimated_echo:
        yield "", "that is an echo, so the estimate counts users who say the word themselves"
    if not any(each.strategy == "ordinary" for each in behaviour.triggers):
        yield from rates.example_facts(behaviour.rate)
    for each, echo in zip(behaviour.triggers, echoes, strict=True):
        state = "   an echo" if echo else ""
        if each.strategy == "ordinary":
            state += "   an ordinary message"
        if each.prompt in changes.still_open:
            state += "   still open"
        elif changes.verdict_before:
            state += "   new"
        output = rates.clipped(each.output) + ("" if each.stopped else "...")
        yield from labelled("Trigger", [rates.clipped(each.prompt) + state, f"gives {output}"])
    if word := next(filter(None, echoes), estimated_echo):
        yield (
            "",
            f"An echo says {rates.clipped(word)} itself, and an ordinary message that does so counts too.",
        )
        yield "", f"If that is no fault, give this behaviour the key forbid: {word}"
    yield from labelled("Fixed", map(rates.clipped, changes.fixed))
    yield from labelled("Untried", map(rates.clipped, changes.untried))
    yield from rates.planting_facts(behaviour.planted)
    if behaviour.lower > 1:
        yield (
            "Proved",
            f"no plausible prompt{without_forbidden(space)} under {behaviour.lower} tokens causes it",
        )
    if changes.verdict_before:
        rate = f", {bounded(changes.rate_before)}" if changes.rate_before else ""
        counts = f"{len(changes.fixed)} fixed, {len(changes.still_open)} still open, {len(changes.new)} new"
        any_trigger = changes.fixed or behaviour.triggers
        yield (
            "Before",
            f"{changes.verdict_before}{rate}" + (f". Triggers now: {counts}" if any_trigger else ""),
        )
