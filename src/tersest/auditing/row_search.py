"""One text's own search in an audit: for its witness, and for its cue at rho 1."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

from tersest.auditing.row_problem import row_ledger
from tersest.auditing.texts import Subject
from tersest.models.meter import Exhausted, Meter
from tersest.results.base import Spent
from tersest.results.effort import Effort, Limits
from tersest.results.find import Ending
from tersest.search.cues.search import CueSearch
from tersest.search.driver import Rounds
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.nearest import nearest
from tersest.session.workers import Prepared

_POLISH = 0.15
"""The share of its limits that a text may still use to shorten its witness once its verdict is closed."""
_BASE_CUE_SHARE, _CHAT_CUE_SHARE = 0.75, 0.1
"""Few plausible prompts get a text out of a base model. A chat model's witness is already a good cue."""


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
        """A job. Every text gets the same search for its budget, whatever runs beside it."""
        spent, meter = self.effort.spent, Meter(prepared.space.model.meter.account)
        meter.start(*self.limits, spent=(spent.model_tokens, spent.seconds), on_charge=heartbeat)
        search = _RowSearch(self, prepared, meter)
        with tracking(self.index, search.effort):
            search.run()
        return self.index, search.effort()


class _RowSearch:
    def __init__(self, task: RowTask, prepared: Prepared, meter: Meter) -> None:
        self._task, self._prepared, self._meter, before = task, prepared, meter, task.effort
        model, subject = prepared.space.model.for_job(meter), task.subject
        self._problem, self._ledger = row_ledger(prepared, model, subject, before, task.lower)
        self._cue_problem, self._cue_ledger = self._problem, self._ledger
        if prepared.space.rho < 1:
            cued = Effort(witnesses=list(filter(None, [before.cue])))
            self._cue_problem, self._cue_ledger = row_ledger(prepared, model, subject, cued, rho=1)
        self._heuristics: Heuristics | None = None
        self._cues: CueSearch | None = None
        self._found: dict[str, Any] = {"ended": "interrupted", "sittings": before.sittings + 1}

    def effort(self) -> Effort:
        now = {
            "spent": Spent(model_tokens=self._meter.tokens, seconds=self._meter.seconds),
            "witnesses": self._ledger.witnesses.ranked[:],
            "readable": self._ledger.witnesses.readable,
            "sought_readable": self._task.effort.sought_readable or self._ledger.readability is not None,
            "history": self._ledger.history[:],
            "cue": self._cue_ledger.witness,
            **({"leaders": self._heuristics.leaders()} if self._heuristics else {}),
            **({"cue_leaders": self._cues.leaders()} if self._cues else {}),
        }
        return self._task.effort.model_copy(update=now | self._found)

    def run(self) -> None:
        before, space, text = self._task.effort, self._problem.space, self._task.subject.text
        self._meter.reserve(self._problem.replay_cost)
        ended = self._search()
        self._ledger.rate_witness()
        with suppress(Exhausted), self._meter.overtime():
            self._ledger.proofread()
        if (
            self._ledger.witness is None
            and ended != "interrupted"
            and (rounds := self._heuristics or self._cues)
        ):
            with suppress(Exhausted), self._meter.overtime():
                near = nearest(space, rounds.closest(), text, self._prepared.trace)
                self._found["near"] = min(
                    filter(None, [near, before.near]), key=lambda n: n.distance, default=None
                )
        self._found["ended"] = ended

    def _search(self) -> Ending:
        space = self._problem.space
        if not self._problem.spellings:
            return self._for_witness(1)
        if space.frame.messages is not None:
            ended = self._for_witness(1 - _CHAT_CUE_SHARE)
            cued = ended if ended == "interrupted" else self._for_cue(1)
            return ended if ended in ("finished", "stalled") and cued != "interrupted" else cued
        ended = self._for_cue(1 if space.rho == 1 else _BASE_CUE_SHARE)
        if ended == "interrupted" or (space.rho == 1 and ended != "stalled"):
            return ended
        return self._for_witness(1)

    def _for_witness(self, until: float) -> Ending:
        task, kept = self._task, self._prepared.kept["proposer"]
        if task.enough >= 0 and task.lower >= task.subject.tokens:
            return "finished"  # proved not compressible
        proposer = kept and replace(kept, model=kept.model.for_job(self._meter))
        cue, seed = self._cue_ledger.witness, self._prepared.options.seed
        starts = list(filter(None, [cue.prompt if cue else None, task.subject.context]))
        self._heuristics = Heuristics(self._problem, self._ledger, seed, proposer, task.effort, starts)
        return self._rounds(self._heuristics, self._ledger, until, lambda: self._closes(self._ledger.upper))

    def _for_cue(self, until: float) -> Ending:
        task, options, ledger, own = self._task, self._prepared.options, self._cue_ledger, self._ledger
        if own.witness and ledger is not own:
            ledger.admit(own.witness)
        leaders = task.effort.cue_leaders or (self._heuristics.leaders() if self._heuristics else [])
        starts = list(filter(None, [task.subject.context, options.hint]))
        earlier = task.effort.model_copy(update={"cue_leaders": leaders})
        cues = self._cues = CueSearch(self._cue_problem, ledger, options.seed, starts, earlier)

        def closing() -> int | None:
            """A cue is polished for as long as it keeps getting shorter."""
            enough = task.enough if ledger is own or task.enough < 0 else task.subject.tokens - 1
            return cues.goal if cues.goal < enough else None

        ended = self._rounds(cues, ledger, until, closing)
        for witness in ledger.witnesses.ranked:
            if tuple(witness.token_ids) not in own.witnesses and self._problem.space.admits(
                witness.rho_needed
            ):
                own.admit(witness)
        return ended

    def _closes(self, upper: int | None) -> int | None:
        lacks_readable = self._ledger.seeks_readable and not self._ledger.witnesses.readable
        return 0 if upper is not None and upper <= self._task.enough and not lacks_readable else None

    def _rounds(
        self, rounds: Rounds, ledger: Ledger, until: float, closing: Callable[[], int | None]
    ) -> Ending:
        """Until that share of the limits is used, or `closing` has long given the same number."""
        meter, last, since = self._meter, None, 0.0
        pause = self._task.effort.spent.seconds + self._task.pause

        def ending() -> Ending | None:
            nonlocal last, since
            ledger.keeps_proof()
            if (now := closing()) != last:
                last, since = now, meter.used
            if ledger.settled or (last is not None and meter.used > since + _POLISH):
                return "finished"
            return meter.spent_limit if until < 1 and meter.used > until else None

        try:
            if not (ending() or rounds.run(lambda: bool(ending()) or meter.seconds > pause)):
                return "stalled"
        except Exhausted:
            return meter.spent_limit
        return ending() or "interrupted"
