"""A draft model, and its view of one search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from tersest.models.base import Model, Tokens
from tersest.models.meter import Meter
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.search.drafting.stand_in import StandIn
from tersest.search.population import PER_FLAW
from tersest.search.problem import Problem


@dataclass(frozen=True)
class DraftModel:
    model: Model
    frame_like: Callable[[Frame], Frame] = lambda frame: frame
    """Its own frame for the same conversation as one of the large model's."""

    def for_job(self, meter: Meter) -> "DraftModel":
        return replace(self, model=self.model.for_job(meter))

    def space_like(self, space: PromptSpace) -> PromptSpace:
        frame = self.frame_like(space.frame)
        room = self.model.info.context - len(frame.prefix) - len(frame.suffix) - 1
        return PromptSpace(self.model, frame, space.favoured_rho, space.temperature, room)


class Rehearsal:
    """The draft's copy of a problem. It shares no target, ledger or store with the real one."""

    def __init__(self, large: PromptSpace, own: PromptSpace, problem: Problem | None) -> None:
        """Without a `problem` in its `own` space, the draft proposes but cannot rank."""
        self._large, self.problem = large, problem
        self.stand_in = StandIn(own, large)
        self.space = PromptSpace(
            cast(Model, self.stand_in), large.frame, large.favoured_rho, large.temperature, large.max_length
        )
        """The large model's prompts, as the draft rates and continues them."""

    def losses(self, prompts: Sequence[Tokens], per_bit: float) -> list[float]:
        """For prompts of the large model's. Infinite for one that the draft cannot read."""
        if (problem := self.problem) is None:
            return [math.inf] * len(prompts)
        space = problem.space
        spelled = space.frame.tokens_of_each(list(map(self._large.frame.loose_text, prompts)))
        own = [each for each in dict.fromkeys(spelled) if each is not None and len(each) <= space.max_length]
        rated, scores = space.rate(own, "ranking"), problem.score(own, [math.inf] * len(own))
        losses: dict[Tokens | None, float] = {}
        for prompt, rating, score in zip(own, rated, scores, strict=True):
            flaw = 0 if space.admits(rating.rho_needed) else PER_FLAW
            losses[prompt] = min(score.loss, score.estimate) + per_bit * rating.bits + flaw
        return [losses.get(each, math.inf) for each in spelled]
