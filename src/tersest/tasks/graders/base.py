"""What it means to grade a row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tersest.models.base import Tokens
from tersest.tasks.pairs import Pair


class Grade(NamedTuple):
    passed: bool | None
    """None if a check gave no verdict."""
    margin: float
    """How comfortably the row passed, or below 0 how badly it failed. It only guides the search."""
    loss: float | None = None
    slack: float = 0.0
    """How far the loss could lie from the plain path's."""


class Question(NamedTuple):
    context: Tokens
    pair: Pair


Grades = Iterator[tuple[int, Grade]]


class Grader(Protocol):
    def room(self, pair: Pair) -> int:
        """The positions that the context must leave for the output."""

    def steps(self, pair: Pair) -> int:
        """The positions that grading is likely to take beyond the context."""

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        """Each question's index and grade, in any order. A thin margin is settled on the plain path."""


class Scoring(ABC):
    """A grader that compares probabilities, and so must redo the near ties on the plain path."""

    @abstractmethod
    def scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade, bool]]:
        """Each question's grade, in order, and whether its margin is thin."""

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        redo = []
        for index, (grade, thin) in enumerate(self.scored(questions, plainly)):
            if thin and not plainly:
                redo.append(index)
            else:
                yield index, grade
        if redo:
            again = self.scored([questions[index] for index in redo], True)
            yield from ((index, grade) for index, (grade, _) in zip(redo, again, strict=True))
