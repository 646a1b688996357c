"""Which parts of a document have been read, and which are read next."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tersest.auditing.documents.books import Book, effort_key
from tersest.auditing.documents.layout import Wrapping, is_narrow, letters_of
from tersest.auditing.documents.passages import FEWEST_OWN
from tersest.auditing.documents.section_screen import merged, screen_as_given, screen_laid_out
from tersest.auditing.documents.sections import Section, word_end
from tersest.models.base import Model
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.effort import Effort
from tersest.results.recitals import SectionScreen

_JOINED_GAP = 400
"""Characters between two hopeful stretches that cost less to read than a new search for the layout."""
_SHORT_STRETCH, _STEP, _MOST_STARTS = 750, 130, 10
"""Letters in a stretch that may be a quotation, and characters between the starts of its readings."""
_LAYOUT_COST, _FEWEST_SPARE, _SPARE_SHARE = 2000, 4500, 0.1
"""Second readings that find nothing may cost so many tokens, or this share of the document's."""
_USUAL = (None, Wrapping(), Wrapping(70), Wrapping(72), Wrapping(70, is_typed=True))
_HALF_KNOWN, _WELL_KNOWN = 900, 0.7
"""Hopeful characters in a section, which are more than a quotation has, and a share of it that is recited."""


class Part(NamedTuple):
    """Some of a document that is read in one go."""

    book: Book
    section: Section
    hopeful: int = 0
    """If it is read in the model's own layout, how many of its characters must be."""
    wrapping: Wrapping | None = None

    @property
    def key(self) -> int:
        read = self.book.lead_of(self.section), self.book.text_of(self.section)
        return effort_key("section", self.hopeful, self.wrapping, *read)

    @property
    def usual_cost(self) -> int:
        return _LAYOUT_COST if self.hopeful else (self.section.end - self.section.since) // 4

    def read(self, vocabulary: Vocabulary, model: Model) -> dict[int, dict[str, Any]]:
        given = model, vocabulary, self.book.lead_of(self.section), self.book.text_of(self.section)
        screen = (
            screen_laid_out(*given, self.hopeful) if self.hopeful else screen_as_given(*given, self.wrapping)
        )
        return {self.key: {"section": screen}}


def parts(book: Book, efforts: Mapping[int, Effort]) -> list[tuple[Part, SectionScreen | None]]:
    """All that are known to be worth reading, each with what it showed, if it has been read."""

    def screen_of(part: Part) -> SectionScreen | None:
        return efforts[key].section if (key := part.key) in efforts else None

    # Little that a model has learnt stood in a narrow column, and so many line breaks hide what it knows.
    firsts = [
        Part(book, each, 0, Wrapping() if is_narrow(book.text_of(each)) else None) for each in book.sections
    ]
    found = [(part, screen_of(part)) for part in firsts]
    screens = [screen for _, screen in found if screen]
    if len(screens) < len(found):
        return found
    spare = max(_FEWEST_SPARE, _SPARE_SHARE * book.tokens)
    for part in (*_afresh(book, screens), *sorted(_hopeful(book, screens), key=lambda part: -part.hopeful)):
        if spare < part.usual_cost:
            break
        found.append((part, screen := screen_of(part)))
        if screen is None:
            spare -= part.usual_cost
        elif _strength(screen) >= FEWEST_OWN:
            spare += part.usual_cost
        else:
            spare -= efforts[part.key].spent.model_tokens
    if all(screen for _, screen in found):
        found += [(part, screen_of(part)) for part in _rewrapped(firsts, screens, found)]
    return found


def _rewrapped(
    firsts: list[Part], screens: list[SectionScreen], found: list[tuple[Part, SectionScreen | None]]
) -> list[Part]:
    """A model that half knows a text cannot lead the way to its layout, so it is shown the usual ones."""
    recited = merged(
        (part.section.since + each.span[0], part.section.since + each.span[1])
        for part, screen in found
        for each in (screen.recitals if screen else ())
    )
    others = []
    for first, screen in zip(firsts, screens, strict=True):
        since, end = first.section.since, first.section.end
        if sum(stop - start for start, stop in screen.hopeful) < _HALF_KNOWN:
            continue
        covered = sum(max(0, min(end, stop) - max(since, start)) for start, stop in recited)
        if covered < _WELL_KNOWN * (end - since):
            others += [first._replace(wrapping=each) for each in _USUAL if each != first.wrapping]
    return others


def _strength(screen: SectionScreen) -> int:
    return max((len(recital.own) for recital in screen.recitals), default=0)


def _afresh(book: Book, screens: list[SectionScreen]) -> Iterator[Part]:
    """Other text before a quotation hides it, so a short stretch is read again with less and less of that."""
    text = book.row.text
    for section, screen in sorted(
        zip(book.sections, screens, strict=True), key=lambda each: -_strength(each[1])
    ):
        for start, end in ((section.since + a, section.since + b) for a, b in screen.hopeful):
            last = word_end(text, end + _STEP, len(text))
            is_short = len(letters_of(text[start:end])) < _SHORT_STRETCH
            for at in range(start, end - _STEP, _STEP)[:_MOST_STARTS] if is_short else ():
                if (since := word_end(text, at, end)) > section.since:
                    yield Part(book, section._replace(since=since, start=since, end=last))


def _hopeful(book: Book, screens: list[SectionScreen]) -> Iterator[Part]:
    for first in range(0, len(screens), book.together):
        sections = book.sections[first : first + book.together]
        spans = (
            (section.since + start, section.since + end)
            for section, screen in zip(sections, screens[first:], strict=False)
            for start, end in screen.hopeful
        )
        for start, end in merged(spans, _JOINED_GAP):
            yield Part(book, sections[-1]._replace(since=start, start=start), end - start)
