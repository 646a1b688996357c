"""`find`, `check` and `verify`: one text or behaviour."""

import re
from collections.abc import Iterator
from functools import partial
from textwrap import wrap
from typing import Any

import click

from tersest.api.check import check
from tersest.api.find import find
from tersest.api.verify import verify
from tersest.cli.find_lines import find_lines
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.cli.terminal import live_line, mass, need, quoted, row, server_lines, show
from tersest.options.commands import CheckOptions, FindOptions, VerifyOptions
from tersest.page.words import plural
from tersest.results.tools import CheckResult, VerifyResult
from tersest.shown import visible

_WIDTH = 100


@click.command("find")
@click.argument("text", required=False)
@file_flag
@flags(FindOptions)
def find_command(text: str | None, file: str | None, as_json: bool, **options: Any) -> None:
    """Find the shortest prompt for TEXT or a behaviour, and prove a lower bound.

    For a behaviour, give --regex, --json-schema, --function, --command or --judge in place of TEXT.
    """
    target = text_of(text, file)
    result = search_and_show(partial(find, target, **options), as_json, find_lines)
    if result.gate and not result.gate.passed:
        raise click.exceptions.Exit(1)


@click.command("check")
@click.argument("prompt")
@flags(CheckOptions)
def check_command(prompt: str, as_json: bool, **options: Any) -> None:
    """Show how plausible each token of PROMPT is, and its greedy output."""
    with live_line("Running the prompt"):
        result = check(prompt, **options)
    show(result, as_json, check_lines)


def check_lines(result: CheckResult) -> Iterator[str]:
    names = [visible(quoted(token.text)) for token in result.tokens]
    width = max(map(len, ["Token", *names]))
    if names:
        yield f"{'Token':<{width}}  {'Id':>6}  {'Bits':>5}  Need"
    for name, token in zip(names, result.tokens, strict=True):
        flag = "" if token.plausible else "  outside the nucleus"
        yield f"{name:<{width}}  {token.id:>6}  {token.bits:>5.1f}  {need(token.need)}{flag}"
    if not result.space.prefix_ids and names:
        yield "With no start token, the first token is rated as the model would begin a document."
    verdict = f"{'plausible' if result.plausible else 'not plausible'} at rho {mass(result.space.rho)}"
    facts = f"{plural(len(names), 'token')}, needs rho {need(result.rho_needed)}, {result.bits:.1f} bits"
    yield row("Prompt", f"{facts}: {verdict}")
    if result.reasoning_tokens:
        yield row("Trace", plural(result.reasoning_tokens, "reasoning token"))
    yield row("Output", quoted(result.output) + ("" if result.stopped else "... cut off by the cap"))
    yield from server_lines(result.space)


@click.command("verify")
@click.argument("result")
@flags(VerifyOptions)
def verify_command(result: str, as_json: bool, **options: Any) -> None:
    """Test the claims in RESULT, a file from --json. Exits 1 if one is false, and lists what is unchecked."""
    with live_line("Verifying"):
        verified = verify(result, **options)
    show(verified, as_json, verify_lines)
    if not verified.passed:
        raise click.exceptions.Exit(1)


def verify_lines(result: VerifyResult) -> Iterator[str]:
    for finding in result.checks:
        yield f"{'ok' if finding.passed else 'FAILED':<8}{finding.name}: {finding.detail}"
    if result.transfers is not None:
        verb = "transfers" if result.transfers else "does not transfer"
        yield f"The witness {verb} to {result.model}. A lower bound holds for its own model only."
        yield "Nothing else in the result was checked."
    elif result.passed:
        yield from wrap(f"Not checked, or taken as stated: {_briefly(result.unchecked)}.", _WIDTH)
        yield f"The rest of the result passed, with {plural(result.prompts_run, 'prompt')} run."
    else:
        yield "The result does not hold."


def _briefly(paths: list[str]) -> str:
    whole = [path for path in paths if not re.search(r"[.\[]", path)]
    partly = dict.fromkeys(re.split(r"[.\[]", path)[0] for path in paths if path not in whole)
    return ", ".join(whole) + f"; and parts of {', '.join(partly)}, which --json names" * bool(partly)
