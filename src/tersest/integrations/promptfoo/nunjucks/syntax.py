"""A template's tree. Jinja parses it, and only what Nunjucks would parse in the same way is let through."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from tersest.integrations.promptfoo.nunjucks.filters import FILTERS, ONLY_LAST, TESTS
from tersest.integrations.promptfoo.nunjucks.values import ARITHMETIC

_JINJA = Environment(keep_trailing_newline=True)
_ODD_SPACE = re.compile("[\r\x1c-\x1f\x85\ufeff]")
"""The two disagree on whether these are white space."""
_TOKENS = {
    kind: re.compile(pattern, re.DOTALL)
    for kinds, pattern in {
        "data": r".*",
        "comment": r".*",
        "variable_begin block_begin comment_begin": r"\{.-?",
        "variable_end block_end comment_end": r"-?.\}\s*",
        "raw_begin raw_end": r"\{%\s*(?:end)?raw\s*%\}",
        "whitespace": r"[ \t\n]+",
        "name": r"(?!(?:True|False|None)$)\w+",
        "string": r"""(?:[^\\]|\\[ntr\\'"])*+""",
        "integer float": r"(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?",
        "operator": r"[-+*/%~|.,()\[\]<>=]|[=!<>]=",
    }.items()
    for kind in kinds.split()
}
_NOT_AFTER = {("string", "string"), (".", "integer"), (",", ")"), (",", "]")}
_ARITHMETIC = (nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.Mod)
_TERMS = (nodes.Const, nodes.Name, nodes.List, nodes.Getattr, nodes.Getitem, nodes.Filter, nodes.Call)
_PLAIN = (nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.Operand, nodes.Const, nodes.Name)
_PLAIN += (nodes.Getattr, nodes.Getitem, nodes.And, nodes.Or)  # type: ignore[assignment]


def _fault(what: str, line: int) -> TemplateSyntaxError:
    return TemplateSyntaxError(f"{what} is not supported", line)


class _Parser(Parser):
    """Keeps parentheses, as a Pos node around what they hold, since the two rank operators differently."""

    def parse_primary(self, *given: bool, **named: bool) -> nodes.Expr:
        enclosed, node = self.stream.current.type == "lparen", super().parse_primary(*given, **named)
        return nodes.Pos(node, lineno=node.lineno) if enclosed else node

    def parse_unary(self, with_filter: bool = True) -> nodes.Expr:
        if self.stream.current.type == "add":
            raise _fault("a leading +", self.stream.current.lineno)
        return super().parse_unary(with_filter)


@lru_cache(256)
def parsed(template: str) -> nodes.Template:
    """Raises TemplateSyntaxError."""
    _check_tokens(template)
    tree = _Parser(_JINJA, template).parse()
    printed = {id(node) for output in tree.find_all(nodes.Output) for node in output.nodes}
    targets = [loop.target for loop in tree.find_all(nodes.For)]
    looped = {name for target in targets for name in _names(target)}
    for node in tree.find_all(nodes.Node):
        if isinstance(node, nodes.Filter) and node.name in ONLY_LAST and id(node) not in printed:
            raise _fault(f"the filter {node.name} anywhere but last in a {{{{ }}}}", node.lineno)
        if isinstance(node, nodes.Assign | nodes.AssignBlock) and looped & _names(node.target):
            raise _fault("setting a loop's variable", node.lineno)
        if not (_is_known(node) or any(node is target for target in targets)):
            raise _fault(_described(node), node.lineno or 1)
        if not all(_ranks_alike(node, operand) for operand in _operands(node)):
            raise _fault("this mix of operators without parentheses", node.lineno)
    return tree


def _check_tokens(template: str) -> None:
    if odd := _ODD_SPACE.search(template):
        raise _fault(f"the character {odd[0]!r} beside tags", template.count("\n", 0, odd.start()) + 1)
    tokens = [token for token in _JINJA.lex(template) if token[1] != "whitespace" or token[2].strip(" \t\n")]
    for (_, before, previous), (line, kind, text) in pairwise([(1, "", ""), *tokens]):
        if kind not in _TOKENS or not _TOKENS[kind].fullmatch(text):
            raise _fault(f"{text!r:.40}", line)
        forbidden = r"\{%\s*raw" if before == "raw_begin" else r"#\}"
        if kind == "data" and (found := re.search(forbidden, text)):
            raise _fault(f"{found[0]!r} in a text", line)
        if (previous if before == "operator" else before, text if kind == "operator" else kind) in _NOT_AFTER:
            raise _fault(f"{previous + text!r:.40}", line)


def _names(node: nodes.Node) -> set[str]:
    return {each.name for each in (node, *node.find_all(nodes.Name)) if isinstance(each, nodes.Name)}


def _is_known(node: nodes.Node) -> bool:
    if any(getattr(node, name, None) for name in ("kwargs", "dyn_args", "dyn_kwargs")):
        return False
    match node:
        case nodes.Filter():
            return node.name in FILTERS and node.node is not None
        case nodes.Test():
            return node.name in TESTS and not node.args
        case nodes.Call():
            return isinstance(node.node, nodes.Name) and node.node.name == "range"
        case nodes.For():
            own = _names(node.target)
            pair = isinstance(node.target, nodes.Tuple) and len(node.target.items) == len(own) == 2
            named = isinstance(node.target, nodes.Name) or pair
            stale = any(own & _names(each) for each in node.else_)
            return named and not (node.test or node.recursive or stale or "loop" in own)
        case nodes.Assign() | nodes.AssignBlock():
            simple = isinstance(node.target, nodes.Name) and node.target.name != "loop"
            return simple and not getattr(node, "filter", None)
        case nodes.List():
            return all(isinstance(item, nodes.Const) for item in node.items)
        case nodes.Compare():
            return len(node.ops) == 1
        case nodes.BinExpr() if node.operator in ARITHMETIC:
            return True
    return isinstance(node, (*_PLAIN, nodes.UnaryExpr, nodes.Concat, nodes.CondExpr))


def _described(node: nodes.Node) -> str:
    if isinstance(node, nodes.Filter | nodes.Test):
        what = f"the {type(node).__name__.lower()} {node.name}"
        return f"this use of {what}" if node.name in (*FILTERS, *TESTS) else what
    return "a call" if isinstance(node, nodes.Call) else f"this {type(node).__name__.lower()}"


def _operands(node: nodes.Node) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.Filter | nodes.Test):
        yield from filter(None, [node.node])
    elif isinstance(node, nodes.Compare):
        yield from (node.expr, node.ops[0].expr)
    elif isinstance(node, (*_ARITHMETIC, nodes.Not, nodes.Neg, nodes.Concat, nodes.CondExpr)):
        yield from node.iter_child_nodes()


def _ranks_alike(node: nodes.Node, operand: nodes.Node) -> bool:
    """Nunjucks leaves the ranking to JavaScript, where `not a == b` means `(not a) == b`."""
    if isinstance(operand, (*_TERMS, nodes.Pos)):
        return True
    if isinstance(node, nodes.CondExpr):
        return not isinstance(operand, nodes.CondExpr)
    if isinstance(node, nodes.Not):
        looks_in = isinstance(operand, nodes.Compare) and operand.ops[0].op in ("in", "notin")
        return looks_in or isinstance(operand, nodes.Not | nodes.Test)
    if isinstance(operand, nodes.Neg):
        return not isinstance(node, nodes.Neg)
    if isinstance(node, nodes.Compare):
        return isinstance(operand, (*_ARITHMETIC, nodes.Concat))
    return isinstance(node, _ARITHMETIC) and isinstance(operand, _ARITHMETIC)
