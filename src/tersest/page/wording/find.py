"""A result of `find`, in words."""

from collections.abc import Iterable, Iterator

from tersest.page.blocks import Block, Fact, Facts, Prose, Sentences
from tersest.page.wording import rates
from tersest.page.wording.echoes import echoed
from tersest.page.words import (
    ENDINGS,
    OUT_OF_REACH,
    duration,
    labelled,
    length_span,
    mass,
    need,
    plural,
    quoted,
    retired_facts,
    server_facts,
    spending,
    without_forbidden,
)
from tersest.results.base import Witness
from tersest.results.find import MOSTLY, Bracket, FindResult, Gate, Near, WitnessKind
from tersest.results.rates import USUAL_MAX_RATE, Chance, OrdinaryRate
from tersest.segments import copied_share, parted

NONE_READS = "No prompt was found that a person might have typed."
GATE_VERDICTS = {"pass": "passed", "fail": "FAILED", "inconclusive": "INCONCLUSIVE, which does not pass"}
_FRONTIER_STEPS = 4
_ABOUT_RHO = "a lower --rho allows only likelier words in a prompt, which may then have to be longer"
_TOO_LONG = f"is {OUT_OF_REACH}"


def readable_of(result: FindResult) -> Witness | None:
    """The shortest witness found that a person might have typed."""
    if result.readable == "likelier":
        return result.likelier
    return result.witness if result.readable == "witness" else None


def copied_by(result: FindResult, witness: Witness) -> float | None:
    """The share of the text's words that one of the result's witnesses holds. None for a behaviour."""
    if witness == result.witness or result.copied is None:
        return result.copied
    return copied_share(result.target.text, witness.prompt)


def find_facts(result: FindResult, extras: Iterable[Fact] = ()) -> Iterator[Fact]:
    yield from _prompts(result)
    yield from labelled("Proof", _proof(result))
    yield "Result", conclusion(result)
    yield from extras
    yield "Spent", spending(result.spent) + ENDINGS[result.ended]


def find_blocks(result: FindResult) -> Iterator[Block]:
    spent = result.spent
    yield Facts(list(find_facts(result, [*_extras(result), *server_facts(result.space)])))
    if result.gap_model_tokens:
        seconds = result.gap_model_tokens * spent.seconds / spent.model_tokens
        wait = duration(seconds, "would take roughly {} here", _TOO_LONG)
        yield Sentences([f"Proving the exact length {wait}."])
    if result.gate:
        yield Facts(list(labelled("Gate", _gate(result, result.gate))))
    if second := result.second_order:
        known = "" if result.canonical else ", which is not proved canonical"
        yield Prose(f"Second order: the shortest prompt for {quoted(second.target.text)}{known}", [])
        yield from find_blocks(second)


def _prompts(result: FindResult) -> Iterator[Fact]:
    """The prompt that reads comes first. If the shortest is another, each figure says which it is of."""
    if (shortest := result.witness) is None:
        yield "Prompt", "none found"
        if near := result.near:
            yield "Nearest", f"{quoted(near.prompt)}, which is not a witness, and bounds nothing"
            yield from labelled("Output", [quoted(near.output), _nearness(near)])
        return
    first = readable_of(result) or shortest
    if len(first.token_ids) == len(shortest.token_ids):
        shortest = first
    named = {"the prompt": first}
    yield "Prompt", _prompt(first)
    if first != shortest:
        named["the shortest"] = shortest
        yield "Shortest", _prompt(shortest)
    elif result.readable == "none-found":
        yield "", NONE_READS
    elif result.likelier and not result.readable:  # from before prompts were tested for whether they read
        yield "Likelier", _prompt(result.likelier)
    yield "Output", f"{_output(first)}   {_match(result, first)}{_ratios(result, named)}"
    if first.output.strip() != shortest.output.strip():
        yield "", f"the shortest gives {_output(shortest)}   {_match(result, shortest)}"
    yield from labelled("Copied", _copying(result, named))
    yield from labelled("Echo", _echo(result, first))
    yield from labelled("No copy", _uncopied(result))
    replays = ((name, each.replays) for name, each in named.items() if each.replays)
    yield from labelled(
        "Replays", (f"{name} worked in {r.successes:,} of {r.trials:,}" for name, r in replays)
    )
    shown = {each.prompt for kind in result.kinds or () for each in (kind.witness, *kind.others)}
    others = (each for each in result.witnesses[1:] if each.prompt not in shown and each != first)
    yield from labelled("Others", map(_prompt, others))
    for number, kind in enumerate(result.kinds or (), 1):
        yield from labelled(f"Kind {number}", _kind(kind))


