"""A prompt's placeholders, and filling them from a row.

A `dialect` is that of the prompt's whole file. Where none is given, it is guessed from the text.
"""

import json
import pickle
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from tersest.options.base import MAX_TEXT_CHARACTERS
from tersest.shown import cell_text
from tersest.tasks.prompt_templates import format_strings, jinja, mustaches
from tersest.tasks.prompt_templates.cells import Cell
from tersest.tasks.prompt_templates.dialects import Dialect as Dialect
from tersest.tasks.prompt_templates.dialects import Syntax, guessed
from tersest.tasks.prompt_templates.dialects import is_jinja as is_jinja
from tersest.tasks.prompt_templates.faults import TemplateFault as TemplateFault
from tersest.tasks.prompt_templates.limits import limited

_NAME = r"[^\W\d][\w.-]*"
PLACEHOLDER = re.compile(rf"\{{\{{\s*({_NAME})\s*\}}\}}|\$?\{{({_NAME})\}}")
"""{name}, {{name}} or ${name}."""
TAG = re.compile(
    r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{%.*?%\}|\{#.*?#\}|\{\{.*?\}\}|" + PLACEHOLDER.pattern,
    re.DOTALL,
)
"""A placeholder, or any of Jinja's tags."""
_MUSTACHES = ("mustache", "handlebars")
_BRACED = "braced_by_tersest"
_OPTIONAL = ("default", "d", "defined", "undefined")
_COMPILING_SECONDS_PER_BRACE = 0.002
_OPENING = re.compile(r"\{[{%#]|\{[^\W\d][\w.-]*+\}")
_TAG_ENDS = (("{{", "}}"), ("{%", "%}"), ("{#", "#}"), ("raw %}", "endraw"))
_MOST_TAGS, _MOST_UNCLOSED = 10_000, 50
_LONGEST_REMEMBERED = 20_000


def tags(text: str, dialect: Dialect | None = None) -> list[re.Match[str]]:
    """All that the template's language reads. A cut takes each whole or not at all."""
    syntax = (dialect or guessed(text)).syntax
    if syntax == "format":
        return list(format_strings.fields(text))
    if syntax in _MUSTACHES:
        return list(mustaches.TAG.finditer(text))
    if len(_OPENING.findall(text)) > _MOST_TAGS:
        raise TemplateFault(1, f"the template has more than the limit of {_MOST_TAGS:,} tags.")
    unclosed = (text.count(opening, text.rfind(closing) + 1) for opening, closing in _TAG_ENDS)
    if is_jinja(text) and max(unclosed) > _MOST_UNCLOSED:  # the search for each one's end would take long
        raise TemplateFault(1, "the template does not parse: it has many tags that are never closed.")
    found = (TAG if is_jinja(text) else PLACEHOLDER).finditer(text)
    return [tag for tag in found if syntax == "mixed" or not tag[2]]


@lru_cache(4096)
def names(text: str, dialect: Dialect | None = None) -> tuple[str, ...]:
    """Each name that a column could fill, in lower case, in order."""
    spelled = _spelled_names(text, (dialect or guessed(text)).syntax)
    return tuple(dict.fromkeys(name.casefold() for name in spelled))


def required(text: str, dialect: Dialect | None = None) -> Iterator[tuple[str, int]]:
    """The names without which the template cannot be filled, each with its first line."""
    dialect = dialect or guessed(text)
    defaults = _defaults(dialect)
    for name, line in _needed(text, dialect.syntax):
        if name.casefold() not in defaults:
            yield name.casefold(), line


def fill(
    text: str,
    values: Mapping[str, Any],
    printed: Mapping[str, str] | None = None,
    dialect: Dialect | None = None,
) -> str:
    """`values` are by name in lower case. A name in single braces that has none stays as it is.

    `printed` is the text to print for a value whose JSON will not do.
    """
    dialect = dialect or guessed(text)
    values = {**_defaults(dialect), **values}
    for name, shown in (printed or {}).items():
        value = values.get(name, shown)
        values[name] = Cell(shown, value.value if isinstance(value, Cell) else value)
    if dialect.syntax == "jinja":
        text = text.removesuffix("\n")  # as Jinja does, unless it is told otherwise
    if dialect.syntax in ("mixed", "jinja"):
        filled = _filled_jinja(text, values, dialect.syntax)
    else:
        filled = _rendered(text, dialect.syntax, _as_spelled(_spelled_names(text, dialect.syntax), values))
    return filled.strip() if dialect.trims else filled


def renamed(text: str, old: set[str], new: str, dialect: Dialect | None = None) -> str:
    """With `new` for each plain placeholder of those names."""
    for tag in reversed(tags(text, dialect)):
        if (found := PLACEHOLDER.fullmatch(tag[0])) and _name(found) in old:
            text = text[: tag.start()] + new + text[tag.end() :]
    return text


def literal(text: str, dialect: Dialect) -> str:
    """A template that gives the text as it is, braces and all."""
    if dialect.syntax == "format":
        return text.replace("{", "{{").replace("}", "}}")
    if dialect.syntax == "handlebars":
        return text.replace("{{", "\\{{")
    if dialect.syntax == "mustache":
        return text.replace("{{", "{ {")  # it has no escape
    if TAG.search(text) or is_jinja(text) or guessed(text) != Dialect():
        return "{% raw %}" + text + "{% endraw %}"
    return text


def advice(dialect: Dialect) -> str:
    """For a user whose braces were taken for a placeholder."""
    if dialect.syntax in _MUSTACHES:
        return ""
    how = "double them" if dialect.syntax == "format" else "put them between {% raw %} and {% endraw %}"
    return f"To keep braces as they are written, {how}."


@lru_cache(256)
def _defaults(dialect: Dialect) -> dict[str, Any]:
    return {name.casefold(): value for name, value in json.loads(dialect.defaults).items()}


def _as_spelled(spelled: tuple[str, ...], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name.casefold()] for name in spelled if name.casefold() in values}


