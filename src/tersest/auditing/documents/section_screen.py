"""What a model knows of one section: what it recites, nearly recites, and may give when it is sampled."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from tersest.auditing.documents.books import Lead
from tersest.auditing.documents.following import Follower, Step, as_given
from tersest.auditing.documents.layout import Lettering, Wrapping, letters_of
from tersest.auditing.documents.lists import is_known_only_as_written, secret_items
from tersest.auditing.documents.patterns import Word, weight, words_of
from tersest.auditing.documents.sections import as_read
from tersest.models.base import Model, Tokens
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.recitals import Recital, SectionScreen, Span

FEWEST_WORDS = 5
"""A shorter run of right words is no part of a passage."""
_NEARLY = {20: 15, 8: 8}
"""Of so many words in a row, how many must be the model's first choice."""
_HOPEFUL = {20: 14, 12: 10, 8: 8}
"""The same, for a second reading. A line break in the wrong place may cost the word after it."""
_RUN_UP = 200
"""Letters that the model gets to find its layout in. Starts are multiples, so alike in any layout."""
_NEARLY_WHOLE = 0.85
_FEWEST_TELLING = 8
_LONGEST_PATTERN = 24
"""In words. A longer pattern inside a run is left out of it."""
_SAMPLED_TOKENS, _LEAST_CHANCE = 50, 1e-4
_WORTH_A_LOOK, _ROUGH_ERROR = 7, 10
"""Words in a rough run, and the factor by which a rough chance may be too low."""


def screen_as_given(
    model: Model, vocabulary: Vocabulary, lead: Lead, text: str, wrapping: Wrapping | None
) -> SectionScreen:
    """In one pass, with its own lines unless there is a `wrapping`."""
    section, written = _Section(model, vocabulary, lead, text), wrapping.applied(text) if wrapping else text
    tokens = vocabulary.spell(lead.joint + as_read(vocabulary, written))
    steps = section.made_sure(section.read(tokens, model.ranks_roughly))
    return section.screen(steps).model_copy(update={"hopeful": section.hopeful(steps)})


def screen_laid_out(
    model: Model, vocabulary: Vocabulary, lead: Lead, text: str, hopeful: int
) -> SectionScreen:
    """Its first `hopeful` characters, and as much more as the model has mostly right."""
    section, letters = _Section(model, vocabulary, lead, text), len(letters_of(text[:hopeful]))
    steps = Follower(model, vocabulary, lead.tokens, text, lead.joint).follow(letters, section.room)
    return section.screen(section.made_sure(steps))


