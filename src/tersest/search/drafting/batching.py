"""Keeps a large model's batches few and full.

A pass through a large model costs as much as dozens of positions, however few it holds. The scheduler serves
slight requests first. So if all other work counts as slight, the large model runs only once every turn is
waiting for it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tersest.models import scheduler
from tersest.models.meter import Exhausted

_Result = TypeVar("_Result")


class _Errands:
    """A `Batcher` whose requests are functions. It runs them side by side."""

    def serve(self, requests: Sequence[Callable[[], Any]]) -> list[Any]:
        def run(number: int) -> tuple[int, Any]:
            try:
                return number, requests[number]()
            except Exhausted as error:
                return number, error

        numbers = range(len(requests))
        answers = dict(scheduler.side_by_side((partial(run, number) for number in numbers), len(requests)))
        return [answers[number] for number in numbers]


_ERRANDS = _Errands()


def without_waiting(work: Callable[[], _Result]) -> _Result:
    """Do this before any batch that other jobs are waiting for, together with their work of the same kind."""
    result: _Result = scheduler.ask(_ERRANDS, work, size=0)
    return result
