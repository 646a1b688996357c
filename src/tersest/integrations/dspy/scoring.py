"""Running a program on rows, and scoring it by the user's metric."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dspy
from dspy.utils.parallelizer import ParallelExecutor

from tersest.errors import InputError, ModelError

_MOST_ARGUMENTS = 5
"""GEPA's metrics take gold, pred, trace, pred_name and pred_trace."""

Score = float | None
"""None if the program or the metric raised, which says nothing of how good the answer would have been."""


class _Failure(NamedTuple):
    error: Exception
    in_metric: bool

    def __str__(self) -> str:
        return f"The {'metric' if self.in_metric else 'program'} raised {type(self.error).__name__}"


class Scorer:
    """Like `dspy.Evaluate`, it stops once `max_errors` rows of one evaluation have failed."""

    def __init__(self, metric: Callable[..., Any], threads: int | None, max_errors: int | None) -> None:
        self._metric, self._spare = metric, _spare_arguments(metric)
        self._threads: int = threads or dspy.settings.num_threads
        self._max_errors: int = max(1, dspy.settings.max_errors if max_errors is None else max_errors)
        self._failed: list[_Failure] = []
        """The rows that failed at their first try, in this evaluation."""
        self.calls = 0
        self.failures: Counter[str] = Counter()

    def new_evaluation(self) -> None:
        self._failed = []

    def scores(self, program: Any, rows: Sequence[Any], limit: int) -> list[Score]:
        """A row that fails is tried once more, unless that would take `calls` past `limit`."""
        scores = self._run(program, rows, self._failed)
        again = [row for row, score in enumerate(scores) if score is None][: max(0, limit - self.calls)]
        for row, score in zip(again, self._run(program, [rows[row] for row in again], []), strict=True):
            scores[row] = score
        return scores

    def stop(self, extent: str) -> None:
        """Raise the last failure. `extent` says on how many rows there was one."""
        last = self._failed[-1]
        raise (InputError if last.in_metric else ModelError)(f"{last} {extent}.") from last.error

    def _run(self, program: Any, rows: Sequence[Any], failed: list[_Failure]) -> list[Score]:
        """Adds to `failed`, and begins no more rows once that is full."""
        begun, before = [], len(failed)

        def run(row: Any) -> list[Any] | None:
            """The metric's value is in a list, since it too may be None."""
            if len(failed) >= self._max_errors:
                return None
            begun.append(row)
            in_metric = False
            try:
                prediction, in_metric = program(**row.inputs()), True
                return [self._metric(row, prediction, *self._spare)]
            except Exception as error:  # the user's code can raise anything
                failed.append(_Failure(error, in_metric))
                return None

        # A slow row is not sent a second time, since that would be a call outside the budget.
        executor = ParallelExecutor(self._threads, disable_progress_bar=True, timeout=0, straggler_limit=0)
        outcomes = executor.execute(run, rows)
        self.calls += len(begun)
        self.failures.update(map(str, failed[before:]))
        if len(failed) >= self._max_errors:
            self.stop(f"on too many rows, so no cut can be judged (max_errors={self._max_errors})")
        return [None if outcome is None else _score(*outcome) for outcome in outcomes]


def _spare_arguments(metric: Any) -> tuple[None, ...]:
    if callable(metric):
        signature = inspect.signature(metric)
        for count in range(2, _MOST_ARGUMENTS + 1):
            try:
                signature.bind(*[None] * count)
            except TypeError:
                continue
            return (None,) * (count - 2)
    raise InputError("metric must be a function of an example and a prediction, as DSPy's metrics are.")


def _score(value: Any) -> float:
    number: Any = value.get("score") if isinstance(value, Mapping | dspy.Prediction) else value
    if not hasattr(number, "__float__") or not math.isfinite(number):
        raise InputError(f"The metric must give a number, or a prediction with a score, not {value!r:.60}.")
    return float(number)
