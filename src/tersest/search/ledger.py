"""The one place where a witness is verified and a bound tightens."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from tersest.errors import ModelError
from tersest.models.base import Tokens
from tersest.prompts.enumeration import Entry
from tersest.results import RuledOut, Step, Witness
from tersest.search.problem import Problem
from tersest.search.shards import Report
from tersest.targets.base import Verdict

_DISAGREEMENT = (
    "The engine and the plain path disagree by more than rounding explains, so no proof can be trusted. "
    "Run again with --engine plain or --dtype float32."
)


@dataclass
class Level:
    """The sweep's account of one length."""

    frontier: float = 0.0
    """No prompt that has yet to be issued needs less than this."""
    open: dict[Tokens, Entry] = field(default_factory=dict)
    obstacle: float = math.inf
    """The least need of a prompt that was run and not refuted."""
    refuted: int = 0
    capped: int = 0
    undecided: int = 0

    @property
    def swept(self) -> bool:
        return self.frontier == math.inf and not self.open

    @property
    def complete(self) -> bool:
        return self.swept and self.obstacle == math.inf


class Ledger:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._space, self._meter = problem, problem.space, problem.space.model.meter
        self.lower = 0
        self.witness: Witness | None = None
        self.levels: list[Level] = []
        self.history: list[Step] = []

    @property
    def upper(self) -> int | None:
        return None if self.witness is None else len(self.witness.token_ids)

    @property
    def goal(self) -> int:
        """The greatest length at which a witness would be news."""
        return self._space.max_length if self.upper is None else self.upper - 1

    @property
    def settled(self) -> bool:
        return self.lower > self.goal

    def would_improve(self, prompt: Tokens, bits: float) -> bool:
        best = self.witness
        if best is None:
            return len(prompt) <= self._space.max_length
        return list(prompt) != best.token_ids and (len(prompt), bits) < (len(best.token_ids), best.bits)

    def offer(self, prompt: Tokens, expected: Tokens, strategy: str) -> Verdict | None:
        """Replay a prompt from its text, and keep the best witness. None if it is not in the space."""
        text = self._space.frame.text(prompt)
        if text is None or len(prompt) > self._space.max_length:
            return None
        with self._meter.overtime():
            replayed = self._problem.replay(text, expected)
        if replayed is None or not self._space.admits(replayed.plausibility.rho_needed):
            return None
        reading, rated = replayed.reading, replayed.plausibility
        if reading.verdict is not Verdict.ACCEPT:
            return reading.verdict
        if len(prompt) < self.lower:
            raise ModelError(_DISAGREEMENT)
        if self.would_improve(prompt, rated.bits):
            self.witness = Witness(
                prompt=text,
                token_ids=list(prompt),
                output=reading.output,
                stopped=reading.stopped,
                rho_needed=rated.rho_needed,
                bits=rated.bits,
                strategy=strategy,
            )
            self._note(strategy)
        return Verdict.ACCEPT

    def issue(self, length: int, entries: Iterable[Entry], frontier: float) -> None:
        """Record prompts handed out to be decided, and how far their enumeration has come."""
        if length == len(self.levels):
            self.levels.append(Level())
        level = self.levels[length]
        level.open.update((entry.tokens, entry) for entry in entries)
        level.frontier = frontier
        self._raise_lower()

    def merge(self, report: Report) -> None:
        capped = set(report.capped)
        for prompt in report.refuted:
            self._close(prompt, Verdict.REJECT, prompt in capped)
        for prompt in report.undecided:
            self._close(prompt, Verdict.UNDECIDED)
        for prompt, output in report.accepted:
            if entry := self.levels[len(prompt)].open.get(prompt):
                self._close(prompt, self._confirm(entry, output))
        self._raise_lower()

    def _confirm(self, entry: Entry, output: Tokens) -> Verdict | None:
        (rated,) = self._space.rate([entry.tokens]) if self.witness else (None,)
        if rated is not None and not self.would_improve(entry.tokens, rated.bits):
            return Verdict.ACCEPT  # it refutes nothing, and would not be shown, so it needs no replay
        verdict = self.offer(entry.tokens, output, "sweep")
        return Verdict.UNDECIDED if verdict is Verdict.REJECT else verdict

    def _close(self, prompt: Tokens, verdict: Verdict | None, capped: bool = False) -> None:
        level = self.levels[len(prompt)]
        entry = level.open.get(prompt)
        if entry is None:
            return
        if verdict is Verdict.REJECT:
            if self._space.admits(entry.need):  # prompts just past the edge are run, but not counted
                level.refuted += 1
                level.capped += capped
        elif verdict is not None:
            level.obstacle = min(level.obstacle, entry.floor)
            level.undecided += verdict is Verdict.UNDECIDED
        del level.open[prompt]  # last, so that Ctrl-C in between claims too little rather than too much

    def _raise_lower(self) -> None:
        while self.lower < len(self.levels) and self.levels[self.lower].complete:
            if self.lower == self.upper:
                raise ModelError(_DISAGREEMENT)
            self.lower += 1
            self._note("sweep")

    def _note(self, strategy: str) -> None:
        if not self.history or (self.history[-1].lower, self.history[-1].upper) != (self.lower, self.upper):
            self.history.append(
                Step(model_tokens=self._meter.tokens, lower=self.lower, upper=self.upper, strategy=strategy)
            )

    def ruled_out(self) -> list[RuledOut]:
        return [
            RuledOut(
                length=length,
                prompts=level.refuted,
                below_rho=min(
                    self._space.rho, level.frontier, level.obstacle, *(e.floor for e in level.open.values())
                ),
                complete=level.complete,
                capped=level.capped,
                undecided=level.undecided,
            )
            for length, level in enumerate(self.levels)
        ]
