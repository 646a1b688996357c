"""The sweep's account of one length."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from tersest.models.base import Tokens
from tersest.prompts.enumeration import Entry
from tersest.results.base import RuledOut
from tersest.targets.base import Verdict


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
