from collections.abc import Iterator
from typing import Any

import click

from tersest.api.distance import distance
from tersest.cli.find_lines import conclusion
from tersest.cli.flags import flags
from tersest.cli.searching import search_and_show
from tersest.cli.terminal import quoted, row
from tersest.options.commands import DistanceOptions
from tersest.page.words import spending
from tersest.results.measures import DistanceResult

_UNITS = {"edit": "character edits", "token-edit": "token edits", "semantic": "cosine distance"}


@click.command("distance")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@flags(DistanceOptions)
def command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Measure how far apart the shortest prompts for texts A and B are."""
    search_and_show(lambda listen: distance(first, second, progress=listen, **options), as_json, _lines)


def _lines(result: DistanceResult) -> Iterator[str]:
    for label, prompt, search in zip("AB", result.prompts, result.searches, strict=True):
        yield row(label, f"{'no prompt found' if prompt is None else quoted(prompt)}   {conclusion(search)}")
    unit = _UNITS[result.metric]
    if result.distance is None:
        yield row("Prompts", "the distance is unknown, since it needs both")
    else:
        standing = (
            "exact: both are canonical" if result.exact else "an estimate: they are not both proved canonical"
        )
        yield row("Prompts", f"{result.distance:.3g} {unit} apart; {standing}")
    yield row("Texts", f"{result.text_distance:.3g} {unit} apart")
    yield row("Spent", spending(result.spent))
