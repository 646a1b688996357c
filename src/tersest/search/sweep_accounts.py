"""The sweep's accounts: which prompts are open, and what became of the others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from tersest.models.base import Tokens
from tersest.prompts.enumeration import Entry
from tersest.prompts.space import PromptSpace
from tersest.results.base import RuledOut
from tersest.search.problem import Decision
from tersest.targets.base import Verdict

CAPPED, OUTSIDE = "capped", "outside"
VERDICTS = {verdict.value: verdict for verdict in Verdict} | {CAPPED: Verdict.REJECT, OUTSIDE: None}
"""What each note stands for."""


def note_of(decision: Decision) -> str:
    return CAPPED if decision.capped and decision.verdict is Verdict.REJECT else decision.verdict.value


@dataclass
class Level:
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

    def count(self, entry: Entry, verdict: Verdict | None, plausible: bool, capped: bool = False) -> None:
        """A verdict of None says that the prompt turned out not to be in the space."""
        if verdict is Verdict.REJECT:
            if plausible:  # prompts just past the edge are run, but not counted
                self.refuted += 1
                self.capped += capped
        elif verdict is not None:
            self.obstacle = min(self.obstacle, entry.floor)
            self.undecided += verdict is Verdict.UNDECIDED

    def add(self, other: "Level") -> None:
        """The refutations of a worker's shard."""
        self.refuted, self.capped = self.refuted + other.refuted, self.capped + other.capped

    def record(self, length: int, rho: float) -> RuledOut:
        return RuledOut(
            length=length,
            prompts=self.refuted,
            below_rho=min(rho, self.frontier, self.obstacle, *(entry.floor for entry in self.open.values())),
            complete=self.complete,
            exhausted=self.swept,
            capped=self.capped,
            undecided=self.undecided,
        )


def leading(truths: Iterable[bool]) -> int:
    """How many are true before the first that is not."""
    return sum(takewhile(bool, truths))


class SweepAccounts(ABC):
    """A prompt is closed with a note. Closing it again from a stored note needs no model."""

    def __init__(self, space: PromptSpace) -> None:
        self._space, self._meter = space, space.model.meter
        self.levels: list[Level] = []
        self._swept = 0
        self.on_close: Callable[[Tokens, str], None] = lambda prompt, note: None

    @property
    def swept(self) -> int:
        """Every prompt shorter than this has been run."""
        while self._swept < len(self.levels) and self.levels[self._swept].swept:
            self._swept += 1
        return self._swept

    def issue(self, length: int, entries: Iterable[Entry], frontier: float) -> None:
        """Record prompts handed out to be decided, and how far their enumeration has come."""
        if length == len(self.levels):
            self.levels.append(Level())
        level = self.levels[length]
        level.open.update((entry.tokens, entry) for entry in entries)
        level.frontier = frontier
        self._changed()

    def merge(self, decisions: Iterable[Decision]) -> None:
        """Doing so twice changes nothing."""
        accepted = []
        for decision in decisions:
            if decision.verdict is Verdict.ACCEPT:
                accepted.append(decision)  # last, since a replay may run out of budget
            else:
                self.close(decision.prompt, note_of(decision))
        for prompt, _, _, output in accepted:
            if prompt in self.levels[len(prompt)].open:
                self.close(prompt, self.examine(prompt, output))

    def close(self, prompt: Tokens, note: str) -> None:
        level = self.levels[len(prompt)]
        if entry := level.open.get(prompt):
            self._apply(level, entry, note)
            self.on_close(prompt, note)
            if not level.open:
                self._changed()

    def _apply(self, level: Level, entry: Entry, note: str) -> None:
        level.count(entry, VERDICTS[note], self._space.admits(entry.need), note == CAPPED)
        del level.open[entry.tokens]  # last, so that Ctrl-C in between claims too little rather than too much

    @abstractmethod
    def examine(self, prompt: Tokens, output: Tokens) -> str:
        """The note for a prompt whose output the fast path accepted."""

    @abstractmethod
    def _changed(self) -> None:
        """A length may have been finished."""
