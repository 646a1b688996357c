"""Numbers and phrases that the wordings of several results share."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tersest.page.blocks import Fact
from tersest.results.base import Bill, Space, Spent

STUDIES_ARE_EXPERIMENTAL = "Studies are experimental: their methods and figures may change."
OUT_OF_REACH = "out of reach"
ENDINGS = {
    "finished": "",
    "budget": "; the budget ran out",
    "time": "; the time ran out",
    "stalled": "; nothing was left to try",
    "interrupted": "; interrupted",
}
_YEAR = 365.25 * 86400
_REACH = 100 * _YEAR


def quoted(text: str) -> str:
    """In quotes, so that outer spaces and the empty text can be seen."""
    return f'"{text}"'


def labelled(label: str, texts: Iterable[str]) -> Iterator[Fact]:
    return (("" if index else label, text) for index, text in enumerate(texts))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float, digits: int) -> str:
    """To so many significant digits, and with no exponent below a million."""
    return f"{float(f'{value:.{digits}g}'):,g}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def by_chance(expected: float) -> str:
    count = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
    return f"where chance alone would flag at most {count} on average."


def at_least(share: float) -> str:
    """Rounded down, since it is a lower bound."""
    return percent(math.floor(share * 1000) / 1000)


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def power(log10: float) -> str:
    """A number from its logarithm, since it may be too small for a float."""
    return f"{10**log10:.3g}" if abs(log10) < 300 else f"{10 ** (log10 % 1):.2f}e{log10 // 1:.0f}"


def mass(value: float) -> str:
    """A probability, with enough digits to show how far it is from 1, and never rounded up to it."""
    digits = 4
    while digits < 16 and 0 < 1 - value < 10 ** (1 - digits):
        digits += 1
    return f"{int(value * 10**digits + 1e-6) / 10**digits:.{digits}f}".rstrip("0").rstrip(".")


def need(value: float) -> str:
    """Rounded up, so that the rho shown does admit what needs it."""
    shown = mass(value)
    if not 0 < value < 1:
        return shown
    digits = max(4, len(shown) - 2, math.ceil(1 - math.log10(1 - value)))
    return mass(min(1, (math.floor(value * 10**digits) + 1) / 10**digits))


def duration(seconds: float, wording: str = "{}", beyond: str = OUT_OF_REACH) -> str:
    """The time in `wording`, or `beyond` where no one could wait for it."""
    if not seconds <= _REACH:
        return beyond
    for unit, size in (("year", _YEAR), ("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return wording.format(plural(round(float(f"{seconds / size:.2g}")), unit))
    return wording.format(plural(max(1, round(seconds)), "second"))


def running_total(bill: Bill) -> str:
    cost = "" if bill.cost is None else f" costing at most {bill.cost:.4g}"
    return plural(bill.requests, "request") + cost


def spending(spent: Spent) -> str:
    return f"{plural(spent.model_tokens, 'model token')} in {spent.seconds:,.1f} s"


def span(counts: Sequence[int]) -> str:
    least, most = min(counts), max(counts)
    return f"{most:,}" if least == most else f"{least:,} to {most:,}"


def length_span(lower: int, upper: int | None) -> str:
    if upper is None:
        return f"at least {plural(lower, 'token')}" if lower else "unknown"
    if lower == upper:
        return f"exactly {plural(upper, 'token')}"
    if lower == 0:
        return f"at most {plural(upper, 'token')}"
    return f"{lower} {'or' if upper == lower + 1 else 'to'} {upper} tokens"


def without_forbidden(space: Space) -> str:
    """What follows "prompt" in a claim, if that covers only some prompts."""
    words = " or ".join(f'"{word}"' for word in space.forbidden or ())
    return f" without {words}" if words else ""


def number_format(space: Space) -> str:
    return ", ".join(filter(None, [space.quantisation, space.dtype]))


def server_facts(space: Space) -> list[Fact]:
    """What a served model offers and what rates its prompts, or a local one's adapter and unusual format."""
    adapter = [("Adapter", f"{space.adapter.name} on {space.adapter.base}")] if space.adapter else []
    if (server := space.server) is None:
        if space.dtype == "float32" and not space.quantisation:
            return adapter
        caution = f"{number_format(space)}: in another, the model may write something else"
        return [*adapter, ("Format", caution)]
    logprobs = "its whole distribution" if server.distribution else plural(server.logprobs, "logprob")
    offers = [
        "token ids" if server.token_ids else "text only",
        logprobs if server.logprobs else "no logprobs",
        *(["prompt logprobs"] if server.prompt_logprobs else []),
        *(["reasons first"] if server.reasons else []),
        "repeats agree" if server.repeatable else "repeats differ",
    ]
    facts = [("Server", f"{server.model} at {server.url}: {', '.join(offers)}"), *adapter]
    if prior := space.prior:
        role = "defines the plausible prompts" if server.plausibility == "prior" else "only ranks prompts"
        facts.append(("Prior", f"{prior.model} counts the tokens and {role}"))
    return facts


def retired_facts(figures: Mapping[str, bool | float] | None) -> Iterator[Fact]:
    def shown(value: bool | float) -> str:
        return ("yes" if value else "no") if isinstance(value, bool) else f"{value:,.5g}"

    if figures:
        listed = "; ".join(f"{name}: {shown(value)}" for name, value in figures.items())
        yield "Retired", f"By tests that are no longer run: {listed}"
