"""From a file's rows to the texts that are searched for: checked, cut into windows, and each only once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.audit import Window
from tersest.tables import Row
from tersest.targets.text import target_bytes

MAX_DOCUMENT_CHARACTERS = 20_000_000


@dataclass(frozen=True, slots=True)
class Subject:
    """One distinct text."""

    text: str
    tokens: int
    max_length: int
    control: bool
    context: str = ""
    """What stood before it, cut from its start to fit. The text follows it after a space, or none."""


@dataclass(frozen=True, slots=True)
class Item:
    """One line of the result: a row, or a window of it."""

    number: int
    row: Row
    control: bool
    text: str = ""
    subject: int = -1
    window: Window | None = None
    fault: str | None = None


class Texts:
    def __init__(
        self, space: PromptSpace, exact: bool, keep_whitespace: bool, window: int, max_length: int | None
    ) -> None:
        self._space, self._exact, self._keep = space, exact, keep_whitespace
        self._window, self._max_length = window, max_length
        self._index: dict[str, int] = {}
        self.subjects: list[Subject] = []
        self.items: list[Item] = []

    def add(self, rows: Sequence[Row], control: bool) -> None:
        for number, row in enumerate(rows, 1):
            try:
                texts = self._windows(row)
                subjects = [self._subject(text, control) for text in texts]
            except InputError as error:
                self.items.append(Item(number, row, control, fault=str(error)))
                continue
            for count, (text, subject) in enumerate(zip(texts, subjects, strict=True), 1):
                if (index := self._index.setdefault(subject.text, len(self.subjects))) == len(self.subjects):
                    self.subjects.append(subject)
                elif self.subjects[index].control != control:
                    raise InputError(
                        f"The text at {row.place} is among the controls too. "
                        "A control must be a text that the model cannot have seen. Remove it from one file."
                    )
                window = Window(number=count, of=len(texts)) if len(texts) > 1 else None
                self.items.append(Item(number, row, control, text, index, window))

    def _windows(self, row: Row) -> list[str]:
        if row.fault:
            raise InputError(f"{row.fault[:1].upper()}{row.fault[1:]}.")
        text = checked_text(row.texts["text"], "text", MAX_DOCUMENT_CHARACTERS)
        if len(text.encode()) <= self._window:
            return [text]
        return list(filter(str.strip, windows(self._space.vocabulary, text, self._window))) or [text]

    def _subject(self, text: str, control: bool) -> Subject:
        compared, space = target_bytes(text, self._keep).decode(), self._space
        if compared in self._index:
            known = self.subjects[self._index[compared]]
            return Subject(compared, known.tokens, known.max_length, control)
        tokens = len(space.vocabulary.require_spellable(compared, "text"))
        room = space.max_length + 1 - tokens - self._exact
        if room < (self._max_length or 0):
            raise InputError(
                f"Its {tokens:,} tokens leave no room in the context. Lower --window or --max-length."
            )
        return Subject(compared, tokens, room if self._max_length is None else self._max_length, control)


def windows(vocabulary: Vocabulary, text: str, size: int) -> Iterator[str]:
    """Even parts of at most about `size` tokens, cut between words if possible."""
    tokens = vocabulary.spell(text)
    if len(tokens) <= size:
        yield text
        return
    vocabulary.require_spellable(text.strip(), "text")
    pieces = [vocabulary.pieces[token] for token in tokens]
    data, offsets = b"".join(pieces), [0, *accumulate(map(len, pieces))]
    cuts = [0]
    while (left := len(tokens) - cuts[-1]) > size:
        ideal = cuts[-1] + math.ceil(left / math.ceil(left / size))
        near = range(ideal, (cuts[-1] + ideal) // 2, -1)
        words = (cut for cut in near if pieces[cut][:1].isspace() or pieces[cut - 1][-1:].isspace())
        characters = (
            cut
            for cut in [*near, *range(ideal, min(ideal + 8, len(tokens)))]
            if data[offsets[cut]] & 0xC0 != 0x80
        )
        cuts.append(next(words, None) or next(characters, len(tokens)))
    for start, end in pairwise([*cuts, len(tokens)]):
        yield data[offsets[start] : offsets[end]].decode()
