"""One text's own share of an audit: its baselines and its heuristics. It runs alike here and in a worker."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tersest.auditing.baselines import baselines
from tersest.auditing.texts import Subject
from tersest.models.meter import Exhausted
from tersest.options.commands import AuditOptions
from tersest.prompts.space import PromptSpace
from tersest.results.base import Spent
from tersest.results.effort import Effort, Limits
from tersest.results.find import Ending
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.level import Level
from tersest.search.nearest import nearest
from tersest.search.target_problem import TargetProblem
from tersest.session.loading import open_proposer
from tersest.targets.text import TEXT_TARGETS
from tersest.targets.trace import Trace

_POLISH = 0.15
"""The share of its limits that a text may still use to shorten its witness once its verdict is closed."""


def row_ledger(
    space: PromptSpace, trace: Trace | None, cap: int, subject: Subject, options: AuditOptions, effort: Effort
) -> tuple[TargetProblem, Ledger]:
    space = PromptSpace(space.model, space.frame, space.rho, space.temperature, subject.max_length)
    target = TEXT_TARGETS[options.match or "prefix"](subject.text, options.keep_whitespace)
    problem = TargetProblem(space, target, cap, trace, hint=options.hint)
    ledger = Ledger(problem)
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

    def __call__(
        self,
        memory: dict[str, Any],
        watch: Callable[[Callable[[], Effort]], Callable[[], None]] | None = None,
    ) -> Effort:
        """`watch` is given a way to see the effort so far, and returns what to call as the work goes."""
        (space, trace), options, before = memory["space"], memory["options"], self.effort
        meter = space.model.meter
        if "proposer" not in memory:
            meter.start()
            memory["proposer"] = open_proposer(options, meter)
        space.model.forget()  # every text and control must get the same search for its budget
        meter.start(*self.limits, spent=(before.spent.model_tokens, before.spent.seconds))
        problem, ledger = row_ledger(space, trace, memory["cap"], self.subject, options, before)
        ledger.levels, ledger.lower = [Level(frontier=math.inf)] * self.lower, self.lower
        heuristics = Heuristics(problem, ledger, options.seed, memory["proposer"], before)
        found: dict[str, Any] = {"ended": "interrupted", "sittings": before.sittings + 1}

        def effort() -> Effort:
            spent = Spent(model_tokens=meter.tokens, seconds=meter.seconds)
            now = {
                "witnesses": ledger.witnesses.ranked[:],
                "history": ledger.history[:],
                "leaders": heuristics.leaders(),
            }
            return before.model_copy(update={"spent": spent, **now, **found})

        if watch:
            meter.on_charge = watch(effort)
        meter.reserve(problem.replay_cost)
        with suppress(Exhausted):
            found["baselines"] = before.baselines or baselines(problem.space, self.subject.text)
        found["ended"] = self._search(heuristics, ledger, problem)
        ledger.rate_witness()
        if ledger.witness is None and found["ended"] != "interrupted":
            with suppress(Exhausted), meter.overtime():
                nears = nearest(problem.space, heuristics.population, self.subject.text, trace), before.near
                found["near"] = min(filter(None, nears), key=lambda near: near.distance, default=None)
        return effort()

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
