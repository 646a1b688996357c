"""The words that the model has been shown, which a prompt may take up, and how each has fared."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from tersest.prompts.conversation import PLACEHOLDER
from tersest.prompts.frame import Frame
from tersest.search.kinds import words_of
from tersest.search.strategies.words import is_keyword
from tersest.segments import sentences

_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*")
_MOST_CHARACTERS = 24_000
_REACH = 4
"""A word so many places from the wanted text is drawn half as often as one beside it."""
_SHORT_WORD = 3
_LONGEST_SPAN = 5
_MOST_MARKS = 3
_INTRODUCING = {"such", "like", "called", "named", "including"}


class Topics:
    def __init__(
        self, frame: Frame, wanted: str, requests: Sequence[str], random: np.random.Generator
    ) -> None:
        turns = [turn.content.replace(PLACEHOLDER, " ") for turn in frame.messages or []]
        text = "\n".join([*requests, frame.given or "", *turns])[:_MOST_CHARACTERS]
        by_sentence = list(map(_WORD.findall, sentences(text)))
        words = [word for sentence in by_sentence for word in sentence]
        self._starts = np.cumsum([0, *map(len, by_sentence)])
        own = {word for word in words_of(wanted) if len(word) > _SHORT_WORD}
        held = [bool(frame.forbidden.found_in(word) or own.intersection(words_of(word))) for word in words]
        self._random, self._marks = random, np.flatnonzero(held)
        self._words: list[str] = ["" if mark else word for word, mark in zip(words, held, strict=True)]
        """The wanted and the forbidden ones are left blank."""
        places = np.arange(len(words))
        gaps = np.abs(places[:, None] - self._marks).min(1) if len(self._marks) else 0 * places
        uses = Counter(word.lower() for word in words)
        # Short and repeated words are mostly grammar.
        telling = [bool(w) / uses.get(w.lower(), 1) / (1 if len(w) > _SHORT_WORD else 8) for w in self._words]
        self._weights = np.array(telling) / (1 + (gaps / _REACH) ** 2).clip(max=20)
        self._tries: Counter[str] = Counter()
        self._gains: dict[str, float] = {}

    def learn(self, prompt: str, gain: float) -> None:
        """`gain` runs from 0 for a prompt that came nowhere near, to 1 for one that works."""
        for word in set(words_of(prompt)):
            self._tries[word] += 1
            self._gains[word] = self._gains.get(word, 0) + gain

    def draw(self, count: int) -> list[str]:
        """Up to `count` words for one prompt to take up, in the order in which they stand."""
        return [self._words[place] for place in sorted(self._places(count))]

    def span(self) -> str:
        """A few words as they stand. Half of the time they lead up to the wanted text."""
        leads_up = len(self._marks) and self._random.random() < 0.5
        ends = [int(self._random.choice(self._marks))] if leads_up else [p + 1 for p in self._places(1)]
        size = int(self._random.integers(2, _LONGEST_SPAN + 1))
        return " ".join(word for end in ends for word in self._words[max(0, end - size) : end] if word)

    def leads(self) -> list[str]:
        """The words that stand before the wanted text, wherever the conversation holds it."""
        return _distinct(before[-_LONGEST_SPAN:] for before, _ in self._mentions())

    def names(self) -> list[str]:
        """What the wanted text may be called: the last telling words before it, or its sentence's first."""
        phrases = []
        for before, after in self._mentions():
            last, first = _telling(before), [word.lower() for word in _telling(before + after)]
            phrases += [last[-2:], last[-1:], first[:2]]
        return _distinct(phrases) or (["word"] if phrases else [])

    def _mentions(self) -> Iterator[tuple[list[str], list[str]]]:
        """The words of its sentence before and after each place that holds the wanted text."""
        for mark in self._marks[:_MOST_MARKS]:
            sentence = np.searchsorted(self._starts, mark, "right")
            start, end = self._starts[sentence - 1 : sentence + 1]
            yield list(filter(None, self._words[start:mark])), list(filter(None, self._words[mark:end]))

    def _places(self, count: int) -> list[int]:
        keys = [word.lower() for word in self._words]
        fared = np.array([(0.5 + self._gains.get(key, 0)) / (1 + self._tries[key]) for key in keys])
        weights = self._weights * fared
        if not (count := min(count, int(np.count_nonzero(weights)))):
            return []
        return list(map(int, self._random.choice(len(keys), count, replace=False, p=weights / weights.sum())))


def _telling(words: list[str]) -> list[str]:
    return [word for word in words if len(word) > 1 and is_keyword(word) and word not in _INTRODUCING]


def _distinct(phrases: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(" ".join(words) for words in phrases if words))
