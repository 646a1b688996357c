from collections.abc import Iterator
from typing import Any

import click

from tersest.api.verify import verify
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show
from tersest.options.commands import VerifyOptions
from tersest.results.tools import VerifyResult


@click.command("verify")
@click.argument("result")
@flags(VerifyOptions)
def command(result: str, as_json: bool, **options: Any) -> None:
    """Test the claims in RESULT, a file from `find --json`. Exits 1 if one is false."""
    with live_line("Verifying"):
        verified = verify(result, **options)
    show(verified, as_json, _lines)
    if not verified.passed:
        raise click.exceptions.Exit(1)


def _lines(result: VerifyResult) -> Iterator[str]:
    for check in result.checks:
        yield f"{'ok' if check.passed else 'FAILED':<8}{check.name}: {check.detail}"
    if result.transfers is None:
        yield "The result passed." if result.passed else "The result does not hold."
    else:
        verb = "transfers" if result.transfers else "does not transfer"
        yield f"The witness {verb} to {result.model}. A lower bound holds for its own model only."
