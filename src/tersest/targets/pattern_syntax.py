"""The shape of a pattern that `re` has accepted. What a single character matches is left to `re`."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple


class Character(NamedTuple):
    source: str
    flags: int


class Anchor(NamedTuple):
    at: str
    """`start` or `end` of the whole text, a `line`'s start, or another `border`."""


class Group(NamedTuple):
    ways: list[list["Node"]]
    kind: str = "plain"
    """Or `atomic`, `lookaround`, `condition`, or `reference`, which has no ways."""


class Repeat(NamedTuple):
    body: "Node"
    least: int
    most: float
    possessive: bool


Node = Character | Anchor | Group | Repeat

_TOKEN = re.compile(
    r"""
      (?P<comment> \(\?\# (?:\\.|[^\\)])* \) )
    | (?P<character> \[ \^?+ \]?+ (?:\\.|[^\\\]])* \]
        | \\ (?: x.{2} | u.{4} | U.{8} | N\{[^}]*\} | 0[0-7]{0,2} | [0-7]{3} | [^1-9AZzbB] ) )
    | (?P<reference> \\[0-9]{1,2} | \(\?P=[^)]*\) )
    | (?P<anchor> [$^] | \\. )
    | (?P<count> [*+?] | \{ (?:[0-9]+|[0-9]*,[0-9]*) \} ) (?P<manner> [?+]? )
    | (?P<lookaround> \(\? <? [=!] )
    | (?P<condition> \(\?\( [^)]* \) )
    | (?P<atomic> \(\?> )
    | \(\? (?P<on>[a-zL]*) (?:-(?P<off>[a-z]+))? (?P<flags>[:)])
    | (?P<plain> \( (?:\?P<[^>]*>)? )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_BLANK = re.compile(r"(?:[ \t\n\r\v\f]|#(?:\\.|[^\\\n])*)*", re.DOTALL)
_COUNTS = {"*": "{,}", "+": "{1,}", "?": "{,1}"}
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def parse(pattern: str) -> Group:
    place = 0

    def group(flags: int, kind: str) -> Group:
        nonlocal place
        ways: list[list[Node]] = [[]]
        while True:
            if flags & re.VERBOSE and (blank := _BLANK.match(pattern, place)):
                place = blank.end()
            token = _TOKEN.match(pattern, place)
            place = token.end() if token else place
            if token is None or token[0] == ")":
                return Group(ways, kind)
            if token[0] == "|":
                ways.append([])
            elif token["count"]:
                ways[-1].append(_repeat(ways[-1].pop(), token))
            elif token["flags"] == ")":
                flags = _changed(flags, token)
            elif token["flags"]:
                ways[-1].append(group(_changed(flags, token), "plain"))
            elif token.lastgroup in ("lookaround", "condition", "atomic", "plain"):
                ways[-1].append(group(flags, token.lastgroup))
            elif token["reference"]:
                ways[-1].append(Group([], "reference"))
            elif token["anchor"]:
                lines = {"^": "line"} if flags & re.MULTILINE else {"^": "start", "$": "end"}
                anchors = {r"\A": "start", r"\Z": "end", r"\z": "end"} | lines
                ways[-1].append(Anchor(anchors.get(token[0], "border")))
            elif not token["comment"]:
                ways[-1].append(Character(token[0], flags & ~int(re.VERBOSE)))

    return group(0, "plain")


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Repeat):
        yield from walk(node.body)
    elif isinstance(node, Group):
        for way in node.ways:
            for part in way:
                yield from walk(part)


def forced_turns(node: Node) -> int:
    """The greatest product of nested repeats' least counts."""
    if isinstance(node, Repeat):
        return max(1, node.least) * forced_turns(node.body)
    parts = [part for way in node.ways for part in way] if isinstance(node, Group) else []
    return max(map(forced_turns, parts), default=1)


def _repeat(body: Node, token: re.Match[str]) -> Repeat:
    counts = _COUNTS.get(token["count"], token["count"])[1:-1].split(",")
    return Repeat(body, int(counts[0] or 0), float(counts[-1] or math.inf), token["manner"] == "+")


def _changed(flags: int, token: re.Match[str]) -> int:
    on, off = (
        sum(flag for letter, flag in _FLAGS.items() if letter in letters)
        for letters in (token["on"], (token["off"] or "") + ("a" if "u" in token["on"] else ""))
    )
    return (flags | on) & ~off
