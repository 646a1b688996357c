"""Pasting many texts into a frame without rendering its template for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tersest.models.base import Tokens
from tersest.prompts.vocabulary import Vocabulary

_MARK = "<\ue000>"
_TRIMS: tuple[Callable[[str], str], ...] = (str, str.strip, str.lstrip, str.rstrip)
PROBES = (
    *(
        "a",
        "ab ba",
        " a",
        "a ",
        "\na",
        "a\n",
        "  a\t",
        "a\n\nb",
        "a\r\nb",
        "a  b",
        "A.",
        "/a",
        "\xa0\xe9\u4e2d",
    ),
    *("<a>&'\"\\", "{{a}}{%b%}", "a\x00", "0", "</think>a", "a" * 300),
)
"""Texts that a template or tokenizer is apt to treat in a way of its own."""


@dataclass(frozen=True)
class Splice:
    """A template that only puts its text, perhaps trimmed, between two others.

    A tokenizer splits at control tokens first, so only the stretch between the nearest two is kept.
    """

    vocabulary: Vocabulary
    before: str
    after: str
    trim: Callable[[str], str]

    @classmethod
    def of(cls, vocabulary: Vocabulary, render: Callable[[str], str]) -> "Splice | None":
        before, mark, after = render(_MARK).partition(_MARK)
        rendered = list(map(render, PROBES))
        trim = next((t for t in _TRIMS if rendered == [before + t(text) + after for text in PROBES]), None)
        if trim is None or not mark:
            return None
        controls = vocabulary.control_texts
        start = max((before.rfind(control) for control in controls if control in before), default=0)
        end = min((after.find(c) + len(c) for c in controls if c in after), default=len(after))
        return cls(vocabulary, before[start:], after[:end], trim)

    def read(self, texts: Sequence[str]) -> list[Tokens]:
        """The stretch's tokens, with each text in it."""
        before, after, trim = self.before, self.after, self.trim
        return self.vocabulary.encode_each([before + trim(text) + after for text in texts])
