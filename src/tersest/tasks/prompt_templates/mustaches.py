"""Mustache, as LangChain and Prompty have it, and Handlebars, as Dotprompt has it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import chevron
from dotpromptz_handlebars import Handlebars, HelperOptions

from tersest.shown import cell_text
from tersest.tasks.prompt_templates.cells import Cell
from tersest.tasks.prompt_templates.faults import TemplateFault, cause

TAG = re.compile(r"\{\{!--.*?--~?\}\}|\{\{\{[^{}]*\}\}\}|\{\{[^{}]*\}\}", re.DOTALL)
_INSIDE = re.compile(r"\{+~?\s*([#^/&>!=]?)\s*(.*?)\s*~?\}+", re.DOTALL)
_PATH = re.compile(
    r"""\"[^"]*"|'[^']*'|\w+=|\bas \|.*|@(?!root\.)\w+|((?:\.\./|@root\.)*)([^\W\d][\w-]*)[\w.-]*"""
)
_CONDITIONS = ("if", "unless", "ifEquals", "unlessEquals")
_WORDS = (*_CONDITIONS, "each", "with", "else", "this", "json", "lookup", "true", "false", "null")
_UNSUPPORTED = ("media", "log", "section")


class Use(NamedTuple):
    name: str
    line: int
    needed: bool
    """It is printed for every row, so a column must fill it."""


def uses(text: str, handlebars: bool) -> Iterator[Use]:
    """The names that may be a column's. Within a Handlebars loop, a bare one is the item's own."""
    blocks: list[str] = []
    line, place = 1, 0
    for tag in TAG.finditer(text):
        line, place = line + text.count("\n", place, tag.start()), tag.start()
        mark, inside = _INSIDE.fullmatch(tag[0]).groups()  # type: ignore[union-attr]
        first, _, arguments = inside.partition(" ")
        if mark in (">", "=") or (handlebars and arguments and first in _UNSUPPORTED):
            raise TemplateFault(line, f"{tag[0]:.60} is not supported. Write its text in its place.")
        if mark == "/":
            del blocks[-1:]
        elif mark != "!":
            nested = handlebars and any(block not in _CONDITIONS for block in blocks)
            for outward, name in _PATH.findall(inside):
                if name and not (handlebars and name in _WORDS) and (outward or not nested):
                    yield Use(name, line, not blocks and mark not in ("#", "^"))
        if mark in ("#", "^") and first:
            blocks.append(first)


def render(text: str, values: Mapping[str, Any], longest: int, handlebars: bool) -> str:
    try:
        if handlebars:
            filled: str = _HANDLEBARS.compile(text)({name: _plain(value) for name, value in values.items()})
        else:
            filled = chevron.render(text, _sealed(values), partials_path=None)
    except Exception as error:  # each library has errors of its own
        raise TemplateFault(1, cause(error)) from None
    if len(filled) > longest:
        raise TemplateFault(1, f"the result is past the limit of {longest:,} characters.")
    return filled


def _plain(value: Any) -> Any:
    """Handlebars would print 007 as 7, so such a cell stays text. That is true, so a false one cannot."""
    if not isinstance(value, Cell):
        return value
    changes = isinstance(value.value, int | float) and cell_text(value.value) != value.text.lower()
    return value.text if changes and value.value else value.value


class _Sealed:
    """chevron reads the attributes of any value that it cannot index, and calls those that are functions."""

    def __init__(self, value: Any) -> None:
        self._value = value.value if isinstance(value, Cell) else value
        self._text = cell_text(value)

    def __getitem__(self, key: str) -> Any:
        if isinstance(self._value, Mapping):
            return _sealed(self._value[key])
        raise KeyError(key)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __str__(self) -> str:
        return self._text

    _CHEVRON_return_scope_when_falsy = True


class _SealedList(list[Any]):
    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(int(index))


def _sealed(value: Any) -> Any:
    items = value.value if isinstance(value, Cell) else value
    return _SealedList(map(_sealed, items)) if isinstance(items, list) else _Sealed(value)


def _json(arguments: list[Any], options: HelperOptions) -> str:
    indent = options.hash.get("indent")
    return json.dumps(
        arguments[0], ensure_ascii=False, indent=indent, separators=None if indent else (",", ":")
    )


def _if_equal(arguments: list[Any], options: HelperOptions) -> str:
    return options.fn() if arguments[0] == arguments[1] else options.inverse()


def _unless_equal(arguments: list[Any], options: HelperOptions) -> str:
    return options.inverse() if arguments[0] == arguments[1] else options.fn()


_HANDLEBARS = Handlebars(escape_html=False)
_HANDLEBARS.register_helper("json", _json)
_HANDLEBARS.register_helper("ifEquals", _if_equal)
_HANDLEBARS.register_helper("unlessEquals", _unless_equal)
