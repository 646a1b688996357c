"""What a strategy is, whether it serves a text, a behaviour or a data set.

A strategy is a generator of proposals. It never admits anything, and reads how its proposals fared from the
workspace that it was given.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tersest.models.base import Model, Tokens
from tersest.prompts.frame import Frame
from tersest.targets.trace import usual_trace


@dataclass(frozen=True)
class Proposal:
    """Token lists or texts to try. An empty proposal says that the strategy has nothing to offer yet."""

    prompts: Iterable[Tokens | str] = ()
    flaws_allowed: int = 0
    """Tokens outside the nucleus that a prompt may have and still be taken, as a start for repairs."""
    awaited: bool = False
    """The strategy needs these scored before it goes on."""
    must_read: bool = False
    """Only those that come near to reading well are worth scoring."""


Proposals = Iterator[Proposal]


@dataclass(frozen=True)
class Proposer:
    model: Model
    frame: Frame

    def asking(self, request: str) -> Tokens:
        """The context in which its next token begins an answer, with no reasoning before it."""
        context, trace = self.frame.context(self.frame.vocabulary.spell(request)), usual_trace(self.frame)
        return context + trace.to_output if trace else context
