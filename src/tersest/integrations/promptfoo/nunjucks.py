"""promptfoo's templates: Jinja's sandbox, with values that print and test as JavaScript's do."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, Undefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tersest.errors import InputError
from tersest.options.base import MAX_TEXT_CHARACTERS

ENVIRONMENT = re.compile(r"\{[{%][^{}]*?(?<![\w.])env[.\[]")
"""A tag that reads an environment variable, which may be a key."""
_OPEN_TAG = re.compile(r"\{%[^%]*$|\{\{[^}]*$|\{#[^#]*$", re.MULTILINE)
_CALLS = "calls left"
_MOST_CALLS = 100_000
_RAW = re.compile(r"\{%\s*endraw\s*%\}")


class _Array(list[Any]):
    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return ",".join(map(printed, self))


class _Object(dict[str, Any]):
    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return "[object Object]"


def _as_javascript(value: Any) -> Any:
    if isinstance(value, list):
        return _Array(map(_as_javascript, value))
    if isinstance(value, dict):
        return _Object({key: _as_javascript(item) for key, item in value.items()})
    return int(value) if isinstance(value, float) and value.is_integer() else value


def printed(value: Any) -> str:
    """As {{ value }} gives it."""
    if value is None or isinstance(value, Undefined):
        return ""
    return json.dumps(value) if isinstance(value, bool) else str(_as_javascript(value))


def stringified(value: Any) -> str:
    """As JSON.stringify gives it."""
    return json.dumps(_as_javascript(value), ensure_ascii=False, separators=(",", ":"), default=str)


class _Nunjucks(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """JavaScript has only floats, and repeats no text."""
        return super().call_binop(context, operator, float(left), float(right))

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if not next(context[_CALLS], 0):
            raise OverflowError(f"its loops and calls are past the limit of {_MOST_CALLS:,}")
        return super().call(context, function, *arguments, **named)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict):
            return obj.get(attribute, self.undefined())
        if attribute == "length" and isinstance(obj, str | list):
            return len(obj)
        return super().getattr(obj, attribute)


_NUNJUCKS = _Nunjucks(undefined=ChainableUndefined, keep_trailing_newline=True, finalize=printed)
_NUNJUCKS.filters |= {"dump": stringified, "load": lambda text: _as_javascript(json.loads(text))}


def rendered(template: str, variables: Mapping[str, Any]) -> str:
    if "{" not in template:
        return template
    pieces, size = [], 0
    context = _as_javascript(dict(variables)) | {_CALLS: iter(range(_MOST_CALLS, 0, -1))}
    try:
        for piece in _compiled(template).generate(context):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_TEXT_CHARACTERS:
                raise OverflowError(f"the result is past the limit of {MAX_TEXT_CHARACTERS:,} characters")
    except Exception as error:  # a template's expressions can raise anything
        line = f" at its line {error.lineno}" if hasattr(error, "lineno") else ""
        raise InputError(f"a template fails{line}: {str(error).rstrip('.'):.200}") from None
    return "".join(pieces)


def rendered_if_whole(template: str, variables: Mapping[str, Any]) -> str:
    """promptfoo leaves a text as it is if a tag is still open at the end of a line."""
    return (
        template
        if _OPEN_TAG.search(template) and not _RAW.search(template)
        else rendered(template, variables)
    )


@lru_cache(256)
def _compiled(template: str) -> Template:
    tree = _NUNJUCKS.parse(template)
    for loop in list(tree.find_all(nodes.For)):  # each pass makes a call, so that it is counted
        idle = _NUNJUCKS.parse("{{ dict() }}").find(nodes.Call)
        loop.test = nodes.Or(idle, loop.test or nodes.Const(True), lineno=loop.lineno)
    return _NUNJUCKS.from_string(tree)
