"""Which texts of an audit get a search of their own, with what limits, and in which process."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from tersest.auditing.auditor import Auditor
from tersest.auditing.row_search import RowTask
from tersest.auditing.texts import Subject
from tersest.results.effort import Effort, exceeds
from tersest.session.store import Store
from tersest.workers.pool import WorkerPool

_WORKER_SECONDS = 120.0
"""A worker hands a text back this often, so that its work so far is committed."""


def search_each(auditor: Auditor, control: bool, store: Store, workers: WorkerPool | None) -> None:
    indices = [index for index, subject in enumerate(auditor.subjects) if subject.control == control]
    waiting = deque(index for index in indices if _task(auditor, index))
    done = len(indices) - len(waiting)

    def next_task() -> RowTask | None:
        task = _task(auditor, waiting.popleft()) if waiting else None
        return dataclasses.replace(task, pause=_WORKER_SECONDS) if task and workers else task

    def tick() -> None:
        store.commit()
        auditor.report("controls" if control else "texts", done, len(indices))

    finished = workers.run(next_task, tick) if workers else _here(auditor, iter(next_task, None), store, tick)
    for task, effort in finished:
        auditor.efforts[task.index] = effort.model_copy(update={"ended_under": auditor.ended_under})
        store.keep(task.index, auditor.efforts[task.index])
        if effort.ended == "interrupted":
            waiting.appendleft(task.index)
        else:
            done += 1
        tick()


def _here(
    auditor: Auditor, tasks: Iterator[RowTask], store: Store, tick: Callable[[], None]
) -> Iterator[tuple[RowTask, Effort]]:
    memory: dict[str, Any] = {
        "space": (auditor.space, auditor.trace),
        "options": auditor.options,
        "cap": auditor.cap,
    }
    for task in tasks:

        def watch(effort: Callable[[], Effort], index: int = task.index) -> Callable[[], None]:
            store.live[index] = effort
            return tick

        try:
            effort = task(memory, watch)
        finally:
            if so_far := store.live.pop(task.index, None):
                auditor.efforts[task.index] = so_far()
                store.keep(task.index, auditor.efforts[task.index])
        yield task, effort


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
