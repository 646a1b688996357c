"""Running a program on rows, and scoring it by the user's metric."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dspy
from dspy.utils.parallelizer import ParallelExecutor

from tersest.errors import InputError, ModelError

_MOST_ARGUMENTS = 5
"""GEPA's metrics take gold, pred, trace, pred_name and pred_trace."""


class Scorer:
    """A row on which the program raises scores 0, as in `dspy.Evaluate`. A fault of the metric stops all."""

    def __init__(self, metric: Callable[..., Any], threads: int | None) -> None:
        self._metric, self._spare = metric, _spare_arguments(metric)
        self.threads: int = threads or dspy.settings.num_threads
        self.calls = 0
        self.failures: Counter[str] = Counter()

    def scores(self, program: Any, rows: Sequence[Any], must_run: bool = False) -> list[float]:
        def run(row: Any) -> tuple[Any, Exception | None, bool]:
            ran = False
            try:
                prediction, ran = program(**row.inputs()), True
                return self._metric(row, prediction, *self._spare), None, ran
            except Exception as error:  # the user's code can raise anything
                return 0.0, error, ran

        self.calls += len(rows)
        # A slow row is not sent a second time, since that would be a call outside the budget.
        executor = ParallelExecutor(self.threads, disable_progress_bar=True, timeout=0, straggler_limit=0)
        outcomes = executor.execute(run, rows)
        errors = [error for _, error, _ in outcomes if error]
        for error in (error for _, error, ran in outcomes if error and ran):
            raise InputError(f"The metric raised {type(error).__name__}.") from error
        if must_run and len(errors) == len(rows):
            raise ModelError(f"The program raised {type(errors[0]).__name__} on every row.") from errors[0]
        self.failures.update(type(error).__name__ for error in errors)
        return [_score(value) for value, *_ in outcomes]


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
