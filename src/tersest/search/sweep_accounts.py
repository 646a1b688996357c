"""The sweep's accounts: which prompts are open, and what became of the others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from tersest.models.base import Tokens
from tersest.prompts.enumeration import Entry
from tersest.prompts.space import PromptSpace
from tersest.search.level import Level
from tersest.search.shards import Report
from tersest.targets.base import Verdict

CAPPED, OUTSIDE = "capped", "outside"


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

    def merge(self, report: Report) -> None:
        capped = set(report.capped)
        for prompt in report.refuted:
            self.close(prompt, CAPPED if prompt in capped else Verdict.REJECT.value)
        for prompt in report.undecided:
            self.close(prompt, Verdict.UNDECIDED.value)
        for prompt, output in report.accepted:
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
        verdict = None if note == OUTSIDE else Verdict.REJECT if note == CAPPED else Verdict(note)
        level.count(entry, verdict, self._space.admits(entry.need), note == CAPPED)
        del level.open[entry.tokens]  # last, so that Ctrl-C in between claims too little rather than too much

    @abstractmethod
    def examine(self, prompt: Tokens, output: Tokens) -> str:
        """The note for a prompt whose output the fast path accepted."""

    @abstractmethod
    def _changed(self) -> None:
        """A length may have been finished."""
