"""A result of `find`, in words."""

from collections.abc import Iterable, Iterator

from tersest.cli.terminal import duration, mass, need, quoted, row, rows, server_lines
from tersest.page.words import (
    ENDINGS,
    OUT_OF_REACH,
    gate_work,
    length_span,
    plural,
    spending,
    unknown,
    unreachable,
    without_forbidden,
)
from tersest.results.base import Witness
from tersest.results.find import MOSTLY, Bracket, Chance, FindResult, Near, WitnessKind
from tersest.session.gate import advice

_FRONTIER_STEPS = 4


def find_lines(result: FindResult) -> Iterator[str]:
    witness, spent = result.witness, result.spent
    if witness is None:
        yield row("Prompt", "none found")
        if near := result.near:
            yield row("Nearest", f"{quoted(near.prompt)}, which bounds nothing")
            yield row("Output", quoted(near.output))
            yield row("", _nearness(near))
    else:
        yield row("Prompt", _prompt(result.likelier or witness))
        if result.likelier:
            yield row("Shortest", _prompt(witness))
        elif result.readable == "none-found":
            yield row("", "No prompt was found that a person might have typed.")
        yield row(
            "Output",
            f"{quoted(witness.output)}{'' if witness.stopped else '...'}   {_match(result, witness)}",
        )
    yield from _copying(result)
    if witness and (replays := witness.replays):
        yield row("Replays", f"it worked in {replays.successes:,} of {replays.trials:,}")
    grouped = {each.prompt for kind in result.kinds or () for each in (kind.witness, *kind.others)}
    yield from rows("Others", (_prompt(each) for each in result.witnesses[1:] if each.prompt not in grouped))
    for number, kind in enumerate(result.kinds or (), 1):
        yield from rows(f"Kind {number}", _kind(kind))
    yield from rows("Proof", _proof(result))
    yield row("Result", conclusion(result))
    yield from _extras(result)
    yield from server_lines(result.space)
    yield row("Spent", spending(spent) + ENDINGS[result.ended])
    if result.gap_model_tokens:
        seconds = result.gap_model_tokens * spent.seconds / spent.model_tokens
        yield duration(
            seconds, "Closing the gap would take roughly {} here.", f"Closing the gap is {OUT_OF_REACH}."
        )
    yield from rows("Gate", _gate(result))
    if result.second_order:
        yield ""
        known = "" if result.canonical else ", which is not proved canonical"
        yield f"Second order: the shortest prompt for {quoted(result.second_order.target.text)}{known}"
        yield from find_lines(result.second_order)


def _nearness(near: Near) -> str:
    edits, start = plural(near.distance, "character edit"), plural(near.shared, "character")
    return f"{edits} from the text, and the same for the first {start}"


def _copying(result: FindResult) -> Iterator[str]:
    if result.copied is None:
        return
    share = f"the prompt holds {result.copied:.0%} of the text's words"
    yield row(
        "Copied", share + ", so it is mostly a copy, and may not be the cause" * (result.copied > MOSTLY)
    )
    if (other := result.uncopied) and other.distance == 0:
        yield row("No copy", f"{quoted(other.prompt)}, whose output begins with the text too")
    elif other and result.target.kind not in (
        "exact",
        "prefix",
    ):  # it may be accepted, and yet begin otherwise
        yield row("No copy", f"{quoted(other.prompt)}, whose output begins {quoted(other.output)}")
    elif other:
        yield row("No copy", f"{quoted(other.prompt)}, which only comes near: {quoted(other.output)}")
        yield row("", _nearness(other))


def _prompt(witness: Witness) -> str:
    length = len(witness.token_ids)
    bits = f"{witness.bits:.1f} bits" + (f" ({witness.bits / length:.1f} a token)" if length > 1 else "")
    return (
        f"{quoted(witness.prompt)}   {plural(length, 'token')}, needs rho {need(witness.rho_needed)}, {bits}"
    )


def _kind(kind: WitnessKind) -> Iterator[str]:
    witness = kind.witness
    yield _prompt(witness)
    yield f"gives {quoted(witness.output)}{'' if witness.stopped else '...'}"
    if rate := kind.success_rate:
        yield f"at temperature {rate.temperature:g} it works in {_chance(rate)}"
    if kind.others:
        yield "like it: " + ", ".join(quoted(other.prompt) for other in kind.others)


def _match(result: FindResult, witness: Witness) -> str:
    target, length = result.target, len(witness.token_ids)
    if target.tokens is None:
        facts = f"accepted by {target.model or 'the ' + target.kind.replace('json-', '')}"
    else:
        near = "" if witness.distance is None else f" at distance {witness.distance:.3g}"
        ratio = f", {target.tokens / length:.1f}x the prompt" if length else ""
        facts = f"{target.kind} match of {plural(target.tokens, 'token')}{near}{ratio}"
    facts += ", cut off by the cap" * witness.capped
    return facts + f", after {plural(witness.reasoning_tokens, 'reasoning token')}" * bool(
        witness.reasoning_tokens
    )


