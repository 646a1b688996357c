"""The interface of a target."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from enum import Enum


class Verdict(Enum):
    ACCEPT = "accept"
    REJECT = "reject"
    UNDECIDED = "undecided"


class Target(ABC):
    """Reads an output as it grows. A state is any hashable value, and a `Verdict` ends the reading."""

    anchored = False
    """Accepted outputs begin like `example`, so nearly every other output is rejected at once."""
    example: str | None = None
    """A text that the target accepts, if one is known."""

    @abstractmethod
    def start(self) -> Hashable: ...

    @abstractmethod
    def step(self, state: Hashable, data: bytes) -> Hashable:
        """The state after `data`, or a verdict that no continuation could change."""

    @abstractmethod
    def finish(self, state: Hashable, stopped: bool) -> Verdict:
        """The verdict when the model stops, or (`stopped` false) the cap cuts it off."""

    @abstractmethod
    def miss(self, output: str) -> float:
        """How far a rejected output is from acceptance, from 0 to 1. It only guides the heuristics."""


class Anything(Target):
    """Accepts every output, once it has been read to its end."""

    def start(self) -> Hashable:
        return ()

    def step(self, state: Hashable, data: bytes) -> Hashable:
        return state

    def finish(self, state: Hashable, stopped: bool) -> Verdict:
        return Verdict.ACCEPT

    def miss(self, output: str) -> float:
        return 0.0
