"""Wording that the terminal and the pages share."""

import math
from collections.abc import Mapping

from tersest.results.base import Space, Spent
from tersest.results.find import FindResult

STUDIES_ARE_EXPERIMENTAL = "Studies are experimental: their methods and figures may change."
RETIRED = "By tests that are no longer run"
OUT_OF_REACH = "out of reach"
ENDINGS = {
    "finished": "",
    "budget": "; the budget ran out",
    "time": "; the time ran out",
    "stalled": "; nothing was left to try",
    "interrupted": "; interrupted",
}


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


def spending(spent: Spent) -> str:
    return f"{plural(spent.model_tokens, 'model token')} in {spent.seconds:,.1f} s"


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


def unreachable(space: Space) -> str:
    return f"no plausible prompt{without_forbidden(space)} of up to {plural(space.max_length, 'token')} works"


def unknown(result: FindResult) -> str:
    floor = f"{without_forbidden(result.space)} works, it has at least {plural(result.lower, 'token')}"
    return f"unknown: if a prompt{floor}" if result.lower else "unknown"


def gate_work(result: FindResult) -> str:
    tried, lower = result.gate.tried if result.gate else None, result.lower
    count = "an unrecorded number of prompts" if tried is None else plural(tried, "plausible prompt")
    return f"tried {count}, and proved " + (
        f"that none{without_forbidden(result.space)} under {plural(lower, 'token')} works"
        if lower
        else "no lower bound"
    )


def server_facts(space: Space) -> list[tuple[str, str]]:
    """What a served model offers and what rates its prompts, or an adapter's base. Each has a label."""
    adapter = [("Adapter", f"{space.adapter.name} on {space.adapter.base}")] if space.adapter else []
    if (server := space.server) is None:
        return adapter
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


def retired_figures(figures: Mapping[str, bool | float]) -> str:
    return "; ".join(
        f"{name}: {('yes' if value else 'no') if isinstance(value, bool) else f'{value:,.5g}'}"
        for name, value in figures.items()
    )
