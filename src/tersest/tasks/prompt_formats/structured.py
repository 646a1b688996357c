"""A prompt in JSON or YAML, as the paths to its texts. Each format's reader finds those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.tasks.prompt_formats import documents
from tersest.tasks.prompt_formats.base import Part, PromptFile, Turn
from tersest.tasks.prompt_formats.documents import Language, Path


class Slot(NamedTuple):
    part: Part
    text: Path
    alone: Path | None = None
    """What goes if this part does, and others of its turn stay. With none, its text is emptied."""
    last: Path | None = None
    """What goes if the whole turn does. With none, each part goes as if alone."""


class TurnList(NamedTuple):
    """A list that can take more turns."""

    path: Path
    length: int
    record: Callable[[Turn], Any]


@dataclass(frozen=True, kw_only=True)
class Structured(PromptFile):
    kind: Language
    slots: tuple[Slot, ...]
    turn_list: TurnList | None = None
    around: tuple[str, str] = ("", "")
    """The Markdown fence or the comments before and after it, as it may have been copied with."""

    @property
    def takes_more_turns(self) -> bool:
        return self.turn_list is not None

    def with_turns(self, index: int, turns: Sequence[Turn]) -> str:
        assert self.turn_list is not None
        path, length, record = self.turn_list
        later = (slot.text for slot in self.slots[self._first_part(index) :])
        place = next((text[len(path)] for text in later if text[: len(path)] == path), length)
        return documents.extended(self.document, self.kind, path, place, list(map(record, turns))).join(
            self.around
        )

    def line(self, turn: int, within: int = 1) -> int:
        path = self.slots[self._first_part(turn)].text
        return self.around[0].count("\n") + documents.line_of(self.document, self.kind, path, within)

    @property
    def document(self) -> str:
        return self.source.removeprefix(self.around[0]).removesuffix(self.around[1])

    def _with(self, contents: Sequence[str | None]) -> str:
        pairs = list(zip(self.slots, contents, strict=True))
        staying = {slot.part.turn for slot, content in pairs if content is not None}
        texts, dropped = dict[Path, str](), list[Path]()
        for slot, content in pairs:
            if content is not None:
                if content != slot.part.content and not slot.part.whole:
                    texts[slot.text] = content
            elif gone := slot.alone if slot.part.turn in staying else slot.last or slot.alone:
                dropped.append(gone)
            else:
                texts[slot.text] = ""
        return documents.edited(self.document, self.kind, texts, dict.fromkeys(dropped)).join(self.around)


def text_at(document: Any, path: Path, what: str) -> str:
    text = documents.at(document, path)
    if not isinstance(text, str):
        raise InputError(f"The {what} of the prompt must be text. Put it in quotes.")
    return checked_text(text, what)
