"""Jinja's sandbox, which reaches no file and none of Python's internals. It limits no time or memory."""

import json
import operator
import re
import traceback
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tersest.shown import cell_text
from tersest.tasks.prompt_templates.cells import Cell
from tersest.tasks.prompt_templates.faults import OutOfTime, TemplateFault, cause

_SIMPLE_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.Getattr, nodes.Getitem),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Not, nodes.And, nodes.Or),
)
_SIMPLE_FILTERS = ("trim", "upper", "lower", "length", "default", "d", "defined", "undefined", "none")
_MOST_SIMPLE_NODES = 100


class _Unprintable(Undefined):
    """False in a condition, but a misspelt field is never passed on as empty text."""

    __str__ = Undefined._fail_with_undefined_error


class _Absent(ChainableUndefined):
    """A null, or a column that this row lacks. It is false, prints as nothing, and takes a default."""

    def __lt__(self, other: Any) -> bool:  # type: ignore[override]
        return False

    __le__ = __gt__ = __ge__ = __lt__  # type: ignore[assignment]


class _Written:
    """A `Cell` as a template sees it: its value, or beside a string its text. It prints as its text."""

    cell: Cell

    def __str__(self) -> str:
        return self.cell.text

    def __hash__(self) -> int:
        return hash(self.cell.value)


def _by_other_side(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Written, other: Any) -> Any:
        own, other = self.cell.text if isinstance(other, str) else self.cell.value, _bare(other)
        if operation in (operator.lt, operator.le, operator.gt, operator.ge) and None in (own, other):
            return False
        return operation(other, own) if reflected else operation(own, other)

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "add"):
    setattr(_Written, f"__{_name}__", _by_other_side(getattr(operator, _name)))
setattr(_Written, "__radd__", _by_other_side(operator.add, reflected=True))  # noqa: B010


class _Scalar(_Written):
    """A code such as 007 looks like a number, so all that can be done with text can be done with it too."""

    def __bool__(self) -> bool:
        return bool(self.cell.value)

    def __len__(self) -> int:
        return len(self.cell.text)

    def __getitem__(self, place: Any) -> str:
        return self.cell.text[place]

    def __contains__(self, part: Any) -> bool:
        return str(part) in self.cell.text


_BASES: dict[type, tuple[type, type]] = {
    bool: (_Scalar, int),
    int: (_Scalar, int),
    float: (_Scalar, float),
    list: (_Written, list),
    dict: (_Written, dict),
    type(None): (_Written, _Absent),
}
_WRITTEN = {kind: type(kind.__name__, bases, {}) for kind, bases in _BASES.items()}


def _seen(value: Any) -> Any:
    if not isinstance(value, Cell):
        return _Absent() if value is None else value
    if type(value.value) not in _WRITTEN:
        return value.text
    written = _WRITTEN[type(value.value)](*([] if value.value is None else [value.value]))
    written.cell = value
    return written


def _bare(value: Any) -> Any:
    return value.cell.value if isinstance(value, _Written) else value


def _for_json(value: Any) -> Any:
    """JSON has no number with a zero before it, so such a cell is a string there."""
    if isinstance(value, _Scalar) and re.match(r"0\d|\+", value.cell.text):
        return value.cell.text
    return _bare(value)


def _printed(value: Any) -> Any:
    if isinstance(value, _Written):
        return value.cell.text
    return cell_text(value) if value is None or isinstance(value, bool | list | dict) else value


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, value: Any, name: str) -> Any:
        """A field comes before a method of its name, as in order.items."""
        if isinstance(value, dict) and name in value:
            return _Absent() if value[name] is None else value[name]
        if isinstance(value, _Written) and not isinstance(value, _Scalar) and value.cell.value is not None:
            return self.getattr(value.cell.value, name)
        if isinstance(value, _Written) and hasattr(str, name):
            value = value.cell.text
        return super().getattr(value, name)

    def getitem(self, value: Any, key: Any) -> Any:
        if isinstance(key, _Scalar) and isinstance(value, dict) and key.cell.text in value:
            key = key.cell.text
        return super().getitem(value, key)


