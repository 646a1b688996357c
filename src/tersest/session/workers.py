"""What a worker does with a run's shards, and how the driver hands them out within its budget."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from tersest.errors import InputError, ModelError
from tersest.models.base import Rollout
from tersest.models.meter import Exhausted, Meter
from tersest.options.address import is_served
from tersest.options.commands import AuditOptions, FindOptions
from tersest.results import base
from tersest.search.outputs import Computed
from tersest.session.loading import Loaded, load_model
from tersest.session.spaces import restore_space
from tersest.session.targets import TargetSpec
from tersest.targets.any_text import AnyText
from tersest.targets.base import Anything, Target
from tersest.targets.reader import Reader
from tersest.workers.cluster import connected
from tersest.workers.pool import Worker, WorkerPool
from tersest.workers.processes import ProcessWorker

_FIRST_SHARD_POSITIONS = 500
_SHARD_SECONDS = 2.0
_LARGEST_SHARD = 4096
_ALLOWANCE = 3
"""A shard may spend this many times what it is expected to, before it hands the rest back."""
_READ_TO_THE_END = ("semantic", "function", "command", "judge")


@dataclass(frozen=True)
class WarmUp:
    """Loads the model, once for the worker's life."""

    options: FindOptions | AuditOptions
    space: base.Space
    target: base.Target | AnyText
    to_the_end: bool = False

    def __call__(self, memory: dict[str, Any]) -> None:
        import torch

        options = self.options
        if "place" in memory and options.device in (None, "cuda") and torch.cuda.device_count() > 1:
            options = options.model_copy(
                update={"device": f"cuda:{memory['place'] % torch.cuda.device_count()}"}
            )
        loaded = memory["loaded"] = load_model(options)
        if (loaded.model.info.weights, loaded.model.info.dtype) != (self.space.weights, self.space.dtype):
            raise ModelError(f"A worker's copy of {self.space.model} has other weights than the driver's.")
        space, trace = memory["space"] = restore_space(loaded, self.space)
        info, cap = loaded.model.info, self.space.max_output
        memory |= {"options": options, "cap": cap}
        memory["reader"] = Reader(self._target(loaded), space.vocabulary, info, cap, trace, self.to_the_end)

    def _target(self, loaded: Loaded) -> Target:
        if isinstance(self.target, AnyText):
            return self.target
        if self.target.kind in _READ_TO_THE_END:
            return Anything()  # the check itself runs in the driver
        return TargetSpec(self.target, loaded.model.meter).open(loaded, self.options)


@dataclass(frozen=True)
class ShardTask:
    jobs: list[Rollout]
    allowance: int
    seconds: float

    def __call__(self, memory: dict[str, Any]) -> tuple[list[Rollout], int, float]:
        """The jobs that were finished, and the positions and seconds that it took."""
        model, finished = memory["loaded"].model, []
        model.meter.start(self.allowance, self.seconds)
        with suppress(Exhausted):
            for jobs in Computed(model).run(self.jobs, memory["reader"]):
                finished += jobs
        return finished, model.meter.tokens, model.meter.seconds


class Delegated:
    """`Outputs` from a crew. A shard's allowance is set aside before it leaves, so the budget holds."""

    def __init__(self, workers: WorkerPool, meter: Meter, typical_cost: int, context: int) -> None:
        self._workers, self._meter, self._context = workers, meter, context
        self._each = float(typical_cost + 1)
        self._positions = float(_FIRST_SHARD_POSITIONS)

    def run(self, jobs: Iterable[Rollout], reader: Reader) -> Iterator[list[Rollout]]:
        waiting, meter = iter(jobs), self._meter
        returned: deque[Rollout] = deque()
        least = 0

        def next_task() -> ShardTask | None:
            whole = 2 * (self._context + reader.longest)  # enough for any one job, and its plain replay
            funds = min(meter.left, max(whole, meter.left / self._workers.size))
            count = min(
                _LARGEST_SHARD, max(1, int(min(self._positions, (funds - self._context) / 2) / self._each))
            )
            returned.extend(islice(waiting, max(0, count - len(returned))))
            if not returned or funds <= least or meter.out_of_time:
                return None
            shard = [returned.popleft() for _ in range(min(count, len(returned)))]
            allowance = int(min(funds, max(_ALLOWANCE * len(shard) * self._each, least * 2) + whole))
            meter.promised += allowance
            return ShardTask(shard, allowance, meter.time_limit - meter.seconds)

        for task, (finished, positions, seconds) in self._workers.run(next_task, meter.on_charge):
            self._pay(task, positions)
            done = {job.key for job in finished}
            returned.extendleft(job for job in reversed(task.jobs) if job.key not in done)
            if finished:
                self._each, self._positions = (
                    max(1, positions / len(finished)),
                    positions / seconds * _SHARD_SECONDS,
                )
            least = 0 if finished else task.allowance
            yield finished
        if returned:
            raise Exhausted

    def settle(self) -> None:
        """Count the shards that were still under way when the search ended."""
        for task, (_, positions, _) in self._workers.finish():
            self._pay(task, positions)
        self._meter.promised = 0

    def _pay(self, task: ShardTask, positions: int) -> None:
        self._meter.promised -= task.allowance
        self._meter.tokens += positions


@contextmanager
def open_workers(warm_up: WarmUp) -> Iterator[WorkerPool | None]:
    """None if the work stays in this process."""
    scale = warm_up.options
    if scale.ray is None and (scale.workers or 1) == 1:
        yield None
        return
    if is_served(scale.model) or is_served(scale.proposer):
        raise InputError("--workers and --ray are for local models. For a server, raise --concurrency.")
    with ExitStack() as stack:
        size = scale.workers or 1
        seats: Callable[[int], Worker] = partial(ProcessWorker, size=size)
        if scale.ray is not None:
            seats, size = stack.enter_context(connected(scale.ray, scale.workers, gpus=scale.device != "cpu"))
        # The checks, and texts given as Python objects, stay with the driver.
        unsent = dict.fromkeys(
            type(scale).model_fields.keys() & {"function", "judge_model", "embedder", "controls", "base_url"}
        )
        warm_up = dataclasses.replace(
            warm_up, options=_portable(scale.model_copy(update=unsent), warm_up.space)
        )
        workers = stack.enter_context(closing(WorkerPool(seats, size, warm_up)))
        workers.start()
        yield workers


def _portable(options: FindOptions | AuditOptions, space: base.Space) -> FindOptions | AuditOptions:
    """With the folder or commit that the driver loaded, whatever a worker's own folder or the Hub's head."""
    named = isinstance(options.model, str)
    return options.model_copy(update={"model": space.model, "revision": space.revision} if named else {})
