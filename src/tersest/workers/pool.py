"""Handing tasks to workers, and to others when one dies. Tasks change nothing, so twice is harmless."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol

from tersest.errors import ModelError, TersestError
from tersest.models.memory import naming_a_lack

Task = Callable[[dict[str, Any]], Any]
"""Runs in a worker, with a dict that lasts as long as the worker does."""

_DEATHS_IN_A_ROW = 3
_TICK_SECONDS = 0.5
_START_TICKS = 3600


class Worker(Protocol):
    def submit(self, task: Task) -> Future[tuple[Any, Exception | None]]:
        """The future holds what `attempt` returned. It fails only if the worker died."""

    def close(self) -> None: ...


def attempt(task: Task, memory: dict[str, Any]) -> tuple[Any, Exception | None]:
    try:
        with naming_a_lack("a worker was running"):
            return task(memory), None
    except TersestError as error:
        return None, error
    except Exception as error:
        return None, ModelError(f"A worker failed with {type(error).__name__}: {error}")


class WorkerPool:
    def __init__(self, new_worker: Callable[[int], Worker], size: int, warm_up: Task) -> None:
        """No worker gets a task until it has done `warm_up`, so none waits on a worker that never comes."""
        self.size, self.deaths = size, 0
        self._new_worker, self._warm_up = new_worker, warm_up
        self._workers: dict[int, Worker] = {}
        self._idle: list[int] = []
        self._running: dict[Future[Any], tuple[int, Task | None]] = {}
        self._orphans: deque[Task] = deque()
        self._deaths_in_a_row = 0

    def start(self) -> None:
        """Returns once one worker is ready."""
        for place in range(self.size):
            self._start_worker(place)
        for _ in range(_START_TICKS):
            list(self._collect())
            if self._idle:
                return
        raise ModelError("No worker became ready in half an hour. Check that the cluster has free resources.")

    def run(
        self, next_task: Callable[[], Task | None], tick: Callable[[], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Each task with its result, until `next_task` has none and none is under way."""
        waited = 0
        while True:
            dry = False
            while self._idle and not dry:
                task = self._orphans.popleft() if self._orphans else next_task()
                if not (dry := task is None):
                    self._submit(self._idle.pop(), task)
            busy = any(task for _, task in self._running.values())
            if dry and not busy:
                return
            waited = 0 if busy else waited + 1
            if waited > _START_TICKS:
                raise ModelError("Every worker died, and no other became ready in half an hour.")
            yield from self._collect()
            tick()

    def finish(self) -> Iterator[tuple[Any, Any]]:
        """Wait for the tasks under way, and start no others."""
        while any(task for _, task in self._running.values()):
            yield from self._collect()
        self._orphans.clear()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _start_worker(self, place: int) -> None:
        self._workers[place] = self._new_worker(place)
        self._submit(place, None)

    def _submit(self, place: int, task: Task | None) -> None:
        self._running[self._workers[place].submit(task or self._warm_up)] = place, task

    def _collect(self) -> Iterator[tuple[Any, Any]]:
        for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
            if future not in self._running:
                continue
            place, task = self._running.pop(future)
            if death := future.exception():
                self._replace(place, task, death)
                continue
            result, error = future.result()
            if error:
                raise error
            self._idle.append(place)
            if task:
                self._deaths_in_a_row = 0
                yield task, result

    def _replace(self, place: int, task: Task | None, death: BaseException) -> None:
        self.deaths, self._deaths_in_a_row = self.deaths + 1, self._deaths_in_a_row + 1
        if self._deaths_in_a_row > _DEATHS_IN_A_ROW * self.size:
            raise ModelError(
                f"The workers keep dying ({type(death).__name__}). Each needs Tersest installed, and the "
                "memory for its own copy of the model."
            )
        self._orphans.extend(filter(None, [task]))
        self._workers[place].close()
        self._start_worker(place)
