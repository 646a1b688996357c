"""What a prompt is measured against: no prompt, the commonest answer, and the user's original."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tersest.models.meter import Exhausted
from tersest.results.tasks import Baseline, BaselineName, Change, gain_over
from tersest.targets.checked import Checked
from tersest.tasks import certificates
from tersest.tasks.graders.base import Question
from tersest.tasks.repeats import Sample
from tersest.tasks.task import Task, tally
from tersest.tasks.templates import TemplateFault

_NEARLY_ALL = 0.9
_FEWEST_ROWS = 8
_MOST_OF_THE_OTHERS = 0.2
"""A constant prompt is right on no more than this share of the rows with other answers."""
_ROWS_ASKED_AGAIN = 16
Stretch = tuple[Task, Sample]
"""Rows, with the task whose rule grades them."""


def majority_label(task: Task, rows: Iterable[int]) -> str | None:
    """None if no answer repeats, or if a check decides with no regard to the answers."""
    if task.check and not (isinstance(task.check, Checked) and task.check.reads_row):
        return None
    pairs = [task.pairs[row] for row in rows]
    counts = Counter(label for pair in pairs for label in dict.fromkeys(pair.answers) if label)
    return next((label for label, count in counts.most_common(1) if count > 1), None)


class Baselines:
    def __init__(
        self, task: Task, rows: Sequence[int], original: str | None = None, by_loss: bool = False
    ) -> None:
        """The commonest answer is that of `rows`."""
        self._by_loss = by_loss
        self.prompts: dict[BaselineName, str] = {"original": original} if original else {}
        self.prompts["empty"] = ""
        self._majority = majority_label(task, rows)

    def fields(self, prompt: str, constant: str | None, **stretches: Stretch | None) -> dict[str, Any]:
        """A result's account of `prompt` beside them. Each stretch is named by its field of `Baseline`."""
        graded = {name: stretch for name, stretch in stretches.items() if stretch}
        found = [
            Baseline(name=name, **{key: self.change_from(text, prompt, *graded[key]) for key in graded})
            for name, text in self.prompts.items()
        ]
        if label := self._majority:
            changes = {key: _from_label(label, prompt, *graded[key]) for key in graded}
            found.append(Baseline(name="majority", label=label, **changes))
        return {"baselines": found, "constant": constant, "gain": gain_over(found)}

    def change_from(self, baseline: str, prompt: str, task: Task, sample: Sample) -> Change | None:
        theirs = task.grades[baseline]
        shared = Sample(*([row for row in rows if row in theirs] for rows in sample))
        found = _change(lambda row: bool(theirs[row].passed), prompt, task, shared)
        if found and self._by_loss:
            rows = [row for row in shared.shown if row in task.grades[prompt]]
            found.loss_before, found.loss_after = (
                tally(task.known(t, rows)).loss for t in (baseline, prompt)
            )
        return found


def _from_label(label: str, prompt: str, task: Task, sample: Sample) -> Change | None:
    return _change(lambda row: label in task.pairs[row].answers, prompt, task, sample)


def _change(was_right: Callable[[int], bool], prompt: str, task: Task, sample: Sample) -> Change | None:
    """On the rows that the prompt has met."""
    grades = task.grades[prompt]

    def on(rows: Sequence[int], distinct: Change | None = None) -> Change | None:
        met = [row for row in rows if row in grades]
        return certificates.change(map(was_right, met), (grades[row].passed for row in met), distinct)

    return on(sample.shown, on(sample.distinct) if sample.traffic else None)


def constant_label(task: Task, prompt: str, labels: Sequence[str] = ()) -> str | None:
    """The answer that `prompt` gives nearly every searched row, if there is one.

    A grade says only whether a row was right, so some wrong rows are graded again with that for their answer.
    There is no need if the rule always picks one of two `labels`.
    """
    grades = task.grades[prompt]
    rows = [row for row in task.originals(task.searched) if row in grades and grades[row].passed is not None]
    right = Counter(task.pairs[row].answer for row in rows if grades[row].passed)
    if len(rows) < _FEWEST_ROWS or not right or not (label := right.most_common(1)[0][0]):
        return None
    others = [row for row in rows if label not in task.pairs[row].answers]
    wrong = [task.pairs[row] for row in others if not grades[row].passed]
    surely = sum(bool(grades[row].passed) for row in rows if label in task.pairs[row].answers)
    needed = math.ceil(_NEARLY_ALL * len(rows) - 1e-9) - surely
    if not wrong or needed > len(wrong) or len(others) - len(wrong) > _MOST_OF_THE_OTHERS * len(others):
        return None
    if len(labels) == 2:
        return label
    sample = wrong[:_ROWS_ASKED_AGAIN]
    with suppress(Exhausted, TemplateFault):
        questions = [
            Question(task.context(prompt, pair), replace(pair, answer=label, also=()))
            for pair in sample
            if not pair.choices or label in pair.choices
        ]
        share = sum(bool(grade.passed) for _, grade in task.grader.grade(questions)) / len(sample)
        return label if share > 0.5 and share * len(wrong) >= needed else None
    return None
