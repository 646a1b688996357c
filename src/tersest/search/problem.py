"""What the search is asked to solve. It knows nothing else about targets or frames."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tersest.models.base import Detail, Tokens
from tersest.prompts.space import Plausibility, PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.base import Witness
from tersest.targets.base import Verdict
from tersest.targets.reader import Reading

LONG_TEXT = 48
"""Tokens from which a text is hardly ever given by a short prompt other than its own cause."""


class Decision(NamedTuple):
    """A verdict that a proof may rest on."""

    prompt: Tokens
    verdict: Verdict
    capped: bool = False
    output: Tokens = ()
    """Unless it is a refutation."""


COARSE_DOUBT = 0.26
"""16-bit logits step by an eighth. A token that loses by two steps or less may yet win in full precision."""
CLEAR_LEAD = 0.7
"""An output whose every token won by this much in 16 bits needs no second look before its replay."""
NEAR_MISS = 0.3
"""Added to the loss of a prompt that seemed to work, and failed by a hair in full precision."""


@dataclass(frozen=True)
class Score:
    """A guess for the heuristics. Lower loss is closer."""

    loss: float = math.inf
    accepted: bool = False
    output: Tokens = ()
    """If accepted, the output that the plain path is expected to give, or its beginning."""
    sure: bool = False
    """If accepted, whether each token won by more than rounding could undo."""
    missed: Tokens = ()
    """The wanted output tokens that did not win, worst first."""
    agreed: int = 0
    """How many of the wanted tokens won before the first that did not. 0 if they were not scored."""
    estimate: float = math.inf
    """Where scoring was given up: what the loss would probably have come to."""
    margins: Sequence[float] = ()
    """By how much each wanted token won, as far as they were scored."""


@dataclass(frozen=True)
class Replayed:
    """A text's fate on the plain path."""

    prompt: Tokens
    plausibility: Plausibility
    reading: Reading

    def witness(self, text: str, strategy: str, vocabulary: Vocabulary) -> Witness:
        return Witness(
            prompt=text,
            token_ids=list(self.prompt),
            output=self.reading.output,
            stopped=self.reading.stopped,
            capped=self.reading.capped,
            rho_needed=self.plausibility.rho_needed,
            bits=self.plausibility.bits,
            strategy=strategy,
            pieces=[vocabulary.label(token) for token in self.prompt],
            needs=[rating.need for rating in self.plausibility.ratings],
            output_tokens=self.reading.output_tokens,
            reasoning_tokens=self.reading.reasoning_tokens,
            distance=self.reading.distance,
        )


class Decider(Protocol):
    """As much of a problem as the sweep needs."""

    space: PromptSpace
    typical_cost: int
    """Positions that deciding one prompt is likely to take."""

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        """Draws prompts as there is room, and yields the decisions of each step."""


class Verifier(Protocol):
    """As much of a problem as the ledger needs."""

    space: PromptSpace

    @property
    def repeatable(self) -> bool:
        """No server that a verdict rests on has been seen to answer one question in two ways."""

    def read(self, output: Tokens) -> Reading: ...

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        """None if `text` cannot be pasted, or leaves no room for an output."""


class Problem(Decider, Verifier, Protocol):
    """Cases, each a frame and a grader, with a rule that makes one verdict and one score of them."""

    examples: list[str]
    """Outputs that are likely to be accepted."""
    requests: list[str]
    """Descriptions of what is wanted."""
    long_text: str | None
    """The example, if it is long, is wanted word for word, and is scored by its margins."""
    detail: Detail
    """How its scores are computed. Prompts are rated likewise, so that their tokens are paid for once."""
    score_cost: int
    """Positions that scoring one prompt may take."""
    replay_cost: int
    """Positions that replaying one witness is likely to take."""

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        """Scoring may give up, with an infinite loss, on a prompt sure to be worse than its bar."""
