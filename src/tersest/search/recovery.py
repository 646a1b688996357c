"""A problem for the heuristics: the hidden prompt with the most log P(prompt) + log P(replies | prompt)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.models.reductions import Lead, leads
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.search.population import Aim
from tersest.search.problem import Score
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Anything

_NATS_A_UNIT = 3.0
"""Puts a likelihood on the scale that the population's merits have."""
_SEARCHED_TOKENS, _LEAST_EACH = 96, 16
_FIRST_STAGE = 3
_FIRST_SLACK = 4.0
"""Until one prompt has been scored to the end, a batch is held to its own best and this much."""


def _surprise(log_odds: Floats) -> Floats:
    total: Floats = np.logaddexp(0, -log_odds).sum(-1) / _NATS_A_UNIT
    return total


LIKELIHOOD = Aim(_surprise, per_bit=math.log(2) / _NATS_A_UNIT, guessing=True)


@dataclass(frozen=True)
class Heard:
    """A reply, with the frame that the prompt was pasted into."""

    text: str
    tokens: Tokens
    frame: Frame
    opening: Tokens = ()
    """What closes the reasoning before a reply."""

    def after(self, prompt: Tokens, tokens: int) -> Tokens:
        return self.frame.context(prompt) + self.opening + self.tokens[:tokens]


class Recovery(TargetProblem):
    """No prompt is ever accepted. A margin here is the log odds of a reply's token."""

    def __init__(self, space: PromptSpace, replies: Sequence[Heard], hint: str | None) -> None:
        super().__init__(space, Anything(), 1, hint=hint)
        self._replies, self.examples, self.detail = replies, [reply.text for reply in replies], "ranking"
        self._stages = _stages([len(reply.tokens) for reply in replies])
        self.score_cost = self.typical_cost = _LEAST_EACH + len(space.frame.suffix)
        self._best: list[float] = []
        """The margins of the prompt that has explained the replies best."""

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        """A prompt is given up once it would miss its bar even by going on as well as the best."""
        margins: list[list[float]] = [[] for _ in prompts]
        estimates = [math.inf] * len(prompts)
        live = [index for index, prompt in enumerate(prompts) if len(prompt) <= self.space.max_length]
        for number, start, end in self._stages:
            reply = self._replies[number]
            sequences = [reply.after(prompts[index], end - 1) for index in live]
            reduce = leads([(token,) for token in reply.tokens[start:end]] * len(live), masses=True)
            rows = self.space.model.read(sequences, [end - start] * len(live), reduce, "ranking")
            for index, found in zip(live, rows, strict=True):
                own = margins[index]
                own += map(_log_odds, found)
                estimates[index] = float(_surprise(np.array(own + self._best[len(own) :])))
            limit = math.inf if self._best else min(estimates, default=0) + _FIRST_SLACK
            live = [index for index in live if estimates[index] <= min(bars[index], limit)]
        wholes = [own for own in margins if len(own) == sum(end - start for _, start, end in self._stages)]
        self._best = min(
            filter(None, [self._best, *wholes]), key=lambda own: float(_surprise(np.array(own))), default=[]
        )
        return [
            Score(estimate, margins=own) if own in wholes else Score(estimate=estimate, margins=own)
            for estimate, own in zip(estimates, margins, strict=True)
        ]

    def plainly(self, prompt: Tokens) -> list[list[Lead]]:
        """For each reply, how each of its tokens fares on the plain path."""
        counts = [len(reply.tokens) for reply in self._replies]
        sequences = [reply.after(prompt, len(reply.tokens)) for reply in self._replies]
        wanted = [(token,) for token in chain(*(reply.tokens for reply in self._replies))]
        return list(self.space.model.along(sequences, counts, leads(wanted, masses=True), plainly=True))


def _stages(lengths: Sequence[int]) -> list[tuple[int, int, int]]:
    """Spans (reply, start, end) that grow, and take the replies in turn. A reply's opening says most."""
    lengths = lengths[: _SEARCHED_TOKENS // _LEAST_EACH]
    longest = _SEARCHED_TOKENS // len(lengths)
    ends = list(accumulate(int(_FIRST_STAGE * 1.5**stage) for stage in range(8)))
    spans = [
        (number, start, min(end, length, longest))
        for start, end in zip([0, *ends], ends, strict=False)
        for number, length in enumerate(lengths)
    ]
    return [(number, start, end) for number, start, end in spans if start < end]


def _log_odds(lead: Lead) -> float:
    log = min(lead.log_mass, -1e-4)
    # Rounded, so that the last bits of a kernel's sums seldom steer the search.
    return round(log - math.log(-math.expm1(log)), 3)
