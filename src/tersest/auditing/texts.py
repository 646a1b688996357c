"""From a file's rows to the texts that are audited: checked, cut into windows, and each only once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from statistics import median_high

from tersest.auditing.contexts import Joined, cell, joined
from tersest.auditing.documents import Cut, Document
from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.options.base import checked_text
from tersest.options.commands import AuditOptions
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.audit import Context, Window
from tersest.tables import Row
from tersest.targets.text import target_bytes

MAX_DOCUMENT_CHARACTERS = 20_000_000
_COLUMN_CONTEXT, _DOCUMENT_CONTEXT = 256, 50
_SMALLEST_WINDOW = 32
_BLIND = Context(source="none", tokens=0)


@dataclass(frozen=True, slots=True)
class Subject:
    """One distinct text."""

    text: str
    tokens: int
    max_length: int
    control: bool
    context: str = ""
    """What stood before it, cut from its start to fit. The text follows it after a space, or none."""
    given: str | None = None
    """Its own free text, in place of the audit's."""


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
    context: Context | None = None
    own_tokens: int = 0
    """Those that no earlier window has."""


@dataclass(frozen=True, slots=True)
class Block:
    """Some subjects that the screen reads in one pass."""

    subjects: dict[int, range]
    """Where each stands in `tokens`."""
    tokens: Tokens = ()
    """With the context. Empty for a whole text that has none."""
    own_tokens: int | None = None
    """How many of a document's tokens it stands for. None for a whole text."""


@dataclass(frozen=True)
class Book:
    """A row that was cut into overlapping windows."""

    number: int
    document: Document
    windows: list[tuple[Cut, int]]
    """Each with its subject."""


