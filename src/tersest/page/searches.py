"""What a page adds to a search's result: how its bounds moved, what it ruled out, and its setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tersest.page.blocks import Block, Facts, Plot, Point, Section, Table
from tersest.page.masking import for_showing
from tersest.page.wording import section_of
from tersest.page.words import length_span, mass, quoted, span, without_forbidden
from tersest.results.base import RuledOut
from tersest.results.find import FindResult


def search_section(result: FindResult) -> Section:
    section = section_of(result := for_showing(result))
    target = Facts([("Behaviour" if result.target.tokens is None else "Text", quoted(result.target.text))])
    return replace(section, blocks=[target, *section.blocks, setting([result]), *_evidence(result)])


def setting(rows: Sequence[FindResult]) -> Facts:
    def match(row: FindResult) -> str:
        within = row.target.tolerance
        return row.target.kind if within is None else f"{row.target.kind}, within {within:g}"

    values = {
        "Weights": [row.space.weights for row in rows],
        "Frame": ["plain text" if row.space.messages is None else "chat" for row in rows],
        "Rho": [f"{row.space.rho:.15g}" for row in rows],
        "Forbidden": [
            f"every bound covers only prompts{without_forbidden(row.space)}"
            for row in rows
            if row.space.forbidden
        ],
        "Match": list(map(match, rows)),
        "Output cap": [f"{span([row.space.max_output for row in rows])} tokens"],
    }
    return Facts([(name, "; ".join(dict.fromkeys(each))) for name, each in values.items() if each])


def _evidence(result: FindResult) -> Iterator[Block]:
    if result.history:
        last = result.history[-1]
        moments = [(step.model_tokens, step.lower, step.upper) for step in result.history]
        moments.append((max(result.spent.model_tokens, last.model_tokens), last.lower, last.upper))
        series = {
            "shortest prompt found": [Point(at, upper) for at, _, upper in moments if upper is not None],
            "proved lower bound": [Point(at, lower) for at, lower, _ in moments],
        }
        yield Plot("The bounds, in tokens, as the search went", "model tokens spent", series, steps=True)
    if result.ruled_out:
        rows = [[f"{each.length:,}", f"{each.prompts:,}", _extent(each)] for each in result.ruled_out]
        yield Table("Lengths ruled out", ["tokens", "prompts refuted", "ruled out"], rows)
    if result.frontier[1:]:
        rows = [[mass(each.rho), length_span(each.lower, each.upper)] for each in result.frontier]
        yield Table(
            "The bounds by rho. A higher rho admits odder prompts", ["up to rho", "shortest prompt"], rows
        )


def _extent(level: RuledOut) -> str:
    if level.complete:
        return "every plausible prompt"
    return f"those that need rho below {mass(level.below_rho)}" if level.below_rho else "no part in full"
