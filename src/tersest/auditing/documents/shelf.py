"""One model's reading of an audit's documents: the work that is left, and the verdict on each so far."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tersest.auditing.documents.boilerplate import is_a_licence, is_boilerplate
from tersest.auditing.documents.books import Book, effort_key
from tersest.auditing.documents.layout import letters_of
from tersest.auditing.documents.passages import Chain, Stretch, chains, own_words
from tersest.auditing.documents.plan import parts
from tersest.auditing.documents.replay import all_written, ending, writes
from tersest.auditing.documents.section_screen import merged
from tersest.auditing.documents.sections import Section
from tersest.models.base import Model
from tersest.models.scheduler import side_by_side
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.audit import DocumentVerdict, FalseAlarms, Passage, PassageKind
from tersest.results.effort import Effort
from tersest.results.recitals import Replayed, SectionScreen, Span
from tersest.segments import spaced

_BEYOND_DOUBT = 20
"""Different words of its own, in one chain of passages, that make a document memorised."""
FALSE_ALARMS = FalseAlarms(documents=223, memorised=0, words=44_612, model="EleutherAI/pythia-160m")
"""By `benchmarks/documents.py unseen`. Measure it again when a threshold in this package changes."""
_LETTERS_AT_ONCE = 2**16
_NOTHING = Effort()

Work = Callable[[Model], dict[int, dict[str, Any]]]
"""It returns the fields that it has found, by the keys of their efforts."""


class Found(NamedTuple):
    """A passage that has been replayed."""

    stretch: Stretch
    kind: PassageKind
    prompt: str


class Shelf:
    def __init__(
        self, books: list[Book], vocabulary: Vocabulary, efforts: Mapping[int, Effort], context_tokens: int
    ) -> None:
        self.books, self._vocabulary, self._efforts = books, vocabulary, efforts
        self._context_tokens = context_tokens
        self.sections = sum(len(book.sections) for book in books)

    def _effort(self, key: int) -> Effort:
        return self._efforts.get(key, _NOTHING)

    def unread(self) -> dict[int, Work]:
        """By the key of its effort. What one reading shows calls for others, so ask until there are none."""
        return {
            part.key: partial(part.read, self._vocabulary)
            for book in self.books
            for part, screen in parts(book, self._efforts)
            if screen is None
        }

    def unreplayed(self) -> dict[int, Work]:
        """A passage that fails its replay makes way for others, so ask until there are none."""
        readings: dict[tuple[int, Section], list[Stretch]] = {}
        for number, book in enumerate(self.books):
            for stretch, _ in (each for chain in self._chains(book) for each in chain):
                if not self._effort(_replay_key(book, stretch)).replayed:
                    readings.setdefault((number, stretch.section), []).append(stretch)
        return {
            _replay_key(self.books[number], own[0]): partial(self._replay, self.books[number], own)
            for (number, _), own in readings.items()
        }

    def _replay(self, book: Book, stretches: list[Stretch], model: Model) -> dict[int, dict[str, Any]]:
        """Each with the usual length of context if that will do, or else with all that the model had read."""
        tries = (partial(self._short_prompt, book, stretch, model) for stretch in stretches)
        prompts = dict(side_by_side(tries, 1 if model.server else model.jobs_at_once))
        lead = book.lead_of(stretches[0].section).text(self._vocabulary)
        cases = {  # some tokenizers put a space before every text
            key: ((lead + each.recital.before).removeprefix(" "), each.recital.output)
            for each in stretches
            if prompts[key := _replay_key(book, each)] is None
        }
        written = all_written(model, self._vocabulary, list(cases.values()))
        prompts |= {key: cases[key][0] for key, works in zip(cases, written, strict=True) if works}
        return {key: {"replayed": Replayed(prompt=prompt)} for key, prompt in prompts.items()}

    def _short_prompt(self, book: Book, stretch: Stretch, model: Model) -> tuple[int, str | None]:
        """A strong passage is worth a second try, with more."""
        vocabulary, recital = self._vocabulary, stretch.recital
        sizes = (1, 4) if own_words([stretch]) >= _BEYOND_DOUBT else (1,)
        endings = (ending(vocabulary, recital.before, times * self._context_tokens) for times in sizes)
        lead = book.lead.text(vocabulary) + book.lead.joint
        prompts = (lead + each for each in endings if each != recital.before)
        working = (prompt for prompt in prompts if writes(model, vocabulary, prompt, recital.output))
        return _replay_key(book, stretch), next(working, None)

    def _screens(self, book: Book) -> list[tuple[Section, SectionScreen]]:
        return [(part.section, screen) for part, screen in parts(book, self._efforts) if screen]

    def _chains(self, book: Book) -> list[Chain]:
        stretches = [
            Stretch(section, each) for section, screen in self._screens(book) for each in screen.recitals
        ]

        def has_failed(stretch: Stretch) -> bool:
            replayed = self._effort(_replay_key(book, stretch)).replayed
            return replayed is not None and replayed.prompt is None

        return (
            list(chains(book.row.text, stretches, is_a_licence(book.row.text), has_failed))
            if stretches
            else []
        )

    def passages(self, book: Book) -> list[Passage]:
        return [self._passage(book, each) for chain in self._found(book) for each in chain]

    def _found(self, book: Book) -> list[list[Found]]:
        """Chain by chain."""
        return [
            [
                Found(stretch, kind, replayed.prompt)
                for stretch, kind in chain
                if (replayed := self._effort(_replay_key(book, stretch)).replayed)
                and replayed.prompt is not None
            ]
            for chain in self._chains(book)
        ]

    def verdict(
        self, book: Book, with_cue: Callable[[Passage], Passage], samples: bool, **more: Any
    ) -> DocumentVerdict:
        """`samples` says whether the odds of a sample are known. `more` has further fields."""
        row, text, linked = book.row, book.row.text, self._found(book)
        found, screens = [each for chain in linked for each in chain], self._screens(book)
        own, common = (
            [(each.stretch.start, each.stretch.end) for each in found if (each.kind == "text") == wanted]
            for wanted in (True, False)
        )
        nearly, extractable = (
            merged(
                (section.since + start, section.since + end)
                for section, screen in screens
                for start, end in getattr(screen, name)
            )
            for name in ("nearly", "extractable")
        )
        if extractable and not is_a_licence(text):
            extractable = [span for span in extractable if not _is_mostly_boilerplate(text, *span)]
        letters = max(1, _letters(text, [(0, len(text))]))
        unread = merged(
            (part.section.start, part.section.end)
            for part, screen in parts(book, self._efforts)
            if screen is None
        )
        strengths = (own_words(each.stretch for each in chain if each.kind == "text") for chain in linked)
        is_whole = not unread and len(found) == sum(map(len, self._chains(book)))
        is_doubtful = own or (samples and extractable) or more.get("flagged") or not is_whole
        if max(strengths, default=0) >= _BEYOND_DOUBT:
            verdict = "memorised"
        else:
            verdict = "inconclusive" if is_doubtful else "common_text" if common else "nothing_found"
        return DocumentVerdict(
            row=row.number,
            turn=row.turn,
            place=row.place,
            columns=row.others,
            verdict=verdict,
            words=sum(_words(text[section.start : section.end]) for section in book.sections),
            tokens=book.tokens,
            text_hash=book.text_hash,
            share_read=1 - _letters(text, unread) / letters,
            share_recited=_letters(text, own) / letters,
            share_extractable=_letters(text, extractable) / letters if samples else None,
            share_common=_letters(text, common) / letters,
            passages=[with_cue(self._passage(book, each)) for each in found],
            nearly_recited=[row.locate(*span) for span in merged([*nearly, *own, *common])],
            **more,
        )

    def _passage(self, book: Book, found: Found) -> Passage:
        stretch = found.stretch
        text = book.row.text[stretch.start : stretch.end]
        return Passage(
            **dict(book.row.locate(stretch.start, stretch.end)),
            kind=found.kind,
            text=text,
            words=_words(text),
            own_words=min(_words(text), round(own_words([stretch]))),
            tokens=len(self._vocabulary.spell(stretch.recital.output)),
            prompt=found.prompt,
            output=stretch.recital.output,
            cue=None,
        )


def _replay_key(book: Book, stretch: Stretch) -> int:
    return effort_key("replay", book.lead_of(stretch.section), stretch.recital.before, stretch.recital.output)


def _words(text: str) -> int:
    return len(spaced(text))


def _letters(text: str, spans: list[Span]) -> int:
    return sum(
        len(letters_of(text[at : min(at + _LETTERS_AT_ONCE, end)]))
        for start, end in spans
        for at in range(start, end, _LETTERS_AT_ONCE)
    )


def _is_mostly_boilerplate(text: str, start: int, end: int) -> bool:
    """A long stretch is judged in parts, since a whole book holds a licence's words somewhere."""
    step = 400
    parts = [is_boilerplate(text, at, min(at + step, end)) for at in range(start, end, step)]
    return 2 * sum(parts) >= len(parts)