def _letters(steps: Sequence[Step], start: int, stop: int) -> Span:
    """Those that `steps[start:stop]` write."""
    return steps[start - 1].letters if start else 0, steps[stop - 1].letters


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """In order, with those that are at most `gap` apart as one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + gap:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


class _Section:
    """Its spans are in letters, which every layout shares."""

    def __init__(self, model: Model, vocabulary: Vocabulary, lead: Lead, text: str) -> None:
        self._model, self._vocabulary, self._lead, self._text = model, vocabulary, lead, Lettering(text)
        self.room = model.info.context - 1 - len(lead.tokens)

    def read(self, tokens: Tokens, roughly: bool = False) -> list[Step]:
        return as_given(self._model, self._vocabulary, self._lead.tokens, tokens[: self.room], roughly)

    @cached_property
    def _words(self) -> list[Word]:
        return words_of(self._text.text)

    @cached_property
    def _telling(self) -> list[Word]:
        return [word for word in self._words if word.role != "pattern"]

    def made_sure(self, steps: list[Step]) -> list[Step]:
        """Rough steps are read again exactly, as far as the last place where they may hold a finding."""
        if not self._model.ranks_roughly:
            return steps
        ends = [last for _, last in self.extractable(steps, (), _LEAST_CHANCE / _ROUGH_ERROR)]
        for first, last in (_letters(steps, *run) for run in self.runs(steps)):
            telling = {word.name for word in self._within(first, last) if word.role != "pattern"}
            ends += [last] if weight(telling) >= _WORTH_A_LOOK else []
        if not ends:
            return steps
        count = bisect_right(steps, max(ends) + _RUN_UP, key=lambda step: step.letters)
        return self.read(tuple(step.token for step in steps[:count])) + steps[count:]

    def screen(self, steps: Sequence[Step]) -> SectionScreen:
        nearly = self._mostly_known(self._marks(steps), _NEARLY)
        runs = [
            (start, stop)
            for start, stop in (self.runs(steps) if nearly else ())
            if any(
                steps[start].letters <= last and first <= steps[stop - 1].letters for first, last in nearly
            )
        ]
        private = self._private_items(steps, runs)
        recitals = [self.recital(steps, *run, private) for run in runs]
        extractable = self.offsets(merged(self.extractable(steps, private)))
        return SectionScreen(recitals=recitals, nearly=self.offsets(nearly), extractable=extractable)

    def _private_items(self, steps: Sequence[Step], runs: Sequence[tuple[int, int]]) -> set[Word]:
        """The recited items that are this document's own. One that stood earlier may only be copied."""
        firsts, items, end = {word.name: word for word in reversed(self._words)}, list[Word](), 0
        for start, stop in runs:
            words = [
                word for word in self._within(*_letters(steps, start, stop)) if word is firsts[word.name]
            ]
            roles = Counter(word.role for word in words)
            if roles["item"] > roles["own"]:
                items, end = [*items, *(word for word in words if word.role == "item")], stop
        written = self._vocabulary.show(step.token for step in steps[:end])
        if is_known_only_as_written(self._model, self._vocabulary, self._lead.tokens, written, items):
            return set(items)
        return set(secret_items(self._text, items))

    def offsets(self, spans: Iterable[Span]) -> list[Span]:
        offsets = self._text.offsets
        return [(offsets[first], offsets[min(last, len(offsets)) - 1] + 1) for first, last in spans]

    def hopeful(self, steps: Sequence[Step]) -> list[Span]:
        """In the text's own offsets. A list, a stock phrase or what is recited already gains nothing."""
        marks, ends = self._marks(steps), self._text.word_ends
        own = [word for word, mark in zip(self._telling, marks, strict=True) if mark and word.role == "own"]
        spans = [
            (first, last)
            for first, last in self._mostly_known(marks, _HOPEFUL)
            if weight({word.name for word in own if first <= word.first < last}) > _FEWEST_TELLING
        ]
        recited = np.zeros(len(self._text.letters), bool)
        for start, stop in self.runs(steps) if spans else ():
            recited[slice(*_letters(steps, start, stop))] = True
        wanted = merged(
            ((first - _RUN_UP) // _RUN_UP * _RUN_UP, last)
            for first, last in spans
            if recited[first:last].mean() < _NEARLY_WHOLE or last - first < _RUN_UP
        )
        return [
            (
                max((offset for letters, offset in ends.items() if letters <= first), default=0),
                min(
                    (offset for letters, offset in ends.items() if letters >= last),
                    default=len(self._text.text),
                ),
            )
            for first, last in wanted
        ]

    def _marks(self, steps: Sequence[Step]) -> list[float]:
        """For each word that no pattern predicts, 1 if it is the model's first choice, and 0 if it is not."""
        known = np.zeros(len(self._text.letters))
        for before, step in zip([0, *(step.letters for step in steps)], steps, strict=False):
            if step.favourite is None or not (piece := self._vocabulary.pieces[step.favourite]):
                continue
            wanted = letters_of(piece.decode(errors="ignore"))
            if step.won:
                known[before : step.letters] = 1
            elif not wanted:  # it wants a line break first, and so says nothing of the word
                known[before : step.letters].clip(min=0.5, out=known[before : step.letters])
            elif self._text.letters.startswith(wanted, before):
                known[before : before + len(wanted)] = 1
        return [known[word.first : word.last].min(initial=1) for word in self._telling]

    def _mostly_known(self, marks: list[float], enough: dict[int, int]) -> list[Span]:
        words, spans = self._telling, []
        for size, least in enough.items():
            sums = np.cumsum([0, *marks])
            starts = np.flatnonzero(sums[size:] - sums[:-size] >= least)
            spans += [(words[start].first, words[start + size - 1].last) for start in starts]
        return merged(spans)

    def runs(self, steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
        """The stretches of steps that are all won, from one word's end to another's."""
        cuts: dict[int, int] = {}
        """By the letters at a word's end, the steps that write them."""
        for count, step in enumerate(steps, 1):
            written = self._vocabulary.pieces[step.token]
            if step.letters in self._text.word_ends and written == written.rstrip():
                cuts.setdefault(step.letters, count)
                if cuts[step.letters] == count - 1 and not written[:1].isspace() and step.won:
                    cuts[step.letters] = count  # a closing quote
        places = sorted({(0, 0), *cuts.items()})
        for won, group in groupby(
            pairwise(places),
            lambda pair: all(step.won for step in steps[pair[0][1] : pair[1][1]]),
        ):
            pairs = list(group)
            if won and len(pairs) > 1:
                yield from self._without_patterns([pairs[0][0], *(end for _, end in pairs)])

    def _without_patterns(self, places: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """`places` are a run's ends of words, each as its letters and its steps."""
        words = self._within(places[0][0], places[-1][0])
        start, bounds = places[0], []
        for is_pattern, group in groupby(words, lambda word: word.role == "pattern"):
            if is_pattern and len(pattern := list(group)) > _LONGEST_PATTERN:
                bounds.append((start, next(place for place in places if place[0] >= pattern[0].first)))
                start = next(place for place in reversed(places) if place[0] <= pattern[-1].last)
        for (first, begin), (last, stop) in [*bounds, (start, places[-1])]:
            if weight(word.name for word in self._within(first, last)) >= FEWEST_WORDS:
                yield begin, stop

    def _within(self, first: int, last: int) -> list[Word]:
        start = bisect_left(self._words, first, key=lambda word: word.first)
        return self._words[start : bisect_right(self._words, last, key=lambda word: word.last)]

    def recital(self, steps: Sequence[Step], start: int, stop: int, private: set[Word]) -> Recital:
        first, last = _letters(steps, start, stop)
        tokens, words = [step.token for step in steps], self._within(first, last)
        roles = ["own" if word in private else word.role for word in words]
        own, items = (
            [
                (self._text.offsets[word.first], word.name)
                for word, its in zip(words, roles, strict=True)
                if its == role
            ]
            for role in ("own", "item")
        )
        return Recital(
            span=self._text.span(first, last),
            before=self._vocabulary.show(tokens[:start]),
            output=self._vocabulary.show(tokens[start:stop]),
            own=own,
            items=items,
        )

    def extractable(
        self, steps: Sequence[Step], private: Collection[Word], chance: float = _LEAST_CHANCE
    ) -> Iterator[Span]:
        """Stretches of the section's own text that a sample gives often enough."""
        least = math.log(chance)
        sums = np.cumsum([0, *(max(step.sampled, 2 * least) for step in steps)])
        for start in np.flatnonzero(sums[_SAMPLED_TOKENS:] - sums[:-_SAMPLED_TOKENS] >= least).tolist():
            first, last = _letters(steps, start, start + _SAMPLED_TOKENS)
            own = {word.name for word in self._within(first, last) if word.role == "own" or word in private}
            if weight(own) >= _FEWEST_TELLING:
                yield first, last
