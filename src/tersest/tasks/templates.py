"""Filling a prompt's placeholders from a row. Anything more than a name is rendered in Jinja's sandbox."""

import re
import traceback
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import MAX_RANGE, ImmutableSandboxedEnvironment

from tersest.errors import InputError
from tersest.options.base import MAX_TEXT_CHARACTERS
from tersest.shown import cell_text

_NAME = r"[^\W\d][\w.-]*"
PLACEHOLDER = re.compile(rf"\{{\{{\s*({_NAME})\s*\}}\}}|\$?\{{({_NAME})\}}")
"""{name}, {{name}} or ${name}."""
TAG = re.compile(
    r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{%.*?%\}|\{#.*?#\}|\{\{.*?\}\}|" + PLACEHOLDER.pattern,
    re.DOTALL,
)
"""A placeholder, or any of Jinja's tags. A cut takes one whole or not at all."""
_JINJA = re.compile(r"\{\{-?\s*[^\W\d]|\{%[-+]?\s*[a-z]|\{#[^#]*#\}")
_BRACED = "braced_by_tersest"
_OPTIONAL = ("default", "d", "defined", "undefined")
_HIGHEST_POWER = 64


class TemplateFault(InputError):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"At line {line} of the prompt, {fault}")
        self.line, self.fault = line, fault


class _Unprintable(Undefined):
    """False in a condition, but a misspelt field is never passed on as empty text."""

    __str__ = Undefined._fail_with_undefined_error


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (left, right)]
        repeats = not all(isinstance(x, int | float) for x in (left, right))
        if sizes[1] > _HIGHEST_POWER if operator == "**" else repeats and sizes[0] * sizes[1] > MAX_RANGE:
            raise OverflowError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


_SANDBOX = _Sandbox(
    undefined=_Unprintable,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else value,
    extensions=["jinja2.ext.loopcontrols"],
)
_SANDBOX.filters["dump"] = lambda value: cell_text([value])[1:-1]  # Nunjucks' name for tojson


def is_jinja(text: str) -> bool:
    """Doubled braces around JSON, as Python's format strings have them, are not."""
    return bool(_JINJA.search(text))


@lru_cache(4096)
def names(text: str) -> tuple[str, ...]:
    """Each name that a column could fill, in lower case, in order."""
    simple = [_name(found) for found in _placeholders(text)]
    return tuple(dict.fromkeys([*simple, *(name.casefold() for name in _variables(text))]))


def required(text: str) -> Iterator[tuple[str, int]]:
    """The names without which a Jinja template cannot be filled, each with its first line."""
    if not is_jinja(text):
        return
    if _only_names(text):
        doubled = (found for found in _placeholders(text) if found[1])
        yield from ((_name(found), text.count("\n", 0, found.start()) + 1) for found in doubled)
        return
    tree, variables = _parsed(text), _variables(text)
    guards: list[Any] = list(tree.find_all((nodes.Filter, nodes.Test)))
    optional = {getattr(guard.node, "name", "") for guard in guards if guard.name in _OPTIONAL}
    for node in tree.find_all(nodes.Name):
        if node.name in variables and node.name not in optional:
            yield node.name.casefold(), node.lineno


def fill(text: str, values: Mapping[str, Any]) -> str:
    """`values` are by name in lower case. A name in single braces that has none stays as it is."""

    def value(found: re.Match[str]) -> str:
        return cell_text(values[_name(found)]) if _name(found) in values else found[0]

    flat = all(_name(found) in values for found in _placeholders(text) if found[1])
    if not is_jinja(text) or (flat and _only_names(text, dotted=True)):
        return PLACEHOLDER.sub(value, text)
    given = {name: values[name.casefold()] for name in _variables(text) if name.casefold() in values}
    braced = [value(found) for found in _placeholders(text) if found[2]]
    pieces, size = [], 0
    try:
        for piece in _compiled(text).generate(given | {_BRACED: braced}):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_TEXT_CHARACTERS:
                raise OverflowError(f"the result is past the limit of {MAX_TEXT_CHARACTERS:,} characters")
    except TemplateFault:
        raise
    except Exception as error:  # a template's expressions can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno or 1 for f in reversed(frames) if f.filename == "<template>"), 1)
        raise TemplateFault(line, f"the template fails: {error}.") from None
    return "".join(pieces)


def renamed(text: str, old: set[str], new: str) -> str:
    """With `new` for each plain placeholder of those names."""

    def each(tag: re.Match[str]) -> str:
        found = PLACEHOLDER.fullmatch(tag[0])
        return new if found and _name(found) in old else tag[0]

    return (TAG if is_jinja(text) else PLACEHOLDER).sub(each, text)


def _name(found: re.Match[str]) -> str:
    return (found[1] or found[2]).casefold()


def _placeholders(text: str) -> list[re.Match[str]]:
    if not is_jinja(text):
        return list(PLACEHOLDER.finditer(text))
    return [found for tag in TAG.finditer(text) if (found := PLACEHOLDER.fullmatch(text, *tag.span()))]


def _only_names(text: str, dotted: bool = False) -> bool:
    """Whether its tags are all plain placeholders, whose names may then be any column's."""
    plain = dotted or not any("." in (found[1] or "") for found in _placeholders(text))
    return plain and not is_jinja(PLACEHOLDER.sub("", text))


@lru_cache(4096)
def _variables(text: str) -> tuple[str, ...]:
    if not is_jinja(text) or _only_names(text):
        return ()
    _compiled(text)
    undeclared = meta.find_undeclared_variables(tree := _parsed(text))
    return tuple(dict.fromkeys(node.name for node in tree.find_all(nodes.Name) if node.name in undeclared))


def _parsed(text: str) -> nodes.Template:
    try:
        return _SANDBOX.parse(text)
    except TemplateSyntaxError as error:
        raise _unparsed(error) from None
    except RecursionError:
        raise TemplateFault(1, "the template is nested too deeply.") from None


@lru_cache(256)
def _compiled(text: str) -> Template:
    _parsed(text)
    for index, found in reversed(list(enumerate(found for found in _placeholders(text) if found[2]))):
        text = f"{text[: found.start()]}{{{{ {_BRACED}[{index}] }}}}{text[found.end() :]}"
    try:
        return _SANDBOX.from_string(text)
    except TemplateSyntaxError as error:  # such as an unknown filter
        raise _unparsed(error) from None
    except (RecursionError, SyntaxError):
        raise TemplateFault(1, "the template is nested too deeply.") from None


def _unparsed(error: TemplateSyntaxError) -> TemplateFault:
    return TemplateFault(error.lineno, f"the template does not parse: {(error.message or '').rstrip('.')}.")
