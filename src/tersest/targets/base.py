"""The interface of a target."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from enum import Enum


class Verdict(Enum):
    ACCEPT = "accept"
    REJECT = "reject"
    UNDECIDED = "undecided"


class Target(ABC):
    """Reads an output as it grows. A state is any hashable value, and a `Verdict` ends the reading."""

    anchored = False
    """Accepted outputs begin like `example`, so nearly every other output is soon rejected."""
    narrow = False
    """So few tokens survive any state that listing them pays."""
    needs_stop = False
    """An output that the cap cuts off is never accepted."""
    example: str | None = None
    """A text that the target is likely to accept."""
    requests: Sequence[str] = ()
    """Texts that describe what is wanted, for the heuristics to start from."""
    verdict_cost = 0
    """Roughly the positions that one verdict pushes through another model."""
    notices: Sequence[str] = ()
    reads_prompt = False
    """A verdict depends on the prompt too, so only the target that `for_prompt` gives can reach one."""

    def for_prompt(self, prompt: str) -> "Target":
        return self

    def start(self) -> Hashable:
        return b""

    @abstractmethod
    def step(self, state: Hashable, data: bytes) -> Hashable:
        """The state after `data`, or a verdict that no continuation could change."""

    @abstractmethod
    def finish(self, state: Hashable, stopped: bool) -> Verdict:
        """The verdict when the model stops, or (`stopped` false) the cap cuts it off."""

    def finish_plainly(self, state: Hashable, stopped: bool) -> Verdict:
        """The same, with any model of the target's own on its plain path."""
        return self.finish(state, stopped)

    def miss(self, output: str) -> float:
        """How far a rejected output is from acceptance, from 0 to 1. It only guides the heuristics."""
        return 1.0

    def distance(self, state: Hashable) -> float | None:
        """How far a near match that ended in `state` is from the text."""
        return None

    def close(self) -> None:  # noqa: B027
        """End any process that the target has started."""

    @property
    def repeatable(self) -> bool:
        """One output always gets the same verdict, as far as is known."""
        return True

    @property
    def doubts(self) -> dict[str, int]:
        """Each reason why an output was left undecided, and how often."""
        return {}


class Anything(Target):
    """Accepts every output, once it has been read to its end."""

    def step(self, state: Hashable, data: bytes) -> Hashable:
        return state

    def finish(self, state: Hashable, stopped: bool) -> Verdict:
        return Verdict.ACCEPT

    def miss(self, output: str) -> float:
        return 0.0
