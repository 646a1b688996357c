"""Runs jobs side by side, so that what they ask of a model goes through it in shared batches.

A job is a plain function. When it needs a model it calls `ask`, which suspends it until the scheduler has
served that request together with the others' requests for the same model. Jobs are greenlets: they take turns
in one thread, in a fixed order, so nothing needs a lock. Outside any job, `ask` is served at once.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, TypeVar, runtime_checkable

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class Batcher(Protocol):
    def serve(self, requests: Sequence[Any]) -> Sequence[Any]:
        """An answer for each. One that is an exception is raised in its own job, and the others go on."""


@runtime_checkable
class Caching(Protocol):
    """A batcher that would forget one job's work to make room for another's, if it served them all."""

    def holds(self, requests: Sequence[Sequence[Any]]) -> int:
        """Of some jobs' requests, how many jobs' to serve now, from the first on. At least one."""


@dataclass
class _Waiting:
    batcher: Batcher
    requests: Sequence[Any]
    size: float
    rounds: int = 1


class _Job(greenlet):
    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(work)
        self.gr_context = copy_context()  # or a check that a job calls would lose its caller's settings
        self.outer_clock, self.seconds = clock(), 0.0
        self._resumed: float | None = None
        self.asked = 0.0

    def clock(self) -> float:
        return self.seconds + (0 if self._resumed is None else self.outer_clock() - self._resumed)

    def resume(self, *answers: Sequence[Any]) -> Any:
        self._resumed = self.outer_clock()
        try:
            return self.switch(*answers)
        finally:
            self.seconds, self._resumed = self.clock(), None


def clock() -> Callable[[], float]:
    """The current job's own seconds: its turns, and its share of the batches that served it."""
    job = getcurrent()
    return job.clock if isinstance(job, _Job) else time.perf_counter


def asked() -> float:
    """The total size of the current job's requests so far. Jobs that share a meter tell their costs by it."""
    job = getcurrent()
    return job.asked if isinstance(job, _Job) else 0.0


def count(size: float) -> None:
    """Add to `asked`, for work that a job pays for at another time than it asks for it."""
    if isinstance(job := getcurrent(), _Job):
        job.asked += size


def ask(batcher: Batcher, request: Any, size: float = 1) -> Any:
    """`size` is the request's weight when the time of a batch is shared out, or 0 if it is slight."""
    (answer,) = _served(batcher, [request], size)
    if isinstance(answer, BaseException):
        raise answer
    return answer


def _served(batcher: Batcher, requests: Sequence[Any], size: float) -> Sequence[Any]:
    job = getcurrent()
    if not isinstance(job, _Job) or job.parent is None:
        return batcher.serve(requests)
    job.asked += size
    answers: Sequence[Any] = job.parent.switch(_Waiting(batcher, requests, size))
    return answers


def side_by_side(jobs: Iterable[Callable[[], T] | None], width: int) -> Generator[T, None, None]:
    """Each job's result, as it ends. Jobs are drawn as there is room, and may have jobs of their own.

    A None among them means that there is no job to start for now, and ends it all if none is under way.
    If one raises, or the caller stops listening, the others are unwound where they wait.
    """
    queue = iter(jobs)
    waiting: dict[_Job, _Waiting] = {}
    try:
        while True:
            turns: list[tuple[_Job, tuple[Sequence[Any], ...]]]
            if len(waiting) < width and (work := next(queue, None)):
                turns = [(_Job(work), ())]
            elif waiting:
                turns = [(job, (answers,)) for job, answers in _serve_one_batch(waiting)]
            else:
                return
            for job, answers in turns:
                waiting[job] = outcome = job.resume(*answers)
                if job.dead:
                    del waiting[job]
                    yield outcome
    finally:
        for job in waiting:
            while job:  # true while it is alive
                job.throw()


def _serve_one_batch(waiting: dict[_Job, _Waiting]) -> list[tuple[_Job, Sequence[Any]]]:
    """Slight requests go first, so that their jobs can join the next real batch.

    Then comes the batcher whose jobs have waited most in all, so that rare requests gather but do not starve.
    The youngest jobs of a batcher that cannot hold them all stand aside until older ones end.
    """
    queues: dict[tuple[bool, Batcher], list[_Job]] = defaultdict(list)
    for job, asked in waiting.items():
        queues[asked.size == 0, asked.batcher].append(job)
    for (_, batcher), jobs in queues.items():
        if len(jobs) > 1 and isinstance(batcher, Caching):
            del jobs[batcher.holds([waiting[job].requests for job in jobs]) :]
    (slight, batcher), jobs = max(
        queues.items(), key=lambda queue: (queue[0][0], sum(waiting[job].rounds for job in queue[1]))
    )
    for job in () if slight else chain(*queues.values()):
        waiting[job].rounds += 1
    now, size = clock(), sum(waiting[job].size for job in jobs)
    started = now()
    answers = iter(_served(batcher, [each for job in jobs for each in waiting[job].requests], size))
    seconds = now() - started
    for job in jobs:
        job.seconds += seconds * (waiting[job].size / size if size else 1 / len(jobs))
    return [(job, [next(answers) for _ in waiting[job].requests]) for job in jobs]
