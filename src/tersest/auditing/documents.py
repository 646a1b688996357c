"""A long text: its overlapping windows, and the stretches of it that the model recites."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tersest.auditing.contexts import Joined
from tersest.prompts.vocabulary import Vocabulary
from tersest.segments import splits_a_grapheme

MISSED, RECALLED, COPYABLE = ".ac"
"""A token's mark. Where two readings differ, the later in this order counts."""
_FEWEST_RECALLED = 20
"""Tokens in a stretch that could not be copied. In unseen prose a run of half as many is already rare."""
_FEWEST_IN_A_CHAIN = 24
_RUN = re.compile(f"[{RECALLED}{COPYABLE}]{{8,}}")
_CHAIN = re.compile(f"{_RUN.pattern}(?:[{MISSED}]{{1,2}}{_RUN.pattern})*")
"""Other text before a passage often costs the model a token of it, so runs that nearly meet add up."""
_MOST_COST = 2.9
"""Model tokens for each of the document's, by which the windows are grouped for the screen."""
_REACH = 4
_LONGEST_GRAPHEME = 40
"""In tokens, which may be single bytes. The longest emoji has 35."""


class Cut(NamedTuple):
    """Some of a document's tokens."""

    since: int
    """Where their context begins."""
    start: int
    end: int


class Stretch(NamedTuple):
    cut: Cut
    recalled: int
    """The tokens that could not be copied, in all the chain of which this may be a part."""


class Document:
    def __init__(self, vocabulary: Vocabulary, text: str, spelling: Joined) -> None:
        """`spelling` ends with the trimmed text's tokens."""
        self.text, self.tokens, self.first = text, spelling.tokens, spelling.first
        self._pieces = vocabulary.pieces
        begun = {token: sum(b & 0xC0 != 0x80 for b in self._pieces[token]) for token in set(self.tokens)}
        counts = np.cumsum([0, *map(begun.__getitem__, self.tokens)])
        self._offsets = np.maximum(0, counts + (len(text.rstrip()) - counts[-1]))

    def characters(self, cut: Cut) -> tuple[int, int]:
        start = 0 if cut.start == self.first else int(self._offsets[cut.start])
        return start, len(self.text) if cut.end == len(self.tokens) else int(self._offsets[cut.end])

    def windows(self, size: int, context: int, lead: int, room: int, blind: bool) -> list[Cut]:
        """Even windows that each share a third with the next. Those with one `since` are read in one pass.

        A pass has `room` tokens, after `lead` others. With `blind`, each window is also read by itself.
        """
        total = len(self.tokens) - self.first
        count = max(1, math.ceil(1.5 * total / size - 0.5))
        stride = total / (count + 0.5)
        reach, context = min(_REACH, int(stride / 6)), max(0, min(context, (room - size) // 2))
        blind_cost = 1.5 + 2 / stride if blind else 0
        spare = max(_MOST_COST - 1 - blind_cost, 1e-3)
        together = math.ceil((lead + context + stride / 2) / (spare * stride))
        cuts, since, grouped = [], 0, 0
        for number in range(count):
            start, end = (self.first + round(stride * at) for at in (number, number + 1.5))
            start = self._between_words(start, 1, reach) if number else self.first
            end = self._between_words(end, -1, reach) if number + 1 < count else len(self.tokens)
            if not number or grouped == together or end - since > room:
                since, grouped = max(0, start - context), 0
            cuts.append(Cut(since, start, end))
            grouped += 1
        return cuts

    def stretches(self, marked: Iterable[tuple[Cut, str]], longest: int) -> Iterator[Stretch]:
        """From the marks of its windows. One of more than `longest` tokens comes in even parts."""
        marks, since = np.full(len(self.tokens), ord(MISSED), np.uint8), np.zeros(len(self.tokens), np.int64)
        for cut, own in marked:
            known = marks[cut.start : cut.end]
            since[cut.start : cut.end][known == ord(MISSED)] = cut.since
            np.maximum(known, np.frombuffer(own.encode(), np.uint8), out=known)
        merged = marks.tobytes().decode()
        for chain in _CHAIN.finditer(merged):
            runs = list(_RUN.finditer(merged, *chain.span()))
            counts = [run[0].count(RECALLED) for run in runs]
            if max(counts) >= _FEWEST_RECALLED or sum(counts) >= _FEWEST_IN_A_CHAIN:
                for start, end in (part for run in runs for part in self._parts(*run.span(), longest)):
                    if RECALLED in merged[start:end]:
                        yield Stretch(Cut(int(since[start]), start, end), sum(counts))

    def _parts(self, start: int, end: int, longest: int) -> Iterator[tuple[int, int]]:
        first = next(filter(self._is_whole, range(start, end)), end)
        last = next(filter(self._is_whole, range(end, first, -1)), first)
        count = math.ceil((last - first) / longest)
        inner = (first + (last - first) * number // count for number in range(1, count))
        return pairwise([first, *(self._between_words(at, -1, _REACH) for at in inner), last])

    def _is_whole(self, at: int) -> bool:
        """Whether a cut before this token leaves every character and grapheme whole."""
        if not self.first < at < len(self.tokens):
            return True
        inside = self._pieces[self.tokens[at]][:1] and self._pieces[self.tokens[at]][0] & 0xC0 == 0x80
        return not inside and not splits_a_grapheme(self.text, int(self._offsets[at]))

    def _between_words(self, ideal: int, direction: int, reach: int) -> int:
        """A cut up to `reach` tokens that way, or if all of those split a grapheme, the other way."""
        near = [at for at in range(ideal, ideal + direction * (reach + 1), direction) if self._is_whole(at)]
        sides = ((at, self.text[self._offsets[at] - 1 : self._offsets[at] + 1]) for at in near)
        words = (at for at, both in sides if any(map(str.isspace, both)))
        further = filter(self._is_whole, range(ideal, ideal - direction * _LONGEST_GRAPHEME, -direction))
        return next(words, near[0] if near else next(further, ideal))
