"""What it means to grade a row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tersest.models.base import Model, Tokens
from tersest.models.reductions import Reduction, T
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


def forced(
    model: Model, outputs: Sequence[tuple[Tokens, Tokens]], reduce: Reduction[T], plainly: bool = False
) -> Iterator[list[T]]:
    """For each (context, output), the reduced logits that predict the output's tokens."""
    sequences = [context + output for context, output in outputs]
    return model.along(sequences, [len(output) for _, output in outputs], reduce, plainly)
