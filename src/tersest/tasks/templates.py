"""Filling a prompt's placeholders from a row. Anything more than a name is rendered in Jinja's sandbox."""

import re
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes, pass_context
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
_JINJA = re.compile(
    r"""\{\{-?\s*(?:[^\W\d]|(?:"[^"\n]*"|'[^'\n]*'|\d+)\s*(?:\}\}|[|~+*-]|if\b))|\{%[-+]?\s*[a-z]|\{#[^#]*#\}"""
)
_BRACED = "braced_by_tersest"
_OPTIONAL = ("default", "d", "defined", "undefined")
_STEPS = "steps_by_tersest"
_MOST_BITS = 4096
MAX_STEPS = 100_000
"""The passes of loops and the calls in one rendering."""


class TemplateFault(InputError):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"At line {line} of the prompt, {fault}")
        self.line, self.fault = line, fault


class _Unprintable(Undefined):
    """False in a condition, but a misspelt field is never passed on as empty text."""

    __str__ = Undefined._fail_with_undefined_error


class _Absent(ChainableUndefined):
    """A null, or a column that this row lacks. It is false, prints as nothing, and takes a default."""


class _Cell(str):
    """Text as it is written, but true and false are those to a condition, since a CSV has only text."""

    def __bool__(self) -> bool:
        return self.strip().casefold() not in ("", "false")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool):
            return self.strip().casefold() == cell_text(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _step(context: Any) -> None:
    """A rendering that is given no allowance has no limit."""
    if _STEPS in context and next(context[_STEPS], None) is None:
        raise OverflowError(f"it takes more than the limit of {MAX_STEPS:,} steps")


@pass_context
def _counted(context: Any, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step(context)
        yield item


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            large = bits > _MOST_BITS
        else:
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            large = (
                isinstance(count, int) and isinstance(repeated, Sized) and count * len(repeated) > MAX_RANGE
            )
        if large:
            raise OverflowError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        _step(context)
        return super().call(context, function, *arguments, **named)

    def getattr(self, value: Any, name: str) -> Any:
        """A field comes before a method of its name, as in order.items."""
        if isinstance(value, dict) and name in value:
            return _Absent() if value[name] is None else value[name]
        return super().getattr(value, name)


def _printed(value: Any) -> Any:
    return cell_text(value) if value is None or isinstance(value, bool | list | dict) else value


_SANDBOX = Sandbox(
    undefined=_Unprintable,
    keep_trailing_newline=True,
    finalize=_printed,
    extensions=["jinja2.ext.loopcontrols"],
)
_SANDBOX.filters["dump"] = lambda value: cell_text([value])[1:-1]  # Nunjucks' name for tojson
_SANDBOX.filters[_STEPS] = _counted
_SANDBOX.tests["none"] = lambda value: value is None or isinstance(value, _Absent)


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


def tested(text: str) -> Iterator[str]:
    """The names that a condition takes as true or false, in lower case."""
    if not _variables(text):
        return
    conditions: list[Any] = list(_parsed(text).find_all((nodes.If, nodes.CondExpr)))
    tests = [condition.test for condition in conditions]
    while tests:
        if isinstance(test := tests.pop(), nodes.Not | nodes.And | nodes.Or):
            tests += test.iter_child_nodes()
        elif isinstance(test, nodes.Name):
            yield test.name.casefold()


def fill(text: str, values: Mapping[str, Any], printed: Mapping[str, str] | None = None) -> str:
    """`values` are by name in lower case. A name in single braces that has none stays as it is.

    `printed` is what a plain placeholder gives, for a value whose JSON will not do.
    """
    texts = {**values, **(printed or {})}

    def value(found: re.Match[str]) -> str:
        return cell_text(texts[_name(found)]) if _name(found) in texts else found[0]

    for name in printed or ():
        text = renamed(text, {name}, f"{{{name}}}")
    flat = all(_name(found) in values for found in _placeholders(text) if found[1])
    if not is_jinja(text) or (flat and _only_names(text, dotted=True)):
        return PLACEHOLDER.sub(value, text)
    given = {name: _seen(values[name.casefold()]) for name in _variables(text) if name.casefold() in values}
    braced = [value(found) for found in _placeholders(text) if found[2]]
    pieces, size = [], 0
    try:
        for piece in _compiled(text).generate(given | {_BRACED: braced, _STEPS: iter(range(MAX_STEPS))}):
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


def _seen(value: Any) -> Any:
    return _Absent() if value is None else _Cell(value) if isinstance(value, str) else value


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
    tree = _parsed(text)
    try:
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, _STEPS, [], [], None, None, lineno=loop.lineno)
        return _SANDBOX.from_string(tree.set_environment(_SANDBOX))  # type: ignore[arg-type]
    except TemplateSyntaxError as error:  # such as an unknown filter
        raise _unparsed(error) from None
    except (RecursionError, SyntaxError):
        raise TemplateFault(1, "the template is nested too deeply.") from None


def _unparsed(error: TemplateSyntaxError) -> TemplateFault:
    return TemplateFault(error.lineno, f"the template does not parse: {(error.message or '').rstrip('.')}.")
