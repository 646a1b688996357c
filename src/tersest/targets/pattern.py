"""Outputs in which a regular expression matches anywhere, as in `re.search`."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from rapidfuzz import fuzz

from tersest.errors import InputError
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome, Undecided, fields_in, filled
from tersest.targets.isolated import CheckTimeout, Isolated
from tersest.targets.pattern_syntax import Anchor, Character, Group, Node, Repeat, forced_turns, parse, walk

MAX_PATTERN_CHARACTERS = 10_000
MAX_FORCED_TURNS = 1_000_000
"""`re` keeps a record of each turn of a repeat, even of one that matches nothing."""
_MOST_STEPS = 20_000
# Viability is worked out afresh at each step, and an anchored pattern has nearly always failed by here.
_VIABILITY_CHARACTERS = 120
_ORDINARY_OUTPUT = "Well, here is one way to see it"
_SAMPLE_CHARACTERS = "".join(["1a A", *map(chr, range(33, 127)), "\n\t", *map(chr, range(0xA1, 0x500))])
_SAMPLE_LENGTH = 200
_CODED = re.compile(r"\\[xuUN0-7afnrtv]")


class Pattern(Checked):
    def __init__(self, pattern: str, timeout: CheckTimeout, keep_whitespace: bool = False) -> None:
        super().__init__(keep_whitespace)
        if not pattern or len(pattern) > MAX_PATTERN_CHARACTERS:
            raise InputError(f"--regex must have from 1 to {MAX_PATTERN_CHARACTERS:,} characters.")
        try:
            re.compile(pattern)
            self._tree = PatternTree(pattern)
            self._samples = list(dict.fromkeys(self._tree.sample(branch).strip() for branch in range(3)))
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"--regex is not a valid pattern: {error}.") from None
        if self._tree.turns > MAX_FORCED_TURNS:
            raise InputError(
                f"--regex repeats a part more than {MAX_FORCED_TURNS:,} times, counting repeats inside "
                "repeats, which is past the limit. Lower the counts."
            )

        def make() -> tuple[Callable[[tuple[str, str]], int | None], None]:
            return (lambda asked: match.end() if (match := re.search(*asked)) else None), None

        self._pattern, self._timeout, self.reads_row = pattern, timeout, bool(fields_in(pattern))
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
        self._timeout.tick()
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
    """A match could go on past the end of the text, or it would take too long to tell."""


class PatternTree:
    """What can be told about a regular expression from its parse tree."""

    def __init__(self, pattern: str) -> None:
        self._root = parse(pattern)
        nodes = list(walk(self._root))
        self.turns = forced_turns(self._root)
        self.monotone = not any(
            (isinstance(node, Group) and node.kind not in ("plain", "reference"))
            or (isinstance(node, Repeat) and node.possessive)
            for node in nodes
        )
        """A match is decided by its own characters and at most the next two."""
        self.peeks = any(isinstance(node, Anchor) and node.at in ("end", "border") for node in nodes)
        self._tests = {node: re.compile(*node) for node in nodes if isinstance(node, Character)}

    def viable(self, text: str) -> bool:
        """False only if no text that begins with `text` holds a match."""
        scan = _Scan(text, self._tests, unfinished=True)
        try:
            return bool(scan.ends(self._root, scan.anywhere))
        except (_Open, RecursionError):
            return True

    def progress(self, text: str) -> float:
        """The share of the pattern's leading parts that match somewhere."""
        scan, best = _Scan(text, self._tests, unfinished=False), 0.0
        with suppress(_Open, RecursionError):
            for way in self._root.ways:
                places = scan.anywhere
                for done, node in enumerate(way, 1):
                    if not (places := scan.ends(node, places)):
                        break
                    best = max(best, done / len(way))
        return best

    def sample(self, branch: int = 0) -> str:
        """A text that is likely to match."""
        return self._sample(self._root, branch)

    def _sample(self, node: Node, branch: int) -> str:
        if isinstance(node, Character):
            written = " " if node.source == "." else node.source
            if _CODED.match(written):
                written = written.encode().decode("unicode_escape")
            choices = written if len(written) == 1 else _SAMPLE_CHARACTERS + written
            return found[0] if (found := self._tests[node].search(choices)) else ""
        if isinstance(node, Repeat):
            count = min(max(node.least, node.most > 1), _SAMPLE_LENGTH)
            return (self._sample(node.body, branch) * count)[:_SAMPLE_LENGTH]
        if isinstance(node, Group) and node.kind in ("plain", "atomic"):
            way = node.ways[branch % len(node.ways)]
            return "".join([self._sample(part, branch) for part in way])[:_SAMPLE_LENGTH]
        return ""


class _Scan:
    """One text, read in a bounded number of steps. A set of places in it is the bits of an integer."""

    def __init__(self, text: str, tests: dict[Character, re.Pattern[str]], unfinished: bool) -> None:
        self._text, self._tests, self._unfinished, self._steps = text, tests, unfinished, 0
        self._matches: dict[Character, int] = {}
        # In an unfinished text, the place past the end stands for every place in what is yet to come.
        self.anywhere = (2 << len(text) + unfinished) - 1
        last = len(text.removesuffix("\n"))
        self._anchors = {"start": 1, "end": self.anywhere >> last << last}

    def ends(self, node: Node, places: int) -> int:
        """Where a match of `node` from one of `places` may end. What is not understood may match."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _Open
        if isinstance(node, Character):
            if self._unfinished and places >> len(self._text):
                raise _Open
            if node not in self._matches:
                found = self._tests[node].finditer(self._text)
                self._matches[node] = sum(1 << match.start() for match in found)
            return (places & self._matches[node]) << 1
        if isinstance(node, Anchor):
            return places & self._anchors.get(node.at, places)
        if isinstance(node, Repeat):
            return self._repeat(node, places)
        if node.kind == "lookaround":
            return places
        if node.kind in ("reference", "condition"):
            return self.anywhere & -(places & -places)  # the first of them, and every later place
        reached = 0
        for way in node.ways:
            here = places
            for part in way:
                if not (here := self.ends(part, here)):
                    break
            reached |= here
        return reached

    def _repeat(self, node: Repeat, places: int) -> int:
        for _ in range(node.least):
            before, places = places, self.ends(node.body, places)
            if places in (0, before):
                break
        reached, turns = places, node.least
        while places and turns < node.most:
            places = self.ends(node.body, places) & ~reached
            reached, turns = reached | places, turns + 1
        return reached
