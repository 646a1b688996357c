"""Each text's own share of an audit: its baselines and its heuristics, with many texts in flight at once."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tersest.auditing.auditor import Auditor
from tersest.auditing.baselines import baselines
from tersest.auditing.texts import Subject
from tersest.models.base import Model
from tersest.models.meter import Exhausted, Meter
from tersest.models.scheduler import side_by_side
from tersest.results.base import Spent
from tersest.results.effort import Effort, Limits, exceeds
from tersest.results.find import Ending
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.nearest import nearest
from tersest.search.target_problem import TargetProblem
from tersest.session.loading import open_proposer
from tersest.session.workers import Prepared
from tersest.targets.text import TEXT_TARGETS
from tersest.workers.pool import WorkerPool

_WORKER_SECONDS = 120.0
"""A worker gets texts for about this long, and hands back any that takes longer, to be committed."""
_FIRST_TEXTS, _MOST_TEXTS = 4, 64
_POLISH = 0.15
"""The share of its limits that a text may still use to shorten its witness once its verdict is closed."""


def row_ledger(
    prepared: Prepared, model: Model, subject: Subject, effort: Effort, proved: int = 0
) -> tuple[TargetProblem, Ledger]:
    options, space = prepared.options, prepared.space.on(model, subject.max_length)
    target = TEXT_TARGETS[options.match or "prefix"](subject.text, options.keep_whitespace)
    problem = TargetProblem(space, target, prepared.cap, prepared.trace, hint=options.hint)
    ledger = Ledger(problem, proved=proved)
    ledger.resume(effort)
    return problem, ledger


@dataclass(frozen=True)
class RowTask:
    index: int
    subject: Subject
    effort: Effort
    lower: int
    limits: Limits
    """What the shared sweep has left of the text's limits."""
    enough: int
    """A witness this short closes the verdict; -1 if none would."""
    pause: float = math.inf
    """Seconds after which the search is handed back unfinished."""

    def run(
        self,
        prepared: Prepared,
        heartbeat: Callable[[], None],
        tracking: Callable[[int, Callable[[], Effort]], AbstractContextManager[None]],
    ) -> tuple[int, Effort]:
        """A job. Every text and control gets the same search for its budget, whatever runs beside it."""
        before, meter = self.effort, Meter(prepared.space.model.meter.account)
        meter.start(
            *self.limits, spent=(before.spent.model_tokens, before.spent.seconds), on_charge=heartbeat
        )
        problem, ledger = row_ledger(
            prepared, prepared.space.model.for_job(meter), self.subject, before, self.lower
        )
        proposer = (shared := prepared.kept["proposer"]) and replace(
            shared, model=shared.model.for_job(meter)
        )
        heuristics = Heuristics(problem, ledger, prepared.options.seed, proposer, before)
        found: dict[str, Any] = {"ended": "interrupted", "sittings": before.sittings + 1}

        def effort() -> Effort:
            spent = Spent(model_tokens=meter.tokens, seconds=meter.seconds)
            now = {
                "witnesses": ledger.witnesses.ranked[:],
                "history": ledger.history[:],
                "leaders": heuristics.leaders(),
            }
            return before.model_copy(update={"spent": spent, **now, **found})

        with tracking(self.index, effort):
            meter.reserve(problem.replay_cost)
            with suppress(Exhausted):
                found["baselines"] = before.baselines or baselines(problem.space, self.subject.text)
            ended = self._search(heuristics, ledger, problem)
            ledger.rate_witness()
            if ledger.witness is None and ended != "interrupted":
                with suppress(Exhausted), meter.overtime():
                    near = nearest(problem.space, heuristics.population, self.subject.text, prepared.trace)
                    found["near"] = min(
                        filter(None, [near, before.near]), key=lambda n: n.distance, default=None
                    )
            found["ended"] = ended
        return self.index, effort()

    def _search(self, heuristics: Heuristics, ledger: Ledger, problem: TargetProblem) -> Ending:
        meter, closed_at = problem.space.model.meter, None
        if self.enough >= 0 and self.lower >= self.subject.tokens:
            return "finished"  # proved not compressible
        try:
            while not ledger.settled:
                ledger.keeps_proof()
                if closed_at is None and ledger.upper is not None and ledger.upper <= self.enough:
                    closed_at = meter.used
                if closed_at is not None and meter.used > closed_at + _POLISH:
                    break
                if not heuristics.step():
                    return "stalled"
                if meter.seconds > self.effort.spent.seconds + self.pause:
                    return "interrupted"
        except Exhausted:
            return meter.spent_limit
        return "finished"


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
