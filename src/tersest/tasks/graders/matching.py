"""Matching a row's answer in a reply. A match is whole: 25, 2.5 and -2 do not hold the answer 2."""

from typing import Any

import regex

from tersest.prompts.vocabulary import readable
from tersest.segments import UNSPACED
from tersest.targets.base import Verdict
from tersest.targets.text import Contains, Exact, Prefix

# In a script without spaces nothing shows where a word ends, so there a match may end anywhere.
_LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{N}}_]\p{{M}}*)"
_IN_WORDS, _IN_NUMBERS = "-'\u2019", ".,:/"
_HAN_NUMERAL = "[\u3007\u96f6\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u4e03\u516b\u4e5d\u5341\u767e\u5343\u4e07]"
_INSIDE = regex.compile(
    rf"""
    (?<={_LETTER}) (?=[{_IN_WORDS}]?{_LETTER}) | (?<={_LETTER}[{_IN_WORDS}]) (?={_LETTER})  # can't
    | (?<=\d) (?=[{_IN_NUMBERS}]\d) | (?<=\d[{_IN_NUMBERS}]) (?=\d)                         # 2,000
    | (?<=(?<![\w.])[-\u2212.]) (?=\d)                                                      # -2 and .5
    | (?<={_HAN_NUMERAL}) (?={_HAN_NUMERAL})
    | (?<=\p{{L}}) (?=\p{{M}})                                                              # an accent
    """,
    regex.VERBOSE,
)


def is_whole(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` neither begins nor ends inside a word or a number."""
    return not (_INSIDE.match(text, start) or _INSIDE.match(text, end))


def has_ended(text: str, end: int) -> bool:
    """Whether enough of a growing `text` follows `end` for `is_whole` to keep its verdict."""
    return text[end : end + 2] not in ("", *_IN_WORDS, *_IN_NUMBERS)


class Opens(Prefix):
    """The state is the output so far."""

    narrow = False

    def start(self) -> Any:
        return b""

    def step(self, state: Any, data: bytes) -> Any:
        seen = (state + data).lstrip() if self._trims else state + data
        if not self._bytes.startswith(seen[: len(self._bytes)]):
            return Verdict.REJECT
        return self.finish(seen, False) if has_ended(readable(seen), len(self.example)) else seen

    def finish(self, state: Any, stopped: bool) -> Verdict:
        opens = state.startswith(self._bytes) and is_whole(readable(state), 0, len(self.example))
        return Verdict.ACCEPT if opens else Verdict.REJECT


class Holds(Contains):
    """The state is the output so far."""

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        text = readable(seen := state + data)
        end = self._first_end(text)
        return Verdict.ACCEPT if end and has_ended(text, end) else seen

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return Verdict.ACCEPT if self._first_end(readable(state)) else Verdict.REJECT

    def _first_end(self, text: str) -> int | None:
        start = -1
        while (start := text.find(self.example, start + 1)) >= 0:
            if is_whole(text, start, start + len(self.example)):
                return start + len(self.example)
        return None


MATCHES: dict[str, tuple[type[Exact] | type[Holds], str, str]] = {
    "exact": (Exact, "the greedy output is the answer", ""),
    "prefix": (Opens, "the greedy output starts with the answer", ", up to the end of a word or number"),
    "contains": (Holds, "the greedy output contains the answer", ", and not as a part of a word or number"),
}
"""Each kind of --match: its target, its rule in words, and what is added for a match that is whole."""
