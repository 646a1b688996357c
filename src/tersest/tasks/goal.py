"""A task as a problem for the sweep and the ledger: does a prompt clear a bar on all the searched rows?"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from tersest.models.base import Tokens
from tersest.search.problem import Decision, Replayed
from tersest.targets.base import Verdict
from tersest.targets.reader import Reading
from tersest.tasks.task import Task

_PROMPTS_AT_ONCE = 16
_LONGEST_STAGE = 32
_ALWAYS_REPLAYED = 3000


@dataclass(frozen=True)
class Bar:
    """At least so many right rows, or at most this sum of losses."""

    correct: int = 0
    loss: float = math.inf

    @classmethod
    def of(cls, measure: str, level: float, rows: int) -> "Bar":
        return cls(loss=level * rows) if measure == "loss" else cls(correct=math.ceil(level * rows - 1e-9))


class GoalProblem:
    """Grades rows only until a prompt can no longer clear the bar. Losses are never negative."""

    def __init__(self, task: Task, bar: Bar) -> None:
        self.task, self.space, self.bar = task, task.space, bar
        self._rows = [*task.must_pass, *task.searched]
        spare = len(task.searched) - bar.correct if bar.correct else len(task.searched) / 2
        self.typical_cost = int(task.cost("", int(min(1.5 * spare + 1, len(task.searched)))))

    @property
    def repeatable(self) -> bool:
        return self.space.model.offers.repeatable and self.task.check_repeats

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        waiting = iter(prompts)
        live: dict[Tokens, str] = {}
        while True:
            # A prompt that the budget cuts short proves nothing, so few are begun towards the end.
            room = int(min(_PROMPTS_AT_ONCE, max(1, self.task.meter.outlook() / 4 / self.typical_cost)))
            fresh = islice(waiting, max(0, room - len(live)))
            live |= {prompt: self.space.frame.text(prompt) or "" for prompt in fresh}
            if not live:
                return
            self.task.grade_each((text, row) for text in live.values() for row in self._next_rows(text))
            for text in live.values():
                self._settle(text)
            verdicts = {prompt: self.verdict(text) for prompt, text in live.items()}
            live = {prompt: text for prompt, text in live.items() if verdicts[prompt] is None}
            yield [Decision(prompt, verdict) for prompt, verdict in verdicts.items() if verdict]

    def verdict(self, text: str) -> Verdict | None:
        """None while it takes more rows, or the plain path, to tell."""
        task, bar = self.task, self.bar
        pinned, grades = task.known(text, task.must_pass), task.known(text, task.searched)
        loss, slack = sum(grade.loss or 0 for grade in grades), sum(grade.slack for grade in grades)
        if any(grade.passed is False for grade in pinned) or self._spare(text) < 0 or loss - slack > bar.loss:
            return Verdict.REJECT
        if len(pinned) + len(grades) < len(self._rows) or loss + slack > bar.loss:
            return None
        unscored = math.isfinite(bar.loss) and any(grade.loss is None for grade in grades)
        cleared = sum(bool(grade.passed) for grade in grades) >= bar.correct and not unscored
        return Verdict.ACCEPT if cleared and task.passes_all_it_must(text) else Verdict.UNDECIDED

    def read(self, output: Tokens) -> Reading:
        return Reading(Verdict.ACCEPT, b"", stopped=True, capped=False)

    def replay_cost(self, text: str) -> int:
        return int(self.task.cost(text, len(self._rows), plainly=True))

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        """Every row, on the plain path. Undecided if the limits cannot pay for that."""
        prompt = self.space.frame.tokens(text)
        if prompt is None:
            return None
        rated = self.task.space.rate_plainly(prompt)
        # The ledger's overtime would let a long replay run far past a time limit.
        if self.replay_cost(text) > max(_ALWAYS_REPLAYED, self.task.meter.outlook()):
            return Replayed(prompt, rated, Reading(Verdict.UNDECIDED, b"", stopped=True, capped=False))
        if self.space.admits(rated.rho_needed):
            self.task.grade([text], self._rows, plainly=True)
        verdict = self.verdict(text) or Verdict.UNDECIDED
        return Replayed(prompt, rated, Reading(verdict, b"", stopped=True, capped=False))

    def _spare(self, text: str) -> int:
        """How many more rows it may fail."""
        failed = sum(grade.passed is False for grade in self.task.known(text, self.task.searched))
        return len(self.task.searched) - self.bar.correct - failed

    def _next_rows(self, text: str) -> list[int]:
        """As few as could refute it."""
        task, met = self.task, len(self.task.known(text, self._rows))
        if met < len(task.must_pass) or not self.bar.correct:
            count = met // 2 + 1
        else:
            count = max(self._spare(text) + 1, met // 8)
        return self._rows[met : met + min(count, _LONGEST_STAGE)] if self.verdict(text) is None else []

    def _settle(self, text: str) -> None:
        """A loss too near the bar is decided on the plain path."""
        if len(self.task.known(text, self._rows)) == len(self._rows) and self.verdict(text) is None:
            self.task.grade([text], self.task.searched, plainly=True)
