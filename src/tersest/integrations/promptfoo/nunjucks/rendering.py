"""Walks a template's tree, as the code that Nunjucks would make of it runs."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from tersest.integrations.promptfoo.nunjucks.filters import TESTS, filtered, require_size
from tersest.integrations.promptfoo.nunjucks.syntax import parsed
from tersest.integrations.promptfoo.nunjucks.values import (
    INHERITED,
    UNDEFINED,
    Unlike,
    calculated,
    compared,
    entries,
    is_number,
    joined,
    kind,
    member,
    narrow,
    printed,
    truthy,
)
from tersest.tasks.templates import MAX_STEPS, TemplateFault

ENVIRONMENT = re.compile(r"\{[{%][^{}]*?(?<![\w.])env[.\[]")
"""A tag that reads an environment variable, which may be a key."""
_MARK = re.compile(r"\{[{%#]|#\}")
_GLOBALS = ("env", "range", "cycler", "joiner")
_CHARACTERS_A_STEP, _ITEMS_A_STEP = 200, 10


def rendered(template: str, variables: Mapping[str, Any]) -> str:
    """Raises TemplateFault for whatever is not known to come out as it does in Nunjucks."""
    if not _MARK.search(template):
        return template
    rendering = _Rendering(variables)
    try:
        return rendering.text(parsed(template).body)
    except TemplateSyntaxError as error:
        line, cause = error.lineno, (error.message or "").rstrip(".")
    except Unlike as error:
        line, cause = rendering.line, f"{error} is not supported"
    except (ArithmeticError, ValueError, TypeError, RecursionError) as error:
        raise TemplateFault(rendering.line, f"the template fails: {error!s:.200}.") from None
    raise TemplateFault(line, f"the template cannot be rendered as promptfoo's Nunjucks would: {cause}.")


class _Rendering:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables, self._steps, self.line = variables, 0, 1
        self._frames = ChainMap[str, Any]()
        """What `set` and loops have bound: a frame for each loop that is running, and one around them."""

    def _charged(self, value: Any) -> Any:
        """Work on a long value takes many steps, so that they limit both time and memory."""
        self._steps += 1
        if isinstance(value, str | list | dict):
            self._steps += len(value) // (_CHARACTERS_A_STEP if isinstance(value, str) else _ITEMS_A_STEP)
        if self._steps > MAX_STEPS:
            raise OverflowError(f"it takes more than the limit of {MAX_STEPS:,} steps")
        return value

    def text(self, body: Iterable[nodes.Node]) -> str:
        text = "".join(map(self._statement, body))
        require_size(len(text))
        return text

    def _statement(self, node: nodes.Node) -> str:
        self.line = node.lineno
        match node:
            case nodes.Output():
                return "".join(self._charged(printed(self._value(each))) for each in node.nodes)
            case nodes.If():
                taken = (each.body for each in (node, *node.elif_) if truthy(self._value(each.test)))
                return self.text(next(taken, node.else_))
            case nodes.For():
                return self._loop(node)
            case nodes.Assign(target=nodes.Name(name=name)):
                self._set(name, self._value(node.node))
            case nodes.AssignBlock(target=nodes.Name(name=name)):
                self._set(name, self.text(node.body))
        return ""

    def _set(self, name: str, value: Any) -> None:
        """Unlike in Jinja, it reaches out of a loop to a name that was set before."""
        if value is UNDEFINED:
            raise Unlike(f"setting {name} to a missing value")
        next((frame for frame in self._frames.maps if name in frame), self._frames)[name] = value

    def _loop(self, node: nodes.For) -> str:
        names = [each.name for each in node.target.find_all(nodes.Name)] or [node.target.name]  # type: ignore[attr-defined]
        items = self._value(node.iter)
        if not truthy(items) and node.else_ and len(self._frames.maps) > 1:
            raise Unlike("else after a loop over a missing value, within another loop")
        rows = _rows(items, len(names)) if truthy(items) else []
        self._frames, pieces, loop = self._frames.new_child(), list[str](), dict[str, Any]()
        for index, row in enumerate(rows):
            left = len(rows) - index
            loop |= {"index": index + 1, "index0": index, "revindex": left, "revindex0": left - 1}
            loop |= {"first": index == 0, "last": left == 1, "length": len(rows)}
            self._frames.update(zip(names, row, strict=True), loop=loop)
            pieces.append(self._charged(self.text(node.body)))
        text = "".join(pieces) if rows else self.text(node.else_)
        self._frames = self._frames.parents
        return text

    def _named(self, name: str) -> Any:
        if name == "null":
            return None
        for scope in (self._frames, self._variables):
            if name in scope:
                return scope[name]
        if name in _GLOBALS or name.startswith("_") or INHERITED.fullmatch(name):
            raise Unlike(f"promptfoo's own {name}")
        return UNDEFINED

    def _value(self, node: Any) -> Any:
        self.line = node.lineno or self.line
        self._charged(None)
        match node:
            case nodes.TemplateData():
                return node.data
            case nodes.Const():
                return node.value
            case nodes.Name():
                return self._named(node.name)
            case nodes.List():
                return list(map(self._value, node.items))
            case nodes.Pos():  # parentheses
                return self._value(node.node)
            case nodes.Not():
                return not truthy(self._value(node.node))
            case nodes.And():
                return self._value(node.right) if truthy(left := self._value(node.left)) else left
            case nodes.Or():
                return left if truthy(left := self._value(node.left)) else self._value(node.right)
            case nodes.CondExpr():
                chosen = node.expr1 if truthy(self._value(node.test)) else node.expr2
                return "" if chosen is None else self._value(chosen)
            case nodes.Getattr():
                return self._member(self._value(node.node), node.attr)
            case nodes.Getitem():
                return self._member(self._value(node.node), self._value(node.arg))
            case nodes.Test():
                return TESTS[node.name](self._value(node.node))
        return self._charged(self._worked_out(node))

    def _member(self, value: Any, key: Any) -> Any:
        return member(self._charged(value) if isinstance(value, str) else value, key)

    def _operand(self, node: Any) -> Any:
        return self._charged(self._value(node))

    def _worked_out(self, node: Any) -> Any:
        match node:
            case nodes.Filter():
                return filtered(node.name, *map(self._operand, [node.node, *node.args]))
            case nodes.Compare():
                return compared(self._operand(node.expr), node.ops[0].op, self._operand(node.ops[0].expr))
            case nodes.Concat():
                return "".join(self._charged(joined(self._value(each))) for each in node.nodes)
            case nodes.Neg():
                return calculated(0, "-", self._operand(node.node))
            case nodes.BinExpr():
                return calculated(self._operand(node.left), node.operator, self._operand(node.right))
        ends = list(map(self._value, node.args))
        if "range" in ChainMap(self._frames, dict(self._variables)) or not all(
            is_number(end) and end == int(end) for end in ends
        ):
            raise Unlike("range of what is not whole numbers")
        numbers = range(*map(int, ends))
        require_size(len(numbers))
        return list(numbers)


def _rows(items: Any, names: int) -> list[Any]:
    """What a loop binds its one or two names to, in each pass."""
    if names == 1 and isinstance(items, str | list):
        return [[item] for item in (narrow(items) if isinstance(items, str) else items)]
    if names == 2 and isinstance(items, dict):
        return entries(items)
    if names == 2 and isinstance(items, list) and all(isinstance(i, list) and len(i) > 1 for i in items):
        return [item[:2] for item in items]
    raise Unlike(f"a loop with {'one name' if names == 1 else 'two names'} over {kind(items)}")