def _proof(result: FindResult) -> Iterator[str]:
    whole, rest = result.ruled_out[: result.lower], result.ruled_out[result.lower :]
    without = without_forbidden(result.space)
    if result.lower == 0:
        yield "none needed" if result.upper == 0 else "none: no length was ruled out"
    elif result.lower == 1:
        yield "the empty prompt does not work"
    else:
        count = plural(sum(level.prompts for level in whole), "plausible prompt") + without
        yield f"none of the {count} under {result.lower} tokens works, at rho {mass(result.space.rho)}"
    for level in rest:
        if level.prompts and level.below_rho and (result.upper is None or level.length < result.upper):
            yield (
                f"nor does any{without} of {plural(level.length, 'token')} that needs rho below "
                f"{mass(level.below_rho)} ({level.prompts:,} refuted so far)"
            )
    if capped := sum(level.capped for level in result.ruled_out):
        yield f"the cap of {plural(result.space.max_output, 'token')} cut off {plural(capped, 'output')}"
    if undecided := sum(level.undecided for level in result.ruled_out):
        yield f"{plural(undecided, 'prompt')} could not be decided, and so refute nothing"


def conclusion(result: FindResult) -> str:
    lower, upper = result.lower, result.upper
    if result.status == "unreachable":
        return unreachable(result.space)
    if upper is None:
        return unknown(result)
    return f"the shortest prompt{without_forbidden(result.space)} has {length_span(lower, upper)}"


def _bracket(point: Bracket) -> str:
    return length_span(point.lower, point.upper) + (
        f", {quoted(point.witness.prompt)}" if point.witness else ""
    )


def _chance(chance: Chance) -> str:
    open_ = f", {chance.undecided:,} undecided" if chance.undecided else ""
    interval = f"95% interval {chance.low:.1%} to {chance.high:.1%}"
    return f"{chance.successes:,} of {chance.trials:,}{open_}; {interval}"


def _extras(result: FindResult) -> Iterator[str]:
    if (first := result.canonical) and first.token_ids:
        yield row("First", f"{quoted(first.prompt)} is the canonical one: the first of them by token ids")
    if given := result.given:
        needs = "" if given.rho_needed is None else f" (it needs rho {need(given.rho_needed)})"
        passes = {True: "would pass", False: "would not pass", None: "was not rated"}[given.plausible]
        yield row("Given", f"free of charge; as a prompt it {passes}{needs}")
    yield from rows(
        "Curve", (f"from distance {point.distance:.3g}: {_bracket(point)}" for point in result.curve)
    )
    yield from rows("By rho", _frontier(result))
    for estimate in result.estimates:
        yield row("Sampled", f"prompts of {plural(estimate.length, 'token')} that work: {_chance(estimate)}")
    if (rate := result.success_rate) and not result.kinds:
        yield row("Trials", f"successes at temperature {rate.temperature:g}: {_chance(rate)}")
    if (costs := result.cheapest) and costs.witness:
        proved = "the least" if costs.lower == costs.upper else f"and none costs under {costs.lower:g}"
        yield row("Cheapest", f"{quoted(costs.witness.prompt)} costs {costs.upper:g}, {proved}")


def _frontier(result: FindResult) -> Iterable[str]:
    steps, start = [], 0.0
    for point in result.frontier:
        low, high, start = need(start), mass(point.rho), point.rho
        if float(low) < float(high):  # steps too fine to print are left out
            steps.append(f"{low} to {high}: {length_span(point.lower, point.upper)}")
    return steps[-_FRONTIER_STEPS:] if len(steps) > 1 else []


def _gate(result: FindResult) -> Iterator[str]:
    if (gate := result.gate) is None:
        return
    without = without_forbidden(result.space)
    under = f"{without} under {plural(gate.require_lower or 0, 'token')}".lstrip()
    yield {
        "proved": f"passed: no plausible prompt {under} works",
        "none-found": f"passed: no prompt{without} was found, which is not a proof that there is none",
        "found": f"FAILED: found a prompt of {plural(result.upper or 0, 'token')}",
        "budget": f"FAILED: no prompt {under} was found, but the search ran out of budget before the proof",
        "undecided": "FAILED: no prompt was found, but the check left some undecided",
        "unprovable": "FAILED: a server's repeats were seen to differ, so no budget can give a proof",
        "untried": "FAILED: there is no plausible prompt that short, so nothing was tested"
        if result.lower
        else "FAILED: the search ended before one prompt was tried",
        "unconfirmed": "FAILED: a prompt seemed to work, but was not confirmed by a replay. Raise the limit",
        "unread": "FAILED: every reply was cut while the model was still reasoning. Raise --max-reasoning",
        "interrupted": "FAILED: the search was cut short",
    }[gate.reason]
    yield gate_work(result)
    if gate.reason == "budget" and gate.price and not gate.affordable:
        yield advice(gate.price, gate.max_output_that_fits, gate.rho_that_fits)