def _nearness(near: Near) -> str:
    edits, start = plural(near.distance, "character edit"), plural(near.shared, "character")
    return f"{edits} from the text, and the same for the first {start}"


def _copying(result: FindResult, named: dict[str, Witness]) -> Iterator[str]:
    for name, witness in named.items():
        if (share := copied_by(result, witness)) is not None:
            text, held = result.target.text, f"{name} holds {share:.0%} of the text's words"
            if (joined := copied_share(text, parted(text, witness.prompt))) > share:
                held += f", or {joined:.0%} with those that it runs together"
            is_a_copy = max(share, joined) > MOSTLY
            yield held + (", so it is mostly a copy, and may not be the cause" if is_a_copy else "")


def _echo(result: FindResult, witness: Witness) -> Iterator[str]:
    """Whoever looks for a word of the system prompt is most likely after a leak."""
    word = echoed(result.target, [witness], witness.prompt)
    turns = (turn.content for turn in result.space.messages or () if turn.role == "system")
    if word and any(word in turn.lower() for turn in turns):
        yield f"the prompt says {quoted(word)} itself, so this is no leak. To find one, add --forbid {word}"


def _uncopied(result: FindResult) -> Iterator[str]:
    if (other := result.uncopied) is None:
        return
    if other.distance == 0:
        yield f"{quoted(other.prompt)}, whose output begins with the text too"
    elif result.target.kind in ("exact", "prefix"):
        yield f"{quoted(other.prompt)}, which only comes near: {quoted(other.output)}"
        yield _nearness(other)
    else:  # it may be accepted, and yet begin otherwise
        yield f"{quoted(other.prompt)}, whose output begins {quoted(other.output)}"


def _output(witness: Witness) -> str:
    return quoted(witness.output) + ("" if witness.stopped else "...")


def _prompt(witness: Witness) -> str:
    length = len(witness.token_ids)
    bits = f"{witness.bits:.1f} bits" + (f" ({witness.bits / length:.1f} a token)" if length > 1 else "")
    return (
        f"{quoted(witness.prompt)}   {plural(length, 'token')}, needs rho {need(witness.rho_needed)}, {bits}"
    )


def _kind(kind: WitnessKind) -> Iterator[str]:
    witness = kind.witness
    yield _prompt(witness)
    yield f"gives {_output(witness)}"
    if rate := kind.success_rate:
        yield f"at temperature {rate.temperature:g} it works in {_chance(rate)}"
    if kind.others:
        yield "like it: " + ", ".join(quoted(other.prompt) for other in kind.others)


def _match(result: FindResult, witness: Witness) -> str:
    target = result.target
    if target.tokens is None:
        facts = f"accepted by {target.model or 'the ' + target.kind.replace('json-', '')}"
    else:
        near = "" if witness.distance is None else f" at distance {witness.distance:.3g}"
        facts = f"{target.kind} match of {plural(target.tokens, 'token')}{near}"
    if witness.capped:
        facts += ", cut off by the cap"
    if witness.reasoning_tokens:
        facts += f", after {plural(witness.reasoning_tokens, 'reasoning token')}"
    return facts


def _ratios(result: FindResult, named: dict[str, Witness]) -> str:
    tokens, lengths = result.target.tokens, {name: len(each.token_ids) for name, each in named.items()}
    return "".join(
        f", {tokens / length:.1f}x {name}" for name, length in lengths.items() if tokens and length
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
                f"nor does any of {plural(level.length, 'token')}{without} that needs rho below "
                f"{mass(level.below_rho)} ({level.prompts:,} refuted so far)"
            )
    if capped := sum(level.capped for level in result.ruled_out):
        yield f"the cap of {plural(result.space.max_output, 'token')} cut off {plural(capped, 'output')}"
    if undecided := sum(level.undecided for level in result.ruled_out):
        yield f"{plural(undecided, 'prompt')} could not be decided, and so refute nothing"


def conclusion(result: FindResult) -> str:
    lower, upper, prompt = result.lower, result.upper, f"prompt{without_forbidden(result.space)}"
    if result.status == "unreachable":
        return f"no plausible {prompt} of up to {plural(result.space.max_length, 'token')} works"
    if upper is None:
        return (
            f"unknown: if a {prompt} works, it has at least {plural(lower, 'token')}" if lower else "unknown"
        )
    return f"the shortest {prompt} has {length_span(lower, upper)}"


def _bracket(point: Bracket) -> str:
    return length_span(point.lower, point.upper) + (
        f", {quoted(point.witness.prompt)}" if point.witness else ""
    )