@lru_cache(4096)
def _spelled_names(text: str, syntax: Syntax) -> tuple[str, ...]:
    if syntax == "format":
        format_strings.require_sound(text)
        return tuple(map(format_strings.name, format_strings.fields(text)))
    if syntax in _MUSTACHES:
        return tuple(use.name for use in mustaches.uses(text, syntax == "handlebars"))
    return (*(found[1] or found[2] for found in _placeholders(text, syntax)), *_variables(text, syntax))


def _needed(text: str, syntax: Syntax) -> Iterator[tuple[str, int]]:
    def line(found: re.Match[str]) -> int:
        return text.count("\n", 0, found.start()) + 1

    if syntax == "format":
        yield from ((format_strings.name(field), line(field)) for field in format_strings.fields(text))
    elif syntax in _MUSTACHES:
        yield from ((u.name, u.line) for u in mustaches.uses(text, syntax == "handlebars") if u.needed)
    elif _only_names(text, syntax):
        yield from ((found[1], line(found)) for found in _placeholders(text, syntax) if found[1])
    else:
        tree, variables = jinja.parsed(text), _variables(text, syntax)
        guards: list[Any] = list(tree.find_all((nodes.Filter, nodes.Test)))
        optional = {getattr(guard.node, "name", "") for guard in guards if guard.name in _OPTIONAL}
        for node in tree.find_all(nodes.Name):
            if node.name in variables and node.name not in optional:
                yield node.name, node.lineno


def _filled_jinja(text: str, values: Mapping[str, Any], syntax: Syntax) -> str:
    def value(found: re.Match[str]) -> str:
        if _name(found) in values and (found[1] or syntax == "mixed"):
            return cell_text(values[_name(found)])
        return found[0]

    placeholders = _placeholders(text, syntax)
    flat = all(_name(found) in values for found in placeholders if found[1])
    if flat and _only_names(text, syntax, dotted=True):
        if len(placeholders) > 1 and sum(len(value(found)) for found in placeholders) > MAX_TEXT_CHARACTERS:
            raise TemplateFault(1, f"the result is past the limit of {MAX_TEXT_CHARACTERS:,} characters.")
        return PLACEHOLDER.sub(value, text)
    braced = [value(found) for found in placeholders if found[2]]
    given = _as_spelled(_variables(text, syntax), values) | {_BRACED: braced}
    return _rendered(_pure_jinja(text, syntax), "jinja", given)


def _rendered(text: str, syntax: Syntax, values: Mapping[str, Any]) -> str:
    """In this process only if the work can grow no faster than the template and the row."""
    arguments: tuple[Any, ...] = (text, values, MAX_TEXT_CHARACTERS)
    if syntax == "format":
        render: Any = format_strings.render
        simple = not any(field["how"] for field in format_strings.fields(text))
    elif syntax in _MUSTACHES:
        render, arguments = mustaches.render, (*arguments, syntax == "handlebars")
        simple = (
            all(PLACEHOLDER.fullmatch(tag) for tag in mustaches.TAG.findall(text)) and text.count("{{") < 50
        )
    else:
        render, simple = jinja.render, jinja.is_simple(text)
    if simple:
        return str(render(*arguments))
    # As bytes, the arguments can be a key, and 1, 1.0 and true are different keys.
    call = pickle.dumps((render, *arguments))
    if len(call) <= _LONGEST_REMEMBERED and (known := _remembered(call)) is not None:
        return known
    return str(limited(render, *arguments))


@lru_cache(2048)
def _remembered(call: bytes) -> str | None:
    """None for a result too long to keep."""
    filled: str = limited(*pickle.loads(call))
    return filled if len(filled) <= _LONGEST_REMEMBERED else None


def _name(found: re.Match[str]) -> str:
    return (found[1] or found[2]).casefold()


@lru_cache(4096)
def _placeholders(text: str, syntax: Syntax) -> list[re.Match[str]]:
    found = (PLACEHOLDER.fullmatch(text, *tag.span()) for tag in tags(text, Dialect(syntax)))
    return list(filter(None, found))


@lru_cache(4096)
def _only_names(text: str, syntax: Syntax, dotted: bool = False) -> bool:
    """Whether its tags are all plain placeholders, whose names may then be any column's."""
    if not is_jinja(text):
        return True
    plain = dotted or not any("." in (found[1] or "") for found in _placeholders(text, syntax))
    return plain and not is_jinja(PLACEHOLDER.sub("", text))


@lru_cache(4096)
def _variables(text: str, syntax: Syntax) -> tuple[str, ...]:
    if _only_names(text, syntax):
        return ()
    jinja.parsed(text)  # so that a fault names what the user wrote
    pure = _pure_jinja(text, syntax)
    if jinja.is_simple(pure):
        found = jinja.variables(pure)
    else:
        found = limited(jinja.variables, pure, usual_seconds=_COMPILING_SECONDS_PER_BRACE * text.count("{"))
    return tuple(name for name in found if name != _BRACED)


@lru_cache(4096)
def _pure_jinja(text: str, syntax: Syntax) -> str:
    """Each {name} becomes a look-up in a list, since a column's name need not be one that Jinja takes."""
    single = [found for found in _placeholders(text, syntax) if found[2]]
    for index, found in reversed(list(enumerate(single))):
        text = f"{text[: found.start()]}{{{{ {_BRACED}[{index}] }}}}{text[found.end() :]}"
    return text
