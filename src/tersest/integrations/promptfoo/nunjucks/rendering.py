"""Walks a template's tree, as the code that Nunjucks would make of it runs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from tersest.integrations.promptfoo.nunjucks.filters import TESTS, filtered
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
from tersest.tasks.prompt_templates.faults import TemplateFault, cause

_GLOBALS = ("env", "range", "cycler", "joiner")


def render(template: str, variables: Mapping[str, Any], most_characters: int) -> str:
    """It has no limit on its time or memory, so it is to be run by `limited`."""
    rendering = _Rendering(variables)
    try:
        text = rendering.text(parsed(template).body)
    except TemplateSyntaxError as error:
        raise _refusal(error.lineno, (error.message or "").rstrip(".")) from None
    except Unlike as error:
        raise _refusal(rendering.line, f"{error} is not supported") from None
    except (ArithmeticError, ValueError, TypeError, RecursionError) as error:
        raise TemplateFault(rendering.line, cause(error)) from None
    if len(text) > most_characters:
        raise TemplateFault(1, f"the result is past the limit of {most_characters:,} characters.")
    return text


def _refusal(line: int, why: str) -> TemplateFault:
    return TemplateFault(line, f"the template cannot be rendered as promptfoo's Nunjucks would: {why}.")


class _Rendering:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables, self.line = variables, 1
        self._frames = ChainMap[str, Any]()
        """What `set` and loops have bound: a frame for each loop that is running, and one around them."""

    def text(self, body: Iterable[nodes.Node]) -> str:
        return "".join(map(self._statement, body))

    def _statement(self, node: nodes.Node) -> str:
        self.line = node.lineno
        match node:
            case nodes.Output():
                return "".join(printed(self._value(each)) for each in node.nodes)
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
            pieces.append(self.text(node.body))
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
                return member(self._value(node.node), node.attr)
            case nodes.Getitem():
                return member(self._value(node.node), self._value(node.arg))
            case nodes.Test():
                return TESTS[node.name](self._value(node.node))
            case nodes.Filter():
                return filtered(node.name, *map(self._value, [node.node, *node.args]))
            case nodes.Compare():
                return compared(self._value(node.expr), node.ops[0].op, self._value(node.ops[0].expr))
            case nodes.Concat():
                return "".join(joined(self._value(each)) for each in node.nodes)
            case nodes.Neg():
                return calculated(0, "-", self._value(node.node))
            case nodes.BinExpr():
                return calculated(self._value(node.left), node.operator, self._value(node.right))
        return self._range(list(map(self._value, node.args)))

    def _range(self, ends: list[Any]) -> list[int]:
        if "range" in self._frames or "range" in self._variables:
            raise Unlike("a call of a variable")
        if not all(is_number(end) and end == int(end) for end in ends):
            raise Unlike("range of what is not whole numbers")
        return list(range(*map(int, ends)))


def _rows(items: Any, names: int) -> list[Any]:
    """What a loop binds its one or two names to, in each pass."""
    if names == 1 and isinstance(items, str | list):
        return [[item] for item in (narrow(items) if isinstance(items, str) else items)]
    if names == 2 and isinstance(items, dict):
        return entries(items)
    if names == 2 and isinstance(items, list) and all(isinstance(i, list) and len(i) > 1 for i in items):
        return [item[:2] for item in items]
    raise Unlike(f"a loop with {'one name' if names == 1 else 'two names'} over {kind(items)}")
