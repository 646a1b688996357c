"""Keeps many texts' searches in flight at once, here or on workers."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from tersest.auditing.auditor import Auditor
from tersest.auditing.row_search import RowTask
from tersest.auditing.texts import Subject
from tersest.models.scheduler import side_by_side
from tersest.results.effort import Effort, exceeds
from tersest.session.loading import open_proposer
from tersest.session.workers import Prepared
from tersest.workers.pool import WorkerPool

_WORKER_SECONDS = 120.0
"""A worker gets texts for about this long, and hands back any that takes longer, to be committed."""
_FIRST_TEXTS, _MOST_TEXTS = 4, 64


def _side_by_side(
    prepared: Prepared,
    tasks: Iterable[RowTask],
    heartbeat: Callable[[], None] = lambda: None,
    tracking: Callable[[int, Callable[[], Effort]], AbstractContextManager[None]] = lambda *_: nullcontext(),
) -> Generator[tuple[int, Effort], None, None]:
    model = prepared.space.model
    if "proposer" not in prepared.kept:
        model.meter.start()
        prepared.kept["proposer"] = open_proposer(prepared.options, model.meter)
    # Under a limit on requests or money that all share, a few finished texts are better than many begun.
    terms = model.meter.account.terms
    width = 1 if terms.max_requests or terms.max_cost else model.jobs_at_once
    return side_by_side((partial(task.run, prepared, heartbeat, tracking) for task in tasks), width)


def _in_a_worker(tasks: list[RowTask], memory: dict[str, Any]) -> list[tuple[int, Effort]]:
    return list(_side_by_side(memory["prepared"], tasks))


def search_each(auditor: Auditor, control: bool, pool: WorkerPool | None) -> None:
    session = auditor.session
    indices = [index for index, subject in enumerate(auditor.subjects) if subject.control == control]
    waiting = deque(index for index in indices if _task(auditor, index))
    done, count = len(indices) - len(waiting), _FIRST_TEXTS

    def take(most: int) -> Iterator[RowTask]:
        return filter(None, (_task(auditor, waiting.popleft()) for _ in range(min(most, len(waiting)))))

    def on_workers(pool: WorkerPool) -> Generator[tuple[int, Effort], None, None]:
        nonlocal count

        def next_task() -> Callable[[dict[str, Any]], Any] | None:
            share = min(count, math.ceil(len(waiting) / pool.size))
            tasks = [replace(task, pause=_WORKER_SECONDS) for task in take(share)]
            return partial(_in_a_worker, tasks) if tasks else None

        for _, efforts in pool.run(next_task, session.heartbeat):
            seconds = sum(now.spent.seconds - auditor.effort(index).spent.seconds for index, now in efforts)
            count = int(min(max(1, len(efforts) * _WORKER_SECONDS / max(seconds, 1e-3)), _MOST_TEXTS))
            yield from efforts

    session.report = lambda: auditor.report("controls" if control else "texts", done, len(indices))
    tracking = partial(session.tracking, auditor.part)
    here = partial(_side_by_side, auditor.prepared, take(len(waiting)), session.heartbeat, tracking)
    with closing(on_workers(pool) if pool else here()) as finished:
        for index, effort in finished:
            session.keep(auditor.part, index, effort.model_copy(update={"ended_under": session.ended_under}))
            if effort.ended == "interrupted":
                waiting.appendleft(index)
            else:
                done += 1
            session.heartbeat()


def _task(auditor: Auditor, index: int) -> RowTask | None:
    subject, effort, share = auditor.subjects[index], auditor.effort(index), auditor.share(index)
    (lower, upper), (budget, seconds) = auditor.bounds(index), auditor.options.limits
    enough = _enough(auditor, subject)
    if effort.ended not in (None, "interrupted") and effort.ended_under:
        closed = effort.ended == "stalled" or lower == upper or (upper is not None and upper <= enough)
        if closed or not exceeds(auditor.options.limits, effort.ended_under):
            return None
    limits = budget and max(0, budget - share.model_tokens), seconds and max(0, seconds - share.seconds)
    return RowTask(index, subject, effort, lower, limits, enough)


def _enough(auditor: Auditor, subject: Subject) -> int:
    if auditor.options.thorough:
        return -1
    if subject.control:
        return 0  # a control must be searched as hard as any text is
    return auditor.calibration.enough(subject.tokens) if auditor.calibration else subject.tokens - 1
