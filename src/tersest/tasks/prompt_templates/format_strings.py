"""Python's format strings, as `str.format` and LangChain fill them: {name}, and {{ for one brace."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tersest.shown import cell_text
from tersest.tasks.prompt_templates.cells import Cell
from tersest.tasks.prompt_templates.faults import TemplateFault

_SPEC = r"(?:[^{}]?[<>=^])?[-+ ]?#?\d*[_,]?(?:\.\d+)?[bcdeEfFgGnosxX%]?"
_NAME = r"[^\W\d][\w .-]*|(?<![\w^`]\{)0?"
PIECE = re.compile(rf"\{{\{{|\}}\}}|\{{(?P<name>{_NAME})(?P<how>(?:![rsa])?(?::{_SPEC})?)\}}|[{{}}]")
"""A doubled brace, a field, or a brace that is neither."""


def lone_brace(text: str) -> int | None:
    """Where the first one stands. A format string has none, and {} only as its one field."""
    unnamed = ("", "0") if len(list(fields(text))) > 1 else ()
    return next((p.start() for p in PIECE.finditer(text) if len(p[0]) == 1 or p["name"] in unnamed), None)


def fields(text: str) -> Iterator[re.Match[str]]:
    return (piece for piece in PIECE.finditer(text) if piece["name"] is not None)


def name(field: re.Match[str]) -> str:
    return "query" if field["name"] in ("", "0") else field["name"]


def require_sound(text: str) -> None:
    if (place := lone_brace(text)) is not None:
        raise TemplateFault(
            text.count("\n", 0, place) + 1,
            "the format string has a brace that opens or closes no {name}. Double it to keep it.",
        )


def render(text: str, values: Mapping[str, Any], longest: int) -> str:
    """`values` are by the names as they are spelled. A field that has none stays."""
    size = 0

    def filled(piece: re.Match[str]) -> str:
        nonlocal size
        if piece["name"] is None:
            return piece[0][0]
        if name(piece) not in values:
            return piece[0]
        value = values[name(piece)]
        if piece["how"] and isinstance(value, Cell) and not piece["how"].endswith("s"):
            value = value.value
        elif not isinstance(value, int | float) or not piece["how"]:
            value = cell_text(value)
        try:
            written = f"{{{piece['how']}}}".format(value)
        except (TypeError, ValueError):
            line = text.count("\n", 0, piece.start()) + 1
            raise TemplateFault(line, f"{piece[0]} needs another kind of value, such as a number.") from None
        if (size := size + len(written)) > longest:
            raise TemplateFault(1, f"the result is past the limit of {longest:,} characters.")
        return written

    return PIECE.sub(filled, text)
