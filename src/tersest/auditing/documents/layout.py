"""A text apart from its layout: its white space, hyphens, quotes, bullets and rules.

What is left are its letters, which here include digits and the other punctuation. Two texts have the same
words if they have the same letters, and part them at the same places.
"""

import textwrap
import unicodedata
from bisect import bisect_left
from codecs import utf_8_decode
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import regex

from tersest.segments import UNSPACED

_MARKS = r"\p{Pd}\p{Quotation_Mark}\p{Cf}`*#\u00b4\u02bc\u2022\u2212\u25e6"
LAYOUT = rf"[\s{_MARKS}]"
LETTER = rf"[^\s{_MARKS}]"
_IS_LAYOUT = regex.compile(LAYOUT)
_BROKEN_WORD = regex.compile(r"(?<=\p{L})[-\u00ad\u2010][ \t]*\n\s*(?=\p{L})")
_MARGIN = regex.compile(r"^[ \t]*[-*#\u2022\u25e6]+(?=\s)", regex.MULTILINE)
_LONG_RULE = regex.compile(rf"((?:\s*[{_MARKS}]){{3}})(?:\s*[{_MARKS}])+")
_IN_A_WORD = regex.compile(rf"(?!{UNSPACED})[\p{{L}}\p{{N}}\p{{M}}]")
WORD_END = regex.compile(
    r"(?<=\S)(?=\s|\Z)(?!(?<=\p{L}[-\u00ad\u2010])[ \t]*\n\s*\p{L})"
    rf"|(?<=(?:{UNSPACED}|[\u3000-\u303f\uff00-\uff65])\p{{M}}*)(?=[^\p{{M}}\p{{Cf}}\p{{GCB=SpacingMark}}])"
    r"|(?=[,;/(){}<>])(?<=\S{60})"  # minified code has no spaces
)
_MOST_LAYOUT_TOKENS = 12
_PARAGRAPH_BREAK = regex.compile(r"\n\s*\n")
_SENTENCE_GAP = regex.compile(r"(?<=[\p{Ll}\")][.?!]) (?=\p{Lu})")
_NARROW_WIDTHS, _FEWEST_LINES, _FULL_LINES = range(20, 66), 8, 0.8


class _Folding(dict[int, str]):
    """For `str.translate`. A ligature becomes its letters, and an accent is the same however it is stored."""

    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", chr(code))
        self[code] = "" if _IS_LAYOUT.match(chr(code)) else _IS_LAYOUT.sub("", parts)
        return self[code]


_FOLDING = _Folding()


def letters_of(text: str) -> str:
    return text.translate(_FOLDING)


def flattened(text: str) -> str:
    """On one line, without bullets, and with the words that a line's end had broken joined again."""
    return " ".join(_LONG_RULE.sub(r"\1", _MARGIN.sub("", _BROKEN_WORD.sub("", text))).split())


class Wrapping(NamedTuple):
    width: int = 0
    """With 0, each paragraph is one line."""
    is_typed: bool = False
    """As on a typewriter: each paragraph is indented, and two spaces follow a sentence."""

    def applied(self, text: str) -> str:
        paragraphs = [flattened(each) for each in _paragraphs(text)]
        if self.is_typed:
            paragraphs = ["  " + _SENTENCE_GAP.sub("  ", each) for each in paragraphs]
        if self.width:
            wrapper = textwrap.TextWrapper(self.width, break_long_words=False, break_on_hyphens=False)
            paragraphs = list(map(wrapper.fill, paragraphs))
        return "\n\n".join(paragraphs)


def _paragraphs(text: str) -> list[str]:
    """A PDF has no empty lines. There a paragraph ends where a sentence leaves its line short."""
    if not _PARAGRAPH_BREAK.search(text.strip()):
        lines = text.split("\n")
        full = 0.9 * max(map(len, lines))
        text = "\n".join(
            f"{line}\n" if len(line) < full and line.endswith((".", ":")) else line for line in lines
        )
    return _PARAGRAPH_BREAK.split(text.strip())


def is_narrow(text: str) -> bool:
    """Whether it is prose in a narrow column: most lines end where the next word did not fit."""
    pairs = [pair for pair in pairwise(text.split("\n")) if all(map(str.strip, pair))]
    width = max((len(line) for line, _ in pairs), default=0)
    full = sum(len(line) + 1 + len(following.split()[0]) >= 0.9 * width for line, following in pairs)
    return width in _NARROW_WIDTHS and len(pairs) >= _FEWEST_LINES and full >= _FULL_LINES * len(pairs)


class Place(NamedTuple):
    """How far an output has come along a text."""

    letters: int = 0
    gap: str = ""
    """The layout that it has written since the last letter."""
    gap_tokens: int = 0
    pending: bytes = b""
    """The first bytes of a character."""


class Lettering:
    """A text of at most some thousand characters, and where its letters stand in it."""

    def __init__(self, text: str) -> None:
        self.text, self.letters = text, letters_of(text)
        self.offsets = [at for at, character in enumerate(text) for _ in _FOLDING[ord(character)]]

    def count_before(self, offset: int) -> int:
        return bisect_left(self.offsets, offset)

    def gap_before(self, letter: int) -> str:
        start = self.offsets[letter - 1] + 1 if letter else 0
        return self.text[start : self.offsets[letter] if letter < len(self.offsets) else None]

    @cached_property
    def word_ends(self) -> dict[int, int]:
        """By the letters before each word's end, its offset. A closing quote belongs to its word."""
        ends = {0: 0}
        for found in WORD_END.finditer(self.text):
            ends.setdefault(self.count_before(found.start()), found.start())
        return ends

    def span(self, first: int, last: int) -> tuple[int, int]:
        """The offsets of the words between two ends of words, with the quotes that touch them."""
        start = self.offsets[first]
        while start > self.word_ends[first] and not self.text[start - 1].isspace():
            start -= 1
        return start, self.word_ends[last]

    def is_inside_a_word(self, letter: int) -> bool:
        return self._is_between_word_characters(letter) and not self.gap_before(letter)

    def _is_between_word_characters(self, letter: int) -> bool:
        pair = self.letters[letter - 1 : letter + 1] if letter else ""
        return len(_IN_A_WORD.findall(pair)) == 2

    def after(self, place: Place, piece: bytes) -> Place | None:
        """Where an output stands after one more token, or None if that leaves the text's words."""
        try:
            written, used = utf_8_decode(data := place.pending + piece, "strict", False)
        except UnicodeDecodeError:
            return None
        at, gap = place.letters, place.gap
        for character in written:
            if not (own := _FOLDING[ord(character)]):
                if character.isspace() and not gap.startswith("-") and self.is_inside_a_word(at):
                    return None
                gap += character
            elif not self.letters.startswith(own, at) or (not gap and self._needs_a_gap(at)):
                return None
            else:
                at, gap = at + len(own), ""
        gap_tokens = place.gap_tokens + 1 if at == place.letters else 0
        return (
            Place(at, gap, gap_tokens, data[used:]) if piece and gap_tokens <= _MOST_LAYOUT_TOKENS else None
        )

    def _needs_a_gap(self, letter: int) -> bool:
        return letter in self.word_ends and self._is_between_word_characters(letter)
