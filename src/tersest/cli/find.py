from collections.abc import Iterator
from typing import Any

import click

from tersest.cli.flags import flags
from tersest.cli.terminal import duration, live_line, mass, plural, quoted, row, show
from tersest.commands.find import find
from tersest.errors import InputError, Interrupted
from tersest.files import read_text
from tersest.options import FindOptions
from tersest.results import FindResult, Progress

_ENDINGS = {
    "finished": "",
    "budget": "; the budget ran out",
    "time": "; the time ran out",
    "stalled": "; nothing was left to try",
    "interrupted": "; interrupted",
}


@click.command("find")
@click.argument("text", required=False)
@click.option("--file", metavar="FILE", help="Read the text from a file, or from standard input with -.")
@flags(FindOptions)
def command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Find the shortest prompt whose output is TEXT, and prove a lower bound."""
    if (text is None) == (file is None):
        raise InputError("Give the target either as TEXT or with --file.")
    text = read_text(file) if file is not None else text
    assert text is not None
    try:
        with live_line("Loading the model") as update:
            result = find(text, progress=lambda now: update(_live(now)), **options)
    except Interrupted as interruption:
        show(interruption.result, as_json, _lines)
        raise
    show(result, as_json, _lines)


def _live(now: Progress) -> str:
    speed = now.spent.model_tokens / max(now.spent.seconds, 1e-3)
    parts = [
        f"lower {now.lower}, upper {'none yet' if now.upper is None else now.upper}",
        f"{now.refuted:,} refuted",
        f"{speed:,.0f} tokens/s",
    ]
    if now.seconds_left is not None:
        parts.append(f"{duration(now.seconds_left)} left")
    if now.prompt is not None:
        parts.append(quoted(now.prompt))
    return " | ".join(parts)


def _lines(result: FindResult) -> Iterator[str]:
    witness, spent = result.witness, result.spent
    if witness is None:
        yield row("Prompt", "none found")
    else:
        length = len(witness.token_ids)
        facts = f"{plural(length, 'token')}, needs rho {mass(witness.rho_needed)}, {witness.bits:.1f} bits"
        yield row("Prompt", f"{quoted(witness.prompt)}   {facts}")
        ratio = f", {result.target.tokens / length:.1f}x the prompt" if length else ""
        facts = f"{result.target.kind} match of {plural(result.target.tokens, 'token')}{ratio}"
        yield row("Output", f"{quoted(witness.output)}{'' if witness.stopped else '...'}   {facts}")
    for index, line in enumerate(_proof(result)):
        yield row("" if index else "Proof", line)
    yield row("Result", _conclusion(result))
    yield row(
        "Spent", f"{spent.model_tokens:,} model tokens in {spent.seconds:.1f} s{_ENDINGS[result.ended]}"
    )
    if result.gap_model_tokens:
        seconds = result.gap_model_tokens * spent.seconds / spent.model_tokens
        yield f"Closing the gap would take roughly {duration(seconds)} here."


def _proof(result: FindResult) -> Iterator[str]:
    whole, rest = result.ruled_out[: result.lower], result.ruled_out[result.lower :]
    if result.lower == 0:
        yield "none needed" if result.upper == 0 else "none: no length was ruled out"
    elif result.lower == 1:
        yield "the empty prompt does not work"
    else:
        count = plural(sum(level.prompts for level in whole), "plausible prompt")
        yield f"none of the {count} under {result.lower} tokens works, at rho {mass(result.space.rho)}"
    for level in rest:
        if level.prompts and level.below_rho and level.length != result.upper:
            yield (
                f"nor does any of {plural(level.length, 'token')} that needs rho below "
                f"{mass(level.below_rho)} ({level.prompts:,} refuted so far)"
            )
    if capped := sum(level.capped for level in result.ruled_out):
        yield f"the cap of {plural(result.space.max_output, 'token')} cut off {plural(capped, 'output')}"
    if undecided := sum(level.undecided for level in result.ruled_out):
        yield f"{plural(undecided, 'prompt')} could not be decided, which holds the bound down"


def _conclusion(result: FindResult) -> str:
    lower, upper = result.lower, result.upper
    if result.status == "unreachable":
        return f"no plausible prompt of up to {plural(result.space.max_length, 'token')} works"
    if upper is None:
        return "unknown" + (f": if a prompt works, it has at least {plural(lower, 'token')}" if lower else "")
    if lower == upper:
        return f"the shortest prompt has exactly {plural(upper, 'token')}"
    if lower == 0:
        return f"the shortest prompt has at most {plural(upper, 'token')}"
    return f"the shortest prompt has {lower} {'or' if upper == lower + 1 else 'to'} {upper} tokens"
