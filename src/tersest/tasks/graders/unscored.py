"""Grading by labels on a server that cannot score them: by its likeliest first tokens, or by its text."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from tersest.models.base import Remote
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome
from tersest.tasks.graders.base import Grade, Grader, Grades, Question
from tersest.tasks.graders.matching import has_ended, is_whole
from tersest.tasks.pairs import Pair

_UNRIVALLED = 10.0
"""The lead of a label when no other is listed. It only guides the search."""


def told_apart_at_once(labels: Sequence[str]) -> bool:
    """Whether no label begins as another does, so that any first token belongs to at most one."""
    return not any(a[:2].casefold().startswith(b[:2].casefold()) for a, b in permutations(labels, 2))


class Openings:
    """A label's mass is that of the listed tokens which begin it, and no other, as written or capitalised."""

    def __init__(self, model: Remote, labels: Sequence[str], by_text: Grader) -> None:
        """`by_text` grades a row whose reply lists no label, or only one token."""
        self._model, self._by_text = model, by_text
        self._forms = {label: (label, label[0].upper() + label[1:]) for label in labels}

    def room(self, pair: Pair) -> int:
        return 2

    def steps(self, pair: Pair) -> int:
        return 0

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        thin: list[int] = []
        unlisted: list[int] = []
        for index, (grade, near) in enumerate(self._scored(questions, plainly)):
            if grade is None or (near and not plainly):
                (thin if near else unlisted).append(index)
            else:
                yield index, grade
        for indices, grader, alone in ((thin, self, True), (unlisted, self._by_text, plainly)):
            if indices:
                again = grader.grade([questions[index] for index in indices], alone)
                yield from ((indices[place], grade) for place, grade in again)

    def _scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade | None, bool]]:
        listed = self._model.openings((question.context for question in questions), plainly)
        for question, tokens in zip(questions, listed, strict=True):
            masses = dict.fromkeys(self._forms, -np.inf)
            for token, logprob in (tokens or {}).items():
                if len(owners := self._owners(token.strip())) == 1:
                    masses[owners[0]] = float(np.logaddexp(masses[owners[0]], logprob))
            right, rival = masses.pop(question.pair.answer or ""), max(masses.values())
            if tokens is None:
                yield Grade(None, -_UNRIVALLED), False
            elif len(tokens) < 2 or max(right, rival) == -np.inf:
                yield None, False
            else:
                lead = min(max(right - rival, -_UNRIVALLED), _UNRIVALLED)
                yield Grade(right > rival, round(lead, 3)), abs(right - rival) < self._model.tolerance

    def _owners(self, start: str) -> list[str]:
        return [
            label for label, forms in self._forms.items() if any(form.startswith(start) for form in forms)
        ]


class Names(Checked):
    """Outputs in which `answer` is the first of the labels to stand as a word, in any letter case."""

    def __init__(self, answer: str, labels: Sequence[str]) -> None:
        super().__init__()
        self._answer, self._longest = answer.casefold(), max(map(len, labels))
        self._labels = [re.compile(_named(label), re.IGNORECASE) for label in labels]

    def check(self, text: str) -> Outcome:
        named = self._first(text)
        return Outcome.of(bool(named and named[0].casefold() == self._answer), 0.5 if named else 1.0)

    def foresee(self, seen: bytes) -> Verdict | None:
        named = self._first(text := self.text(seen))
        # Until then it could still grow into another word, or into a longer label.
        return self.check(text).verdict if named and has_ended(text, named.start() + self._longest) else None

    def _first(self, text: str) -> re.Match[str] | None:
        found = (each for label in self._labels for each in label.finditer(text))
        whole = (each for each in found if is_whole(text, *each.span()))
        return min(whole, key=lambda each: (each.start(), -each.end()), default=None)


def _named(label: str) -> str:
    """In "It is a C", the article is not the label A."""
    return r"(?-i:A|a(?!\s+\w))" if label == "A" else re.escape(label)
