"""What the search is asked to solve. It knows nothing else about targets or frames."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tersest.models.base import Floats, Tokens
from tersest.prompts.space import Plausibility, PromptSpace
from tersest.search.reader import Reading
from tersest.targets.base import Verdict


@dataclass(frozen=True)
class Decision:
    """A verdict that a proof may rest on."""

    prompt: Tokens
    verdict: Verdict
    capped: bool = False
    output: Tokens = ()


@dataclass(frozen=True)
class Score:
    """A guess for the heuristics. Lower loss is closer."""

    loss: float = math.inf
    accepted: bool = False
    output: Tokens = ()
    """If accepted, the output that the plain path is expected to give."""
    missed: Tokens = ()
    """The wanted output tokens that did not win, worst first."""


@dataclass(frozen=True)
class Replayed:
    """A text's fate on the plain path."""

    prompt: Tokens
    plausibility: Plausibility
    reading: Reading


class Problem(Protocol):
    """Cases, each a frame and a grader, with a rule that makes one verdict and one score of them."""

    space: PromptSpace
    hints: list[str]
    """Texts that a good prompt is likely to draw on."""
    typical_cost: int
    """Positions that deciding one prompt is likely to take."""
    replay_cost: int
    """Positions that replaying one witness is likely to take."""

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        """Draws prompts as there is room, and yields the decisions of each step."""

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        """Scoring may give up, with an infinite loss, on a prompt sure to be worse than its bar."""

    def swap_gains(self, prompt: Tokens) -> Floats | None:
        """How much each token would lower the loss at each place, [length, vocabulary], if that is known."""

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        """None if `text` cannot be pasted, or leaves no room for an output."""
