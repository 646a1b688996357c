"""One text's own search in an audit."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

from tersest.auditing.baselines import baselines
from tersest.auditing.row_problem import row_ledger
from tersest.auditing.texts import Subject
from tersest.models.meter import Exhausted, Meter
from tersest.results.base import Spent
from tersest.results.effort import Effort, Limits
from tersest.results.find import Ending
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.nearest import nearest
from tersest.search.target_problem import TargetProblem
from tersest.session.workers import Prepared

_POLISH = 0.15
"""The share of its limits that a text may still use to shorten its witness once its verdict is closed."""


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