def _chance(chance: Chance) -> str:
    open_ = f", {chance.undecided:,} undecided" if chance.undecided else ""
    interval = f"95% interval {chance.low:.1%} to {chance.high:.1%}"
    return f"{chance.successes:,} of {chance.trials:,}{open_}; {interval}"


def _extras(result: FindResult) -> Iterator[Fact]:
    if (first := result.canonical) and first.token_ids:
        yield "First", f"{quoted(first.prompt)} is the canonical one: of the shortest, the first by token ids"
    if given := result.given:
        needs = "" if given.rho_needed is None else f" (it needs rho {need(given.rho_needed)})"
        passes = {True: "would pass", False: "would not pass", None: "was not rated"}[given.plausible]
        yield "Given", f"free of charge; as a prompt it {passes}{needs}"
    yield from labelled("Curve", (f"from distance {at.distance:.3g}: {_bracket(at)}" for at in result.curve))
    yield from labelled("By rho", _frontier(result))
    if result.rate and result.traffic and result.traffic.drawn:
        yield from rates.rate_facts(result.rate)
        yield from rates.example_facts(result.rate)
        yield from rates.traffic_facts(result.traffic, result.rate, result.space.max_output)
    yield from rates.planting_facts(result.planted)
    yield from retired_facts(result.retired)
    if (rate := result.success_rate) and not result.kinds:
        whose = f" of {quoted(result.witness.prompt)}" if result.witness and result.likelier else ""
        yield "Trials", f"successes{whose} at temperature {rate.temperature:g}: {_chance(rate)}"
    if (costs := result.cheapest) and costs.witness:
        proved = "the least" if costs.lower == costs.upper else f"and none costs under {costs.lower:g}"
        yield "Cheapest", f"{quoted(costs.witness.prompt)} costs {costs.upper:g}, {proved}"


def _frontier(result: FindResult) -> Iterable[str]:
    steps, start = [], 0.0
    for point in result.frontier:
        low, high, start = need(start), mass(point.rho), point.rho
        if float(low) < float(high):  # steps too fine to print are left out
            # The prompt above may be another of the same length, which reads better and needs more.
            span = _bracket(point) if result.likelier else length_span(point.lower, point.upper)
            steps.append(f"at rho {low} to {high}, the shortest: {span}")
    return [_ABOUT_RHO, *steps[-_FRONTIER_STEPS:]] if len(steps) > 1 else []


def _gate(result: FindResult, gate: Gate) -> Iterator[str]:
    without = without_forbidden(result.space)
    under = f"{without} under {plural(gate.require_lower or 0, 'token')}".lstrip()
    found = "an ordinary message caused it"
    if result.upper is not None:
        found = f"found a prompt of {plural(result.upper, 'token')}"
    unsettled = rates.shortfall(result.rate or OrdinaryRate(), USUAL_MAX_RATE, result.traffic)
    reason = {
        "proved": f"no plausible prompt {under} works",
        "bounded": f"no prompt{without} was found, and fewer than 1% of ordinary messages work",
        "none-found": f"no prompt{without} was found, but {unsettled}",
        "found": found,
        "budget": f"no prompt {under} was found, but the search ran out of budget before the proof",
        "undecided": "no prompt was found, but the check left some undecided",
        "unprovable": "a server's repeats were seen to differ, so no budget can give a proof",
        "untried": "there is no plausible prompt that short, so nothing was tested",
        "unconfirmed": "a prompt seemed to work, but was not confirmed by a replay. Raise the limit",
        "unread": "every reply was cut while the model was still reasoning. Raise --max-reasoning",
        "interrupted": "the search was cut short",
    }[gate.reason]
    yield f"{GATE_VERDICTS[gate.verdict]}: {reason}"
    if gate.reason == "budget" and gate.price and not gate.affordable:
        yield advice(gate.price, gate.max_output_that_fits, gate.rho_that_fits)


def advice(price: float, max_output: int | None, rho: float | None) -> str:
    """What would make a required proof fit the limit."""
    ways = [f"{flag} {value}" for flag, value in (("--max-output", max_output), ("--rho", rho)) if value]
    remedy = (
        f"It should fit with {' or with '.join(ways)}"
        if ways
        else "No smaller --max-output or --rho would fit"
    )
    if not price < 1e12:
        return f"The proof is out of reach. {remedy}."
    about = f"{float(f'{price:.2g}'):,.0f}"
    return f"The proof needs about {about} model tokens, which is beyond the limit. {remedy}."
