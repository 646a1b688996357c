"""Nunjucks' filters and tests, each for the kinds of value that its annotations name."""

import json
import math
import re
from collections.abc import Callable
from functools import cache
from inspect import Signature, signature
from typing import Any
from urllib.parse import quote

from tersest.integrations.promptfoo.nunjucks.values import (
    SPACES,
    UNDEFINED,
    Unlike,
    is_missing,
    is_number,
    kind,
    member,
    narrow,
    printed,
    stringified,
    truthy,
)

ONLY_LAST = ("escape", "e", "safe")
"""These give an object that merely prints as a text."""
_MISSING_AS_EMPTY = ("upper", "lower", "capitalize", "title", "truncate", "indent", "length")
_ESCAPES = str.maketrans({"&": "&amp;", '"': "&quot;", "'": "&#39;", "<": "&lt;", ">": "&gt;", "\\": "&#92;"})


def _upper(text: str) -> str:
    return text.upper()


def _lower(text: str) -> str:
    return text.lower()


def _trim(text: str) -> str:
    return text.strip(SPACES)


def _capitalize(text: str) -> str:
    text = text.lower()
    return text[:1].upper() + text[1:] if text[:1] <= "\uffff" else text


def _title(text: str) -> str:
    return " ".join(map(_capitalize, text.split(" ")))


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    if not old or most < -1:
        raise Unlike("replace with an empty text or a count below 0")
    return text.replace(old, new, most)


def _truncate(text: str, length: int = 0, within_a_word: bool = False, end: str = "...") -> str:
    length = length or 255
    if member(text, "length") <= length:
        return text
    if length < 0:
        raise Unlike("truncate to a length below 0")
    space = -1 if within_a_word else narrow(text[: length + 1]).rfind(" ")
    return narrow(text[: length if space < 0 else space]) + end


def _indent(text: str, width: int = 0, first_too: bool = False) -> str:
    margin = " " * (width or 4)
    return (margin if text and first_too else "") + text.replace("\n", f"\n{margin}")


def _urlencode(text: str) -> str:
    return quote(text, safe="!'()*")


def _escape(value: object) -> str:
    return printed(value).translate(_ESCAPES)


def _safe(value: object) -> str:
    return printed(value)


def _string(value: str | int | float) -> str:
    return printed(value)


def _default(value: object, other: object, if_false: bool = False) -> Any:
    return other if value is UNDEFINED or (if_false and not truthy(value)) else value


def _dump(value: object, indent: int = 0) -> Any:
    return value if value is UNDEFINED else stringified(value, max(0, min(indent, 10)))


def _load(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise Unlike(f"load of {constant}")

    return json.loads(text, parse_constant=refuse)


def _length(value: str | list | dict) -> Any:  # type: ignore[type-arg]
    return len(value) if isinstance(value, dict) else member(value, "length")


def _first(items: str | list) -> Any:  # type: ignore[type-arg]
    return member(items, 0)


def _last(items: str | list) -> Any:  # type: ignore[type-arg]
    return member(items, len(items) - 1)


def _reverse(items: str | list) -> Any:  # type: ignore[type-arg]
    return (narrow(items) if isinstance(items, str) else items)[::-1]


def _join(items: list, between: str = "", field: str = "") -> str:  # type: ignore[type-arg]
    if field and not all(isinstance(item, dict) for item in items):
        raise Unlike("join of a field that is not an object's")
    return between.join(printed(member(item, field) if field else item) for item in items)


def _sort(items: list) -> Any:  # type: ignore[type-arg]
    if all(isinstance(item, str) for item in items):
        return sorted(items, key=lambda text: narrow(text).lower())
    if all(map(is_number, items)):
        return sorted(items)
    raise Unlike("sort of what is not all texts or all numbers")


def _abs(number: int | float) -> float:
    return abs(number)


def _round(number: int | float, digits: int = 0) -> float:
    """A half goes up."""
    if not 0 <= digits <= 10:
        raise Unlike(f"round to {digits} digits")
    whole = math.floor(scaled := float(number) * 10**digits)
    return float((whole + 1 if scaled - whole >= 0.5 else whole) / 10**digits)


def _int(value: str | int | float) -> float:
    return math.trunc(_float(value))


def _float(value: str | int | float) -> float:
    if not re.fullmatch(r"-?[0-9]{1,9}(?:\.[0-9]{1,6})?", text := printed(value)):
        raise Unlike("int or float of what is not a plain number")
    return float(text)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__.removeprefix("_"): each
    for each in (
        *(_upper, _lower, _trim, _capitalize, _title, _replace, _truncate, _indent, _urlencode, _escape),
        *(_safe, _string, _default, _dump, _load, _length, _first, _last, _reverse, _join, _sort),
        *(_abs, _round, _int, _float),
    )
} | {"d": _default, "e": _escape}
TESTS: dict[str, Callable[[Any], bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "none": lambda value: value is None,
    "string": lambda value: isinstance(value, str),
    "number": is_number,
    "mapping": lambda value: isinstance(value, dict),
}


@cache
def _signature(name: str) -> Signature:
    return signature(FILTERS[name])


def filtered(name: str, value: Any, *arguments: Any) -> Any:
    if name in _MISSING_AS_EMPTY and (is_missing(value) or value is False):
        value = ""
    parameters = _signature(name).parameters.values()
    for given, parameter in zip((value, *arguments), parameters, strict=False):
        wanted = parameter.annotation
        as_number = isinstance(given, bool) and wanted not in (bool, object)
        if as_number or not isinstance(given, wanted):
            raise Unlike(f"the filter {name} with {kind(given)}")
    return FILTERS[name](value, *arguments)
