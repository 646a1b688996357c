"""A prompt's sections, sentences and words, and the spans in it that must stay."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tersest.tasks.templates import PLACEHOLDER

SECTION = re.compile(r"\n[ \t]*\n\s*")
SENTENCE = re.compile(
    r"[ \t]*\n\s*|(?<=[^\W\d][.!?])[ \t]+(?=[^a-z])|(?<=[\"')][.!?]|[.!?][\"')])[ \t]+|(?<=\u3002)"
)
WORD = re.compile(r"\s+")


class Span(NamedTuple):
    start: int
    end: int


class Outline:
    """Placeholders and the user's `kept` texts are never cut, nor cut into."""

    def __init__(self, original: str, kept: Sequence[str]) -> None:
        self.original, self._kept = original, kept
        self._protected = self._census(original)

    def intact(self, text: str) -> bool:
        return self._census(text) == self._protected

    def protected(self, text: str) -> list[Span]:
        found = [*PLACEHOLDER.finditer(text)]
        found += (match for kept in self._kept for match in re.finditer(re.escape(kept), text))
        return sorted(Span(*match.span()) for match in found)

    def pieces(self, text: str, border: re.Pattern[str]) -> list[Span]:
        """Spans that cover `text`, each with the whitespace after it."""
        inside = {place for start, end in self.protected(text) for place in range(start + 1, end)}
        cuts = {0, len(text), *(match.end() for match in border.finditer(text))} - inside
        return [Span(*ends) for ends in pairwise(sorted(cuts))]

    def without(self, text: str, removed: Iterable[Span]) -> str:
        """What is protected stays, and a gap keeps the strongest break that it swallowed."""
        gone = {place for start, end in removed for place in range(start, end)}
        gone -= {place for start, end in self.protected(text) for place in range(start, end)}
        shape = "".join("x" if place in gone else " " if c.isspace() else "." for place, c in enumerate(text))
        pieces, kept_from = [], 0
        for gap in re.finditer(r"(?<! ) *x[x ]*", shape):
            pieces += [text[kept_from : gap.start()], _one_break(text[gap.start() : gap.end()])]
            kept_from = gap.end()
        return "".join([*pieces, text[kept_from:]]).strip()

    def only(self, text: str, kept: Iterable[Span]) -> str:
        edges = [0, *(edge for span in sorted(kept) for edge in span), len(text)]
        return self.without(text, map(Span, edges[::2], edges[1::2]))

    def _census(self, text: str) -> Counter[str]:
        return Counter(text[start:end] for start, end in self.protected(text))


def _one_break(gap: str) -> str:
    """Its last line break, with the indentation after it, or else a space if it had one."""
    breaks: list[str] = re.findall(r"\n[ \t]*", gap)
    return breaks[-1] if breaks else " " * any(map(str.isspace, gap))
