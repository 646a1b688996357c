"""Outputs in which a regular expression matches anywhere, as in `re.search`."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]  # sre_parse's home since Python 3.11
from typing import Any

from rapidfuzz import fuzz

from tersest.errors import InputError
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome, Undecided, fields_in, filled
from tersest.targets.isolated import CheckTimeout, Isolated

MAX_PATTERN_CHARACTERS = 10_000
# Viability is worked out afresh at each step, and an anchored pattern has nearly always failed by here.
_VIABILITY_CHARACTERS = 120
_ORDINARY_OUTPUT = "Well, here is one way to see it"
_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
_LOOKAROUNDS = ("ASSERT", "ASSERT_NOT")
_MONOTONE = (*_CHARACTERS, "MAX_REPEAT", "MIN_REPEAT", "SUBPATTERN", "BRANCH", "AT", "GROUPREF")
_SAMPLE_CHARACTERS = "".join(["1a A", *map(chr, range(33, 127)), "\n\t", *map(chr, range(0xA1, 0x500))])
_SAMPLE_LENGTH = 200


class Pattern(Checked):
    def __init__(self, pattern: str, timeout: CheckTimeout, keep_whitespace: bool = False) -> None:
        super().__init__(keep_whitespace)
        if not pattern or len(pattern) > MAX_PATTERN_CHARACTERS:
            raise InputError(f"--regex must have from 1 to {MAX_PATTERN_CHARACTERS:,} characters.")
        try:
            re.compile(pattern)
            self._tree = PatternTree(pattern)
            self._samples = list(dict.fromkeys(self._tree.sample(branch).strip() for branch in range(3)))
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"--regex is not a valid pattern: {error}.") from None

        def make() -> tuple[Callable[[tuple[str, str]], int | None], None]:
            return (lambda asked: match.end() if (match := re.search(*asked)) else None), None

        self._pattern, self.reads_row = pattern, bool(fields_in(pattern))
        self._search = Isolated(make, timeout)  # a pattern can backtrack for years
        self._foresee = lru_cache(4096)(self._foresight)
        self.example, self.requests = self._samples[0] or None, self._samples[1:]
        self.anchored = bool(self.example) and not self._tree.viable(_ORDINARY_OUTPUT)

    def foresee(self, seen: bytes) -> Verdict | None:
        return None if self.row else self._foresee(self.text(seen))

    def _match_end(self, text: str) -> int | None:
        literals = {name: f"(?:{re.escape(value)})" for name, value in self.row.items()}
        end: int | None = self._search((filled(self._pattern, literals), text))
        return end

    def _foresight(self, text: str) -> Verdict | None:
        if len(text) <= _VIABILITY_CHARACTERS and not self._tree.viable(text):
            return Verdict.REJECT
        if not self._tree.monotone:
            return None
        try:
            end = self._match_end(text)
        except Undecided as error:
            return self.doubt(error)
        return Verdict.ACCEPT if end is not None and end + 2 * self._tree.peeks <= len(text) else None

    def check(self, text: str) -> Outcome:
        return Outcome.of(self._match_end(text) is not None)

    def miss(self, output: str) -> float:
        likeness = max(
            fuzz.partial_ratio(sample, output.ljust(len(sample), "\0")) for sample in self._samples
        )
        return 1 - (self._tree.progress(output.strip()) + likeness / 100) / 2

    def close(self) -> None:
        self._search.close()


class _Open(Exception):
    """A match could go on past the end of the text."""


class PatternTree:
    """What can be told about a regular expression from its parse tree."""

    def __init__(self, pattern: str) -> None:
        self._tree = _parser.parse(pattern)
        self._flags: int = self._tree.state.flags
        nodes = list(_walk(self._tree))
        self.monotone = all(kind in _MONOTONE for kind, _ in nodes)
        """A match is decided by its own characters and at most the next two."""
        self.peeks = any(kind == "AT" and not at.name.startswith("AT_BEGINNING") for kind, at in nodes)
        self._tests: dict[tuple[str, int], Any] = {}

    def viable(self, text: str) -> bool:
        """False only if no text that begins with `text` holds a match."""
        try:
            # The start past the end stands for every start in what is yet to come.
            return bool(self._ends(self._tree, text, set(range(len(text) + 2)), self._flags, strict=True))
        except _Open:
            return True

    def progress(self, text: str) -> float:
        """The share of the pattern's leading parts that match somewhere."""
        places = set(range(len(text) + 1))
        for done, node in enumerate(self._tree):
            if not (places := self._ends([node], text, places, self._flags, strict=False)):
                return done / len(self._tree)
        return 1.0

    def sample(self, branch: int = 0) -> str:
        """A text that is likely to match."""
        return self._sample(self._tree, self._flags, branch)[:_SAMPLE_LENGTH]

    def _ends(self, nodes: Any, text: str, places: set[int], flags: int, strict: bool) -> set[int]:
        """Where a match of `nodes` from one of `places` may end. What is not understood may match."""
        for op, value in nodes:
            kind = op.name
            if not places:
                break
            if kind in _CHARACTERS:
                if strict and max(places) >= len(text):
                    raise _Open
                test = self._test(op, value, flags)
                places = {place + 1 for place in places if place < len(text) and test(text[place])}
            elif kind == "SUBPATTERN":
                places = self._ends(
                    value[3], text, places, _compiler._combine_flags(flags, *value[1:3]), strict
                )
            elif kind == "BRANCH":
                places = {end for way in value[1] for end in self._ends(way, text, places, flags, strict)}
            elif kind in _REPEATS:
                places = self._repeat(value, text, places, flags, strict)
            elif kind == "AT":
                places = {place for place in places if _may_hold(value.name, place, text, flags)}
            elif kind not in _LOOKAROUNDS:
                places = set(range(min(places), len(text) + 2))
        return places

    def _repeat(self, value: Any, text: str, places: set[int], flags: int, strict: bool) -> set[int]:
        least, most, body = value
        for _ in range(min(least, len(text) + 2)):
            places = self._ends(body, text, places, flags, strict)
        reached, extra = set(places), 0
        while places and extra < most - least:
            places = self._ends(body, text, places, flags, strict) - reached
            reached, extra = reached | places, extra + 1
        return reached

    def _test(self, op: Any, value: Any, flags: int) -> Any:
        """Whether one character matches, as `re` itself decides it."""
        key = (f"{op}{value}", flags)
        if key not in self._tests:
            state = _parser.State()
            state.flags = flags
            self._tests[key] = cache(_compiler.compile(_parser.SubPattern(state, [(op, value)])).match)
        return self._tests[key]

    def _sample(self, nodes: Any, flags: int, branch: int) -> str:
        parts = []
        for op, value in nodes:
            if op.name == "LITERAL":
                parts.append(chr(value))
            elif op.name == "ANY":
                parts.append(" ")
            elif op.name in _CHARACTERS:
                parts.append(next(filter(self._test(op, value, flags), _SAMPLE_CHARACTERS), ""))
            elif op.name == "SUBPATTERN":
                parts.append(self._sample(value[3], flags, branch))
            elif op.name == "BRANCH":
                parts.append(self._sample(value[1][branch % len(value[1])], flags, branch))
            elif op.name in _REPEATS:
                count = min(max(value[0], value[1] > 1), _SAMPLE_LENGTH)
                parts.append((self._sample(value[2], flags, branch) * count)[:_SAMPLE_LENGTH])
        return "".join(parts)


def _may_hold(anchor: str, place: int, text: str, flags: int) -> bool:
    whole_text = anchor.endswith("_STRING") or not flags & re.MULTILINE
    if anchor.startswith("AT_BEGINNING") and whole_text:
        return place == 0
    if anchor.startswith("AT_END") and whole_text:
        return text[place:] in ("", "\n")
    return True


def _walk(nodes: Any) -> Iterator[tuple[str, Any]]:
    for op, value in nodes:
        yield op.name, value
        if op.name == "BRANCH":
            for way in value[1]:
                yield from _walk(way)
        elif op.name == "SUBPATTERN" or op.name in _REPEATS:
            yield from _walk(value[-1])
