"""One row: which of its values are texts, and the rest made safe for JSON."""

import datetime
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from tersest.tables.limits import MAX_NESTING

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    """`texts` is by role, and is empty when `fault` says why the row cannot be used."""

    place: str
    texts: dict[str, str]
    others: dict[str, Any]
    fault: str | None = None
    cells: dict[Any, Any] = field(default_factory=dict)
    """For raw columns, every cell as the source has it, in place of `texts` and `others`."""
    untyped: bool = field(default=False, compare=False)
    """It is a CSV's or a sheet's, where a text may stand for a number, a flag or a list."""


class SpelledNumber(float):
    """A number that remembers how the file wrote it, so that 1.50 is not read as the text 1.5."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


class Unusable(Exception):
    """Why a row cannot be used, as a clause."""


def bad_row(place: str, fault: str) -> Row:
    return Row(place, {}, {}, fault)


def make_row(
    place: str, wanted: Mapping[str, Any], rest: Mapping[Any, Any], raw: bool = False, untyped: bool = False
) -> Row:
    if raw:
        return Row(place, {}, {}, cells={**wanted, **rest}, untyped=untyped)
    others = {}
    try:
        others = json_safe(rest)
        texts = {role: as_text(role, value) for role, value in wanted.items()}
        return Row(place, texts, others, untyped=untyped)
    except Unusable as fault:
        return Row(place, {}, others, str(fault), untyped=untyped)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def printable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_text(role: str, value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if is_blank(value):
        raise Unusable(f"the {role} is missing or empty")
    if isinstance(value, str):
        if "\0" in value or printable(value) != value:
            raise Unusable(f"the {role} holds binary data or broken Unicode")
        return value
    if isinstance(value, Integral | Decimal) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Unusable(f"the {role} is {value}, not text")
        # Spreadsheets show 15 digits.
        return value.spelling if isinstance(value, SpelledNumber) else f"{value:.15g}"
    raise Unusable(f"the {role} is a value of type {type(value).__name__}, not text")


def json_safe(value: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise Unusable(f"it is nested deeper than the limit of {MAX_NESTING} levels")
    match value:
        case str():
            return printable(value)
        case None | bool() | int():
            return value
        case Mapping():
            return {printable(str(key)): json_safe(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [json_safe(item, depth + 1) for item in value]
        case Integral():
            return int(value)
        case Real():
            return float(value) if math.isfinite(value) else None
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value.hex()
    return printable(str(value))