_SANDBOX = _Sandbox(
    undefined=_Unprintable,
    keep_trailing_newline=True,
    finalize=_printed,
    extensions=["jinja2.ext.loopcontrols"],
)
_SANDBOX.filters |= {  # Nunjucks' names for writing and reading JSON
    "dump": lambda value: cell_text([_for_json(value)])[1:-1],
    "load": lambda text: json.loads(str(text)),
}
_SANDBOX.policies["json.dumps_function"] = lambda value, **options: json.dumps(_for_json(value), **options)
_SANDBOX.tests |= {
    "none": lambda value: value is None or isinstance(value, _Absent),
    **{
        name: lambda value, test=_SANDBOX.tests[name]: test(_bare(value))
        for name in ("true", "false", "boolean", "integer", "iterable", "sequence")
    },
}


@lru_cache(256)
def parsed(text: str) -> nodes.Template:
    """Parsing works out no expression, so it is safe in any process. The tree must not be changed."""
    try:
        return _SANDBOX.parse(text)
    except TemplateSyntaxError as error:
        raise _unparsed(error) from None
    except (RecursionError, ValueError):
        raise TemplateFault(1, "the template is nested too deeply, or has too long a number.") from None


@lru_cache(4096)
def is_simple(text: str) -> bool:
    """Whether it is only a few conditions and look-ups, which need no limits, whatever the row."""
    unread = list(parsed(text).iter_child_nodes())
    for _ in range(_MOST_SIMPLE_NODES):
        if not unread:
            return True
        node = unread.pop()
        harmless = isinstance(node, nodes.Filter | nodes.Test) and node.name in _SIMPLE_FILTERS
        if isinstance(node, nodes.List):  # printing lists within lists would double their backslashes
            harmless = all(isinstance(item, nodes.Const) for item in node.items)
        if not (harmless or isinstance(node, _SIMPLE_NODES)):
            return False
        unread += node.iter_child_nodes()
    return False


def variables(text: str) -> tuple[str, ...]:
    """The names that it takes from outside, in order. This compiles it, which works out its constants."""
    _compiled(text)
    undeclared = meta.find_undeclared_variables(_SANDBOX.parse(text))
    used = (node.name for node in parsed(text).find_all(nodes.Name))
    return tuple(dict.fromkeys(name for name in used if name in undeclared))


def render(text: str, values: Mapping[str, Any], longest: int) -> str:
    template, pieces, size = _compiled(text), [], 0
    try:
        for piece in template.generate({name: _seen(value) for name, value in values.items()}):
            pieces.append(piece)
            if (size := size + len(piece)) > longest:
                raise OverflowError(f"the result is past the limit of {longest:,} characters")
    except (Exception, OutOfTime) as error:  # a template's expressions can raise anything
        raise TemplateFault(_line(template, error), cause(error)) from None
    return "".join(pieces)


def _line(template: Template, error: BaseException) -> int:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    line = (frames[-1].lineno or 1) if frames else 1
    # Jinja gives an `Exception` the template's lines. Any other has those of the compiled code.
    return line if isinstance(error, Exception) else template.get_corresponding_lineno(line)


@lru_cache(256)
def _compiled(text: str) -> Template:
    parsed(text)
    try:
        return _SANDBOX.from_string(text)
    except TemplateSyntaxError as error:  # such as an unknown filter
        raise _unparsed(error) from None
    except (RecursionError, SyntaxError):
        raise TemplateFault(1, "the template is nested too deeply.") from None


def _unparsed(error: TemplateSyntaxError) -> TemplateFault:
    return TemplateFault(error.lineno, f"the template does not parse: {(error.message or '').rstrip('.')}.")
