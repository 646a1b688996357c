from collections.abc import Iterator
from typing import Any

import click

from tersest.api.check import check
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, mass, need, quoted, row, server_lines, show
from tersest.options.commands import CheckOptions
from tersest.page.words import plural
from tersest.results.tools import CheckResult
from tersest.shown import visible


@click.command("check")
@click.argument("prompt")
@flags(CheckOptions)
def command(prompt: str, as_json: bool, **options: Any) -> None:
    """Show how plausible each token of PROMPT is, and its greedy output."""
    with live_line("Running the prompt"):
        result = check(prompt, **options)
    show(result, as_json, _lines)


def _lines(result: CheckResult) -> Iterator[str]:
    names = [visible(quoted(token.text)) for token in result.tokens]
    width = max(map(len, ["Token", *names]))
    if names:
        yield f"{'Token':<{width}}  {'Id':>6}  {'Bits':>5}  Need"
    for name, token in zip(names, result.tokens, strict=True):
        flag = "" if token.plausible else "  outside the nucleus"
        yield f"{name:<{width}}  {token.id:>6}  {token.bits:>5.1f}  {need(token.need)}{flag}"
    verdict = f"{'plausible' if result.plausible else 'not plausible'} at rho {mass(result.space.rho)}"
    facts = f"{plural(len(names), 'token')}, needs rho {need(result.rho_needed)}, {result.bits:.1f} bits"
    yield row("Prompt", f"{facts}: {verdict}")
    if result.reasoning_tokens:
        yield row("Trace", plural(result.reasoning_tokens, "reasoning token"))
    yield row("Output", quoted(result.output) + ("" if result.stopped else "... cut off by the cap"))
    yield from server_lines(result.space)