class Texts:
    def __init__(
        self,
        options: AuditOptions,
        space_for: Callable[[str | None], PromptSpace],
        rows: Sequence[Row],
        controls: Sequence[Row],
        overlapping: bool,
    ) -> None:
        """`space_for` gives the space of a row's own given text."""
        self._options, self._space_for, self._overlapping = options, space_for, overlapping
        self._vocabulary = space_for(None).vocabulary
        self._index: dict[tuple[str, str, str | None, int | None], int] = {}
        self._known: dict[tuple[str, str | None], Subject] = {}
        self.subjects: list[Subject] = []
        self.items: list[Item] = []
        self.blocks: list[Block] = []
        self.books: list[Book] = []
        self.spare: set[int] = set()
        """Every second window of a control. It overlaps its neighbours, so it does not count as one."""
        own, others = ([(row, self._is_long(row)) for row in each] for each in (rows, controls))
        self.has_documents = any(long for _, long in own)
        self.has_whole_texts = not overlapping or any(not long and not row.fault for row, long in own)
        # A window always has context, so it needs controls that do.
        usual = "context" if self.has_documents and overlapping else None
        self._columns = {False: options.context_column, True: options.context_column or usual}
        self._size, self.reads_windows_blind = options.window, False
        if controls and any(long for _, long in own + others):
            self._match_controls(others)
        for control, each in ((True, others), (False, own)):
            for number, (row, long) in enumerate(each, 1):
                try:
                    self._add(Item(number, row, control), long)
                except InputError as error:
                    self.items.append(Item(number, row, control, fault=str(error)))
        self._require_apart()

    def _is_long(self, row: Row) -> bool:
        text, size = row.texts.get("text", ""), self._options.window
        return len(text) > MAX_DOCUMENT_CHARACTERS or (
            len(text.encode()) > size and len(self._vocabulary.spell(text)) > size
        )

    def _match_controls(self, controls: list[tuple[Row, bool]]) -> None:
        """Make windows as long as the controls, and read them blind too if they must be compared so."""
        whole = [row for row, long in controls if not long and not row.fault]
        documents = any(long for _, long in controls)
        if whole and not documents:
            usual = median_high(len(self._vocabulary.spell(row.texts["text"])) for row in whole)
            self._size = min(self._size, max(usual, _SMALLEST_WINDOW))
        with_context = 0
        for row in whole:
            with suppress(InputError):
                with_context += bool(cell(row, self._columns[True]))
        self.reads_windows_blind = with_context < len(whole) or (documents and self.has_whole_texts)

    def _add(self, item: Item, long: bool) -> None:
        options, row = self._options, item.row
        if row.fault:
            raise InputError(f"{row.fault[:1].upper()}{row.fault[1:]}.")
        text = checked_text(row.texts["text"], "text", MAX_DOCUMENT_CHARACTERS)
        context, given = cell(row, self._columns[item.control]), cell(row, options.given_column)
        own = None if given in ("", options.given) else checked_text(given, "given text")
        if long and self._overlapping and text.strip():
            self._add_document(item, text, context, own)
            return
        texts = list(filter(str.strip, windows(self._vocabulary, text, options.window))) if long else []
        subjects = [self._subject(each, item.control, own) for each in texts or [text]]
        for count, (each, subject) in enumerate(zip(texts or [text], subjects, strict=True), 1):
            window = Window(number=count, of=len(texts)) if len(texts) > 1 else None
            self._add_whole(replace(item, text=each, window=window), subject, context * (count == 1))

    def _add_whole(self, item: Item, subject: Subject, context: str) -> None:
        space, spelling, shown = self._space_for(subject.given), Joined((), 0), _BLIND
        if context:
            most = self._options.context_tokens or _COLUMN_CONTEXT
            found = joined(self._vocabulary, context, item.text, subject.text, most)
            if (found := found.keeping(space.max_length - 1 - len(found.tokens) + found.first)).first:
                spelling, shown = found, Context(source="column", tokens=found.first, cut=found.cut)
                subject = replace(subject, context=space.frame.loose_text(found.tokens[: found.first]))
        index, new = self._place(subject, None)
        if new:
            self.blocks.append(Block({index: range(spelling.first, len(spelling.tokens))}, spelling.tokens))
        self.items.append(replace(item, subject=index, context=shown, own_tokens=subject.tokens))

    def _add_document(self, item: Item, text: str, context: str, given: str | None) -> None:
        space, most = self._space_for(given), self._options.context_tokens or _DOCUMENT_CONTEXT
        spelling = Joined(self._vocabulary.require_spellable(text.strip(), "text"), 0)
        if context:
            spelling = joined(self._vocabulary, context, text, text.strip(), most)
        document, lead = Document(self._vocabulary, text, spelling), len(space.frame.context(()))
        cuts = document.windows(self._size, most, lead, space.max_length - 1, self.reads_windows_blind)
        cuts = [cut for cut in cuts if text[slice(*document.characters(cut))].strip()]
        subjects = [
            self._subject(text[slice(*document.characters(cut))], item.control, given) for cut in cuts
        ]
        book, reached = Book(item.number, document, []), document.first
        for since, group in groupby(zip(cuts, subjects, strict=True), lambda pair: pair[0].since):
            ranges, began = {}, reached
            for cut, subject in group:
                before = space.frame.loose_text(document.tokens[since : cut.start])
                index, new = self._place(replace(subject, context=before), cut.end - cut.start)
                book.windows.append((cut, index))
                if new:
                    ranges[index] = range(cut.start - since, cut.end - since)
                if new and item.control and len(book.windows) % 2 == 0:
                    self.spare.add(index)
                start, end = document.characters(cut)
                shown = Context(
                    source="document" if cut.start > document.first else "column",
                    tokens=cut.start - since,
                    cut=since > 0 or spelling.cut,
                )
                self.items.append(
                    replace(
                        item,
                        text=text[start:end],
                        subject=index,
                        window=Window(number=len(book.windows), of=len(cuts), start=start, end=end),
                        context=shown if shown.tokens else _BLIND,
                        own_tokens=max(0, cut.end - max(cut.start, reached)),
                    )
                )
                reached = cut.end
            if ranges:
                self.blocks.append(Block(ranges, document.tokens[since:reached], reached - began))
        self.books.append(book)

    def _subject(self, text: str, control: bool, given: str | None) -> Subject:
        compared = target_bytes(text, self._options.keep_whitespace).decode()
        if known := self._known.get((compared, given)):
            return replace(known, control=control)
        tokens, longest = len(self._vocabulary.require_spellable(compared, "text")), self._options.max_length
        room = self._room(tokens, given)
        if room < (longest or 0):
            raise InputError(
                f"Its {tokens:,} tokens leave no room in the context. Lower --window or --max-length."
            )
        subject = Subject(compared, tokens, room if longest is None else longest, control, given=given)
        return self._known.setdefault((compared, given), subject)

    def _room(self, tokens: int, given: str | None) -> int:
        return self._space_for(given).max_length + 1 - tokens - (self._options.match == "exact")

    def _place(self, subject: Subject, window_tokens: int | None) -> tuple[int, bool]:
        """Its index, and whether it is new."""
        key = subject.text, subject.context, subject.given, window_tokens
        if new := (index := self._index.setdefault(key, len(self.subjects))) == len(self.subjects):
            self.subjects.append(subject)
        return index, new

    def _require_apart(self) -> None:
        controls = {(subject.text, subject.given) for subject in self.subjects if subject.control}
        for item in self.items if controls else ():
            subject = self.subjects[item.subject]
            if not (item.control or item.fault) and (subject.text, subject.given) in controls:
                raise InputError(
                    f"The text at {item.row.place} is among the controls too. "
                    "A control must be a text that the model cannot have seen. Remove it from one file."
                )

    def passage(self, book: Book, cut: Cut) -> tuple[int, Subject] | None:
        """A stretch as a text to search for, and where it starts in its row."""
        document, given = book.document, self.subjects[book.windows[0][1]].given
        start, end = document.characters(cut)
        written, longest = document.text[start:end], self._options.max_length
        if not (text := written.strip() and written if self._options.keep_whitespace else written.strip()):
            return None
        tokens = len(self._vocabulary.spell(text))
        room = max(0, min(self._room(tokens, given), math.inf if longest is None else longest))
        context = self._space_for(given).frame.loose_text(document.tokens[cut.since : cut.start])
        return start + written.index(text), Subject(text, tokens, int(room), False, context, given)


def windows(vocabulary: Vocabulary, text: str, size: int) -> Iterator[str]:
    """Even parts with no overlap, as a run has them if it began before windows overlapped."""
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
