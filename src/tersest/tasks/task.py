"""A data set on one model, with every grade that has been paid for."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, product, takewhile
from statistics import fmean

from tersest.models.base import Tokens
from tersest.prompts.space import PromptSpace
from tersest.results.tasks import Regime, Repeats, Tally
from tersest.targets.base import Target
from tersest.tasks import certificates
from tersest.tasks.dataset import Rows
from tersest.tasks.graders.base import Grade, Grader, Question, Scoring
from tersest.tasks.pairs import Pair
from tersest.tasks.placement import Placement, prompt_tokens
from tersest.tasks.repeats import Sample, first_copies, rare_queries
from tersest.tasks.templates import TemplateFault

_QUESTIONS_AT_ONCE = 512
_ROWS_SAMPLED = 64
_NO_ROOM = Grade(None, -10.0)
_BROKEN = Grade(False, -10.0)
_ROWS_PROBED = 3
_REMEMBERED_PROMPTS = 4096
_COPY = 0.1
"""The share of a row that a plan allows for a copy of one. It costs no tokens, but takes time and memory."""
_LINEAR = 2.0
"""A prompt within this factor of the longest answer is called linear. The theory names no threshold."""


class Task:
    """Rows are known by their index in `pairs`: the searched, must-pass and held-out, then the traffic."""

    def __init__(
        self, space: PromptSpace, grader: Grader, rows: Rows, placement: Placement, check: Target | None
    ) -> None:
        self.space, self.grader, self.meter = space, grader, space.model.meter
        self.placement, self.check = placement, check
        self.to_output: Tokens = ()
        """Ends a reasoning trace that the frame leaves open, so that no answer is scored inside it."""
        self._forces = isinstance(grader, Scoring)
        self.searched = range(len(rows.searched))
        self.must_pass = range(self.searched.stop, self.searched.stop + len(rows.must_pass))
        self.held_out = range(self.must_pass.stop, self.must_pass.stop + len(rows.held_out))
        self.traffic = range(self.held_out.stop, self.held_out.stop + len(rows.traffic))
        self.set_rows(rows.all)
        self.grades: defaultdict[str, dict[int, Grade]] = defaultdict(dict)
        self.on_grade: Callable[[str, int, Grade], None] = lambda prompt, row, grade: None
        sample = [self.pairs[row] for row in self.originals(self.searched)[:_ROWS_SAMPLED]]
        self._query_cost = fmean(len(space.vocabulary.spell(pair.query)) for pair in sample)
        self._probes = sample[:_ROWS_PROBED]
        self._shared_and_own = lru_cache(_REMEMBERED_PROMPTS)(self._measure)
        self._output_cost = fmean(map(grader.steps, sample))

    def set_rows(self, pairs: list[Pair]) -> None:
        """Before any is graded."""
        self.pairs, self._first_copies = pairs, first_copies(pairs)
        firsts = self._first_copies[: len(self.searched)]
        self._work = [0, *accumulate(1 if first == row else _COPY for row, first in enumerate(firsts))]

    def originals(self, rows: Iterable[int]) -> list[int]:
        """The rows that must be graded for all of these to have a grade."""
        return list(dict.fromkeys(self._first_copies[row] for row in rows))

    @property
    def check_repeats(self) -> bool:
        return self.check is None or self.check.repeatable

    @property
    def provable(self) -> bool:
        return self.space.provable and self.check_repeats

    def tokens(self, prompt: str) -> Tokens:
        """Those that a prompt of the user's own counts as."""
        return prompt_tokens(self.space.frame, prompt)

    def context(self, prompt: str, pair: Pair, forced: bool = False) -> Tokens:
        """With `forced`, as an answer's probability is read after it, whatever the grader."""
        context = self.placement.context(prompt, pair)
        return context + self.to_output if self.to_output and (forced or self._forces) else context

    def grade(self, prompts: Iterable[str], rows: Iterable[int], plainly: bool = False) -> None:
        self.grade_each(product(prompts, rows), plainly)

    def grade_each(self, asked_for: Iterable[tuple[str, int]], plainly: bool = False) -> None:
        """Grade the (prompt, row) pairs that are new, or with `plainly` all of them on the plain path."""
        fresh = [each for each in dict.fromkeys(asked_for) if plainly or each[1] not in self.grades[each[0]]]
        originals = dict.fromkeys((prompt, self._first_copies[row]) for prompt, row in fresh)
        unpaid = [(prompt, row) for prompt, row in originals if plainly or row not in self.grades[prompt]]
        try:
            for start in range(0, len(unpaid), _QUESTIONS_AT_ONCE):
                self._grade(unpaid[start : start + _QUESTIONS_AT_ONCE], plainly)
        finally:
            for prompt, row in fresh:
                if (first := self._first_copies[row]) != row and first in self.grades[prompt]:
                    self._keep(prompt, row, self.grades[prompt][first])

    def _grade(self, asked_for: list[tuple[str, int]], plainly: bool) -> None:
        asked, questions, before = [], [], self.meter.tokens
        for prompt, row in asked_for:
            try:
                context = self.context(prompt, self.pairs[row])
            except TemplateFault:  # a search made it: the user's own was tried on every row beforehand
                self._keep(prompt, row, _BROKEN)
                continue
            if len(context) + self.grader.room(self.pairs[row]) > self.space.model.info.context:
                self._keep(prompt, row, _NO_ROOM)
            else:
                asked.append((prompt, row))
                questions.append(Question(context, self.pairs[row]))
        for index, grade in self.grader.grade(questions, plainly):
            self._keep(*asked[index], grade)
        if asked and not plainly:
            prompts = dict.fromkeys(prompt for prompt, _ in asked)
            shares = {prompt: self._shared_and_own(prompt) for prompt in prompts}
            reading = sum(shares[prompt][1] + self._query_cost for prompt, _ in asked)
            beyond = (self.meter.tokens - before - reading - sum(s for s, _ in shares.values())) / len(asked)
            self._output_cost += (max(0, beyond) - self._output_cost) * len(asked) / (len(asked) + 64)

    def _keep(self, prompt: str, row: int, grade: Grade) -> None:
        self.grades[prompt][row] = grade
        self.on_grade(prompt, row, grade)

    def cost(self, prompt: str, rows: float, plainly: bool = False) -> float:
        """Roughly the positions that grading so many rows takes. The plain path shares nothing."""
        shared, own = self._shared_and_own(prompt)
        each = own + self._query_cost + self._output_cost
        return rows * (len(self.space.frame.prefix) + shared + each + 2) if plainly else shared + rows * each

    def cost_to_reach(self, prompt: str, rows: int, met: int = 0) -> float:
        """The cost of going on from the first `met` searched rows to the first `rows`."""
        return self.cost(prompt, self._work[rows] - self._work[met])

    def reach(self, rows: float) -> int:
        """How many searched rows, from the first, can be met for the cost of so many different ones."""
        return max(0, bisect_right(self._work, rows) - 1)

    def _measure(self, prompt: str) -> tuple[int, float]:
        """The positions past the frame's start that all rows share, and each one's beside its query."""
        frame = self.space.frame
        try:
            contexts = [self.placement.context(prompt, pair) for pair in self._probes]
        except TemplateFault:
            return 0, 0
        queries = fmean(len(frame.vocabulary.spell(pair.query)) for pair in self._probes)
        beside = fmean(map(len, contexts)) - queries
        agreeing = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*contexts, strict=False))
        common = min(len(list(agreeing)), int(beside))
        return max(0, common - len(frame.prefix)), beside - common

    def known(self, prompt: str, rows: Iterable[int]) -> list[Grade]:
        """The grades of `rows`, up to the first that has none."""
        grades = self.grades.get(prompt, {})
        return [grades[row] for row in takewhile(grades.__contains__, rows)]

    def counted(self, prompt: str, sample: Sample) -> tuple[int, int, Repeats | None]:
        """The right rows and all rows, as a bound may count them. A row with no grade is wrong."""
        grades = self.grades[prompt]
        distinct, traffic = ([row in grades and bool(grades[row].passed) for row in rows] for rows in sample)
        if not traffic:
            return sum(distinct), len(distinct), None
        repeats = certificates.repeats(traffic, distinct)
        if self.held_out and distinct:
            rare = rare_queries(self.pairs[row] for row in self.searched)
            met = [
                right
                for row, right in zip(sample.traffic, traffic, strict=True)
                if self.pairs[row].input in rare
            ]
            repeats.flattered = max(0, sum(met) - len(met) * sum(distinct) // len(distinct))
        return *repeats.independent, repeats

    def ungraded(self, prompt: str, rows: Iterable[int]) -> int:
        """Copies of a row count as one."""
        return sum(row not in self.grades[prompt] for row in self.originals(rows))

    def passes_all_it_must(self, prompt: str) -> bool:
        return sum(bool(grade.passed) for grade in self.known(prompt, self.must_pass)) == len(self.must_pass)


def tally(grades: Sequence[Grade]) -> Tally:
    losses = [grade.loss for grade in grades if grade.loss is not None]
    correct = sum(bool(grade.passed) for grade in grades)
    return Tally(
        rows=len(grades),
        correct=correct,
        undecided=sum(grade.passed is None for grade in grades),
        accuracy=correct / max(1, len(grades)),
        loss=fmean(losses) if losses and len(losses) == len(grades) else None,
    )


def regime(task: Task, tokens: int) -> Regime | None:
    answers = [len(task.space.vocabulary.spell(text)) for text in {p.answer for p in task.pairs} if text]
    if not answers:
        return None
    ratio = tokens / max(answers)
    name = (
        "linear" if ratio and abs(math.log(ratio)) <= math.log(_LINEAR) else "long" if ratio > 1 else "short"
    )
    return Regime.model_validate({"longest_answer": max(answers), "ratio": ratio, "name": name})
