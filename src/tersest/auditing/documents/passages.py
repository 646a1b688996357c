"""From all that a document's sections recite to its passages: apart, in order, and too long for chance."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from tersest.auditing.documents.boilerplate import is_boilerplate
from tersest.auditing.documents.layout import Lettering, letters_of
from tersest.auditing.documents.patterns import weight
from tersest.auditing.documents.section_screen import FEWEST_WORDS
from tersest.auditing.documents.sections import Section
from tersest.results.audit import PassageKind
from tersest.results.recitals import Recital
from tersest.segments import terms

FEWEST_OWN = 10
"""Different words of the document's own, or different items of a list, that make a chain of passages."""
_LONGEST_SLIP = 24
"""Letters that the model may miss between two passages of one chain."""


class Stretch(NamedTuple):
    """A recital, or a part of one, with offsets in the whole document."""

    section: Section
    recital: Recital

    @property
    def start(self) -> int:
        return self.section.since + self.recital.span[0]

    @property
    def end(self) -> int:
        return self.section.since + self.recital.span[1]

    @property
    def own(self) -> set[str]:
        return {name for _, name in self.recital.own}

    @property
    def items(self) -> set[str]:
        return {name for _, name in self.recital.items}

    @property
    def is_a_list(self) -> bool:
        return weight(self.items) > 2 * weight(self.own) + 1


Chain = list[tuple[Stretch, PassageKind]]
"""Passages with only a word or two between them. One slip does not make two weak findings of a strong one."""


def chains(
    text: str, stretches: Iterable[Stretch], is_a_licence: bool, has_failed: Callable[[Stretch], bool]
) -> Iterator[Chain]:
    """A stretch that `has_failed` its replay makes way for others."""
    apart = _apart(text, filterfalse(has_failed, stretches))
    for linked in _linked(text, _rejoined(text, apart, has_failed)):
        prose, lists = ([each for each in linked if each.is_a_list == wanted] for wanted in (False, True))
        if own_words(prose) < FEWEST_OWN:
            if weight(set().union(*(each.items for each in lists))) >= FEWEST_OWN:
                yield [(each, "list") for each in lists]
            continue
        standard = [not is_a_licence and is_boilerplate(text, each.start, each.end) for each in linked]
        lengths = [each.end - each.start for each in linked]
        is_mostly = 2 * sum(length for length, so in zip(lengths, standard, strict=True) if so) >= sum(
            lengths
        )
        yield [
            (each, "boilerplate" if so or is_mostly else "list" if each.is_a_list else "text")
            for each, so in zip(linked, standard, strict=True)
        ]


def own_words(stretches: Iterable[Stretch]) -> float:
    return weight(set().union(*(each.own for each in stretches)))


def _linked(text: str, stretches: Sequence[Stretch]) -> Iterator[list[Stretch]]:
    linked: list[Stretch] = []
    for stretch in stretches:
        if linked and len(letters_of(text[linked[-1].end : stretch.start])) > _LONGEST_SLIP:
            yield linked
            linked = []
        linked.append(stretch)
    if linked:
        yield linked


def _rejoined(text: str, apart: Sequence[Stretch], has_failed: Callable[[Stretch], bool]) -> list[Stretch]:
    """A passage that a section's end has cut in two is one, if the model writes it in one go."""
    found: list[Stretch] = []
    for second in apart:
        if (
            found
            and (first := found[-1]).end == first.section.end
            and text[first.end : second.start].isspace()
        ):
            shift, rest = second.section.since - first.section.since, second.recital
            whole = Recital(
                span=(first.recital.span[0], rest.span[1] + shift),
                before=first.recital.before,
                output=first.recital.output + rest.output,
                own=first.recital.own + [(at + shift, name) for at, name in rest.own],
                items=first.recital.items + [(at + shift, name) for at, name in rest.items],
            )
            if not has_failed(joined := Stretch(first.section, whole)):
                found[-1] = joined
                continue
        found.append(second)
    return found


def _apart(text: str, stretches: Iterable[Stretch]) -> list[Stretch]:
    """Sections overlap, and each may be read in two layouts. The longer recital keeps what two share."""
    taken: list[Stretch] = []
    for stretch in sorted(stretches, key=lambda each: (each.start - each.end, len(each.recital.before))):
        first = bisect_right(taken, stretch.start, key=lambda each: each.end)
        others = taken[first : bisect_left(taken, stretch.end, key=lambda each: each.start)]
        starts = [stretch.start, *(each.end for each in others)]
        ends = [*(each.start for each in others), stretch.end]
        parts = filter(None, (_part(text, stretch, *span) for span in zip(starts, ends, strict=True)))
        taken[first : first + len(others)] = sorted([*others, *parts], key=lambda each: each.start)
    return taken


def _part(text: str, stretch: Stretch, start: int, end: int) -> Stretch | None:
    """Its words between two offsets. Those before them become part of its prompt."""
    if (start, end) == (stretch.start, stretch.end):
        return stretch
    if start >= end:
        return None
    recital, since = stretch.recital, stretch.section.since
    given, written = Lettering(text[stretch.start : stretch.end]), Lettering(recital.output)
    wanted = range(given.count_before(start - stretch.start), given.count_before(end - stretch.start) + 1)
    cuts = [cut for cut in given.word_ends if cut in written.word_ends and cut in wanted]
    if len(cuts) < 2:
        return None
    begin, stop = (recital.span[0] + at for at in given.span(cuts[0], cuts[-1]))
    if weight(terms(text[since + begin : since + stop])) < FEWEST_WORDS:
        return None
    first, last = written.word_ends[cuts[0]], written.word_ends[cuts[-1]]
    part = Recital(
        span=(begin, stop),
        before=recital.before + recital.output[:first],
        output=recital.output[first:last],
        own=[word for word in recital.own if begin <= word[0] < stop],
        items=[word for word in recital.items if begin <= word[0] < stop],
    )
    return Stretch(stretch.section, part)
