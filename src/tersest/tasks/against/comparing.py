"""A new prompt or model beside the old one on the same rows.

Greedy replies are brittle: a moved line break can change one altogether. So where there are no answers, a row
is lost only if one and the same difference parts every harmless version of the new prompt from every one of
the old, or if the old reply repeats what the new prompt no longer says. The bound asks something else:
whether the new side agrees with the old as often as a harmless version does.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, product, starmap
from math import isinf
from typing import NamedTuple

from tersest.models.meter import Exhausted
from tersest.models.scheduler import side_by_side
from tersest.options.tasks import MarginOptions, TaskOptions
from tersest.results.against import Against, ComparedRow, Measure, RowVerdict
from tersest.storage.grades import GradeStore
from tersest.tasks.against.agreement import Difference, differences
from tersest.tasks.against.harmless import VERSIONS, reworded
from tersest.tasks.against.tracing import Cause, cause_of, dropped_order
from tersest.tasks.against.transcript import Transcript
from tersest.tasks.dataset import spoken
from tersest.tasks.pairs import Pair
from tersest.tasks.repeats import likeness, without_repeats
from tersest.tasks.task import Task

_ROWS_AT_ONCE, _ROWS_AT_ONCE_UNDER_A_LIMIT = 256, 24
_CHECKS_OF_A_ROW = 0.8
"""Further replies, on average, to tell whether a difference is noise."""
_NOTES = 3


class _Doubt(NamedTuple):
    row: ComparedRow
    pair: Pair
    replies: tuple[list[str], list[str]]
    """To each version so far of the old prompt, and of the new."""


class Comparer:
    def __init__(
        self,
        task: Task,
        options: TaskOptions,
        original: str,
        store: GradeStore | None = None,
        new_task: Task | None = None,
    ) -> None:
        """The new side runs on `new_task`, if it has another model or its prompt has another place."""
        self.original, self._options = original, options
        self.old = Transcript(task, options, store)
        self.new = Transcript(new_task, options, store, "new ") if new_task else self.old
        self.by_answers = task.check is not None or task.pairs[0].answer is not None
        """If not, the original's replies are the reference."""

    def rows(self, prompt: str, pairs: Sequence[Pair]) -> list[ComparedRow]:
        """It raises `Exhausted` if the limit ends first."""
        _write_together(pairs, (self.old, self.original), (self.new, prompt))
        rows = self._graded(prompt, pairs) if self._has_answers(pairs) else self._agreed(prompt, pairs)
        doubtful = [
            (row, pair)
            for row, pair in zip(rows, pairs, strict=True)
            if row.verdict == "lost" and not row.rule
        ]
        self._tell_from_noise(prompt, doubtful)
        return rows

    def against(self, prompt: str, pairs: Sequence[Pair]) -> Against:
        """Rows that the limit does not pay for are undecided. `pairs` may have repeats."""
        times, distinct, rows = Counter(map(likeness, pairs)), without_repeats(pairs), list[ComparedRow]()
        unchanged = prompt == self.original and self.new is self.old
        step = _ROWS_AT_ONCE_UNDER_A_LIMIT if self._is_limited else _ROWS_AT_ONCE
        with suppress(Exhausted):
            for start in range(0, len(distinct), step):
                part = distinct[start : start + step]
                if noise_counts := not (self._has_answers(part) or unchanged):
                    olds = ((self.old, reworded(self.original, version)) for version in (0, 1))
                    _write_together(part, *olds, (self.new, prompt))
                found = self.rows(prompt, part)
                if noise_counts:
                    self._measure_noise(found, part)
                rows += found
        rows += (self._row(prompt, pair, "undecided") for pair in distinct[len(rows) :])
        for row, pair in zip(rows, distinct, strict=True):
            row.times = times[likeness(pair)]
        asked = self._options if isinstance(self._options, MarginOptions) else MarginOptions()
        by: Measure = "answers" if self._has_answers(pairs) else "agreement"
        return Against.of(rows, by, asked.margin, asked.delta, unchanged)

    def cost(self, prompt: str, pairs: Sequence[Pair]) -> float:
        """Roughly the model tokens that `against` would take."""
        new = self.new.cost(prompt, pairs)
        noise = 0 if self._has_answers(pairs) else self.old.cost(reworded(self.original, 1), pairs)
        return self.old.cost(self.original, pairs) + noise + (1 + _CHECKS_OF_A_ROW) * new

    @property
    def _is_limited(self) -> bool:
        meter, options = self.old.task.meter, self._options
        return not isinf(min(meter.token_limit, meter.time_limit)) or bool(
            options.max_requests or options.max_cost
        )

    def _has_answers(self, pairs: Sequence[Pair]) -> bool:
        """Queries that a model wrote have none, even beside a file that has."""
        checked = self.old.task.check is not None
        return self.by_answers and (checked or all(pair.answer is not None for pair in pairs))

    def _row(self, prompt: str, pair: Pair, verdict: RowVerdict, before: bool = True) -> ComparedRow:
        old, new = self.old.known(self.original, pair), self.new.known(prompt, pair)
        return ComparedRow(
            place=pair.place,
            query=pair.query,
            answer=pair.answer if self.by_answers else None,
            old=old.text if old else None,
            new=new.text if new else None,
            verdict=verdict,
            before=before,
            after=verdict == "gained" or (verdict == "same" and before),
        )

    def _graded(self, prompt: str, pairs: Sequence[Pair]) -> list[ComparedRow]:
        rows, grades = [], (self.old.passed(self.original, pairs), self.new.passed(prompt, pairs))
        for pair, before, after in zip(pairs, *grades, strict=True):
            verdict: RowVerdict = "same" if before == after else "gained" if after else "lost"
            if before is None or after is None:
                verdict = "undecided"
            rows.append(row := self._row(prompt, pair, verdict, before is not False))
            row.why = {"lost": "no longer right", "gained": "now right"}.get(verdict, "")
            if verdict == "same":
                row.why = "both are right" if after else "both are wrong"
        return rows

    def _agreed(self, prompt: str, pairs: Sequence[Pair]) -> list[ComparedRow]:
        rows = [self._row(prompt, pair, "same") for pair in pairs]
        prompts = spoken(self.original), spoken(prompt)
        for row in rows:
            if row.old is None or row.new is None:
                row.verdict, row.after = "undecided", False
            elif found := self._differences(row.old, row.new, row.query):
                row.verdict, row.after, row.why = "lost", False, _in_words(found)
            if row.old and row.new and (order := dropped_order(row.old, row.new, row.query, prompts)):
                row.verdict, row.after = "lost", False
                row.rule, row.why = order[0], f'no longer says "{order[1]}"'
        return rows

    def _measure_noise(self, rows: Sequence[ComparedRow], pairs: Sequence[Pair]) -> None:
        for row, other in zip(rows, self.old.replies(reworded(self.original, 1), pairs), strict=True):
            if row.verdict != "undecided" and row.old is not None and other.text is not None:
                row.before = not self._differences(row.old, other.text, row.query)

    def _tell_from_noise(self, prompt: str, lost: list[tuple[ComparedRow, Pair]]) -> None:
        """Each further reply is asked only of the rows whose difference has lasted so far."""
        by_answers, doubts = self._has_answers([pair for _, pair in lost]), list[_Doubt]()
        for row, pair in lost:
            doubt = _Doubt(row, pair, ([row.old or ""], [row.new or ""]))
            cause = self._cause(doubt, prompt)
            if cause and cause.is_plain:
                row.rule = cause.sentence
            elif cause or not by_answers:  # a wrong answer is lost anyway, and only its cause is in doubt
                doubts.append(doubt)
        for version in range(1, VERSIONS + 1):
            sides = (self.old, reworded(self.original, version)), (self.new, reworded(prompt, version))
            _write_together([doubt.pair for doubt in doubts], *sides)
            for doubt in doubts.copy():
                for replies, (transcript, text) in zip(doubt.replies, sides, strict=True):
                    if (reply := transcript.known(text, doubt.pair)) and reply.text is not None:
                        replies.append(reply.text)
                if not self._lasting(doubt):
                    doubts.remove(doubt)
                    doubt.row.verdict = "lost" if by_answers else "unsteady"
        for doubt in doubts:
            cause = self._cause(doubt, prompt)
            doubt.row.why, doubt.row.rule = _in_words(self._lasting(doubt)), cause.sentence if cause else None

    def _cause(self, doubt: _Doubt, prompt: str) -> Cause | None:
        prompts = spoken(self.original), spoken(prompt)
        return cause_of(self._lasting(doubt), doubt.row.query, doubt.replies, prompts)

    def _lasting(self, doubt: _Doubt) -> list[Difference]:
        """What parts each old reply from each new one, and no two old ones."""
        between = partial(self._differences, query=doubt.row.query)
        first, *others = starmap(between, product(*doubt.replies))
        noise = set().union(*starmap(between, combinations(doubt.replies[0], 2)))
        return [each for each in first if each not in noise and all(each in found for found in others)]

    def _differences(self, old: str, new: str, query: str) -> list[Difference]:
        return differences(old, new, spoken(self.original), query)


def _write_together(pairs: Sequence[Pair], *prompts: tuple[Transcript, str]) -> None:
    """In shared batches, since a few rows alone would leave most of each one empty."""
    jobs = [partial(transcript.replies, prompt, pairs) for transcript, prompt in dict.fromkeys(prompts)]
    list(side_by_side(jobs, len(jobs)))


def _in_words(found: Sequence[Difference]) -> str:
    return "; ".join(difference.note for difference in found[:_NOTES])
