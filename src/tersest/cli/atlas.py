from collections.abc import Iterator
from typing import Any

import click

from tersest.api.atlas import atlas
from tersest.cli.flags import flags
from tersest.cli.terminal import show, table
from tersest.options.commands import AtlasOptions
from tersest.results.tools import AtlasResult


@click.command("atlas")
@flags(AtlasOptions)
def command(as_json: bool, **options: Any) -> None:
    """List, limit or clear the atlas, where sweeps are kept for later runs."""
    show(atlas(**options), as_json, _lines)


def _lines(result: AtlasResult) -> Iterator[str]:
    yield f"{result.path}: {result.bytes / 2**20:,.1f} MB of at most {result.limit_bytes / 2**20:,g} MB"
    if not result.entries:
        yield "It is empty."
        return
    body = [[e.model, e.dtype, f"{e.frame_tokens:,}", f"{e.prompts:,}", e.last_used] for e in result.entries]
    yield from table(["Model", "Format", "Frame tokens", "Prompts", "Last used (UTC)"], body)
