"""A draft model grades several proposals on a few rows, and only the best enter the race."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from tersest.errors import InputError
from tersest.models import scheduler
from tersest.models.base import Tokens
from tersest.search.drafting.batching import without_waiting
from tersest.search.drafting.model import DraftModel, Rehearsal
from tersest.search.drafting.sieve import Sieve
from tersest.tasks.graders.base import Grade, Question
from tersest.tasks.graders.forced import Choices, Likelihood
from tersest.tasks.standings import Entrant, Standings
from tersest.tasks.templates import TemplateFault

_DRAWS = 4
_ROWS = 6
_AWAITED = 32
"""The prompts passed last, whose grades by the large model will say how well the two agree."""
Propose = Callable[[], Sequence[Tokens | str]]


class Heats:
    """The draft goes by the rows' own answers, so it runs no check. Its grades are kept nowhere."""

    def __init__(self, draft: DraftModel, standings: Standings, labels: Sequence[str]) -> None:
        self._standings, self._task = standings, standings.task
        task, own = standings.task, draft.space_like(standings.task.space)
        self.space = Rehearsal(task.space, own, None).space
        """For strategies to write in."""
        self._placement, self._room = replace(task.placement, frame=own.frame), own.model.info.context
        self._rows = [row for row in task.originals(task.searched[:_ROWS]) if task.pairs[row].answer]
        by_label = labels or task.pairs[0].choices
        self._grader = Choices(own, ()) if by_label else Likelihood(own, per_token=True, alpha=None)
        self._labels = tuple(labels)
        self._sieve = Sieve[str](lambda texts: without_waiting(partial(self._losses, texts)), least=1)
        self._passed: deque[str] = deque(maxlen=_AWAITED)

    def best_of(self, propose: Propose) -> list[str]:
        """The best new prompts of several calls, best first."""
        task = self._task
        graded = {text: grades for text in self._passed if (grades := task.known(text, self._rows))}
        self._sieve.learn({text: _loss(grades) for text, grades in graded.items()})
        draws = _DRAWS if self._rows and not self._sieve.is_useless else 1
        proposed = (each for _ in range(draws) for each in propose())
        texts = [each if isinstance(each, str) else task.space.frame.loose_text(each) for each in proposed]
        new = [text for text in dict.fromkeys(texts) if not task.grades.get(text)]
        passed = self._sieve.split(new, self._price)[0] if self._rows else new
        self._passed += passed
        return passed or texts[:1]

    def _price(self, text: str) -> float:
        return self._standings.price(Entrant(text, self._task.space.vocabulary.spell(text), "draft"))

    def _losses(self, texts: list[str]) -> list[float]:
        asked = {text: questions for text in texts if (questions := self._questions(text))}
        scored = self._grader.scored([question for own in asked.values() for question in own], False)
        losses = {text: _loss([next(scored)[0] for _ in own]) for text, own in asked.items()}
        self._task.meter.drafted += int(scheduler.asked())
        return [losses.get(text, math.inf) for text in texts]

    def _questions(self, text: str) -> list[Question]:
        """There are none if the draft cannot read the prompt or the rows."""
        pairs = [self._task.pairs[row] for row in self._rows]
        try:
            asked = [
                Question(
                    self._placement.context(text, pair), replace(pair, choices=pair.choices or self._labels)
                )
                for pair in pairs
            ]
            fits = all(len(context) + self._grader.room(pair) <= self._room for context, pair in asked)
        except (InputError, TemplateFault):
            return []
        return asked if fits else []


def _loss(grades: Sequence[Grade]) -> float:
    """Like the share of rows that are wrong, but a narrow win or a near miss counts in part."""
    return fmean(1 - grade.margin / (abs(grade.margin) + 2) for grade in grades) / 2
