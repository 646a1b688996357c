"""A problem for the heuristics: the hidden prompt with the most log P(its turn) + log P(replies | it)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import TypeVar

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.models.reductions import Lead, leads
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.search.drafting.model import DraftModel
from tersest.search.population import Aim
from tersest.search.problem import Score
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Anything

_NATS_A_UNIT = 3.0
"""Puts a likelihood on the scale that the population's merits have."""
_SEARCHED_TOKENS, _LEAST_EACH = 96, 16
MOST_SEARCHED = _SEARCHED_TOKENS // _LEAST_EACH
_DRAFTED_TOKENS = 36
_FIRST_STAGE = 3
_Item = TypeVar("_Item")
_LEADERS, _HOPE = 4, 1.5


def _surprise(log_odds: Floats) -> Floats:
    total: Floats = np.logaddexp(0, -log_odds).sum(-1) / _NATS_A_UNIT
    return total


def _loss(log_odds: list[float]) -> float:
    return float(_surprise(np.array(log_odds)))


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
    """No prompt is ever accepted. A margin here is the log odds of the turn's end, or of a reply's token."""

    def __init__(
        self, space: PromptSpace, replies: Sequence[Heard], hint: str | None, draft: DraftModel | None = None
    ) -> None:
        super().__init__(space, Anything(), 1, hint=hint, draft=draft)
        self.replies, self._searched, self.detail = replies, spread(replies, MOST_SEARCHED), "ranking"
        self.examples = [reply.text for reply in self._searched]
        self._stages = _stages([len(reply.tokens) for reply in self._searched])
        self.score_cost = self.typical_cost = _LEAST_EACH + len(space.frame.suffix)
        self._closing = _closing(space.frame)
        self._wholes: list[list[float]] = []
        """The margins of the prompts that were scored to the end, best first."""

    def _copy_for(self, draft: DraftModel, space: PromptSpace) -> "Recovery":
        """A draft gives up on no prompt, so it reads only the replies' openings."""
        each = min(_DRAFTED_TOKENS // len(self._searched), space.max_length // 2)
        heard = []
        for reply in self._searched:
            frame = draft.frame_like(reply.frame)
            tokens = frame.vocabulary.spell(reply.frame.vocabulary.show(reply.tokens))[:each]
            space.max_length = min(space.max_length, draft.model.info.context - len(frame.context(())) - each)
            heard.append(Heard(reply.text, tokens, frame))
        return Recovery(space, heard, None)

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        """A prompt is given up once it would miss its bar even by going on better than any has."""
        margins: list[list[float]] = [[] for _ in prompts]
        live = [index for index, prompt in enumerate(prompts) if len(prompt) <= self.space.max_length]
        for index, log in zip(live, self._log_ends([prompts[index] for index in live]), strict=True):
            margins[index].append(_log_odds(log))
        for number, start, end in self._stages:
            live = [index for index in live if self._at_best(margins[index]) <= bars[index]]
            reply = self._searched[number]
            sequences = [reply.after(prompts[index], end - 1) for index in live]
            reduce = leads([(token,) for token in reply.tokens[start:end]] * len(live), masses=True)
            rows = self.space.model.read(sequences, [end - start] * len(live), reduce, "ranking")
            for index, found in zip(live, rows, strict=True):
                margins[index] += (_log_odds(lead.log_mass) for lead in found)
        length = 1 + sum(end - start for _, start, end in self._stages)
        self._wholes = sorted([*self._wholes, *(own for own in margins if len(own) == length)], key=_loss)
        best = self._wholes[0] if self._wholes else []
        return [
            Score(_loss(own), margins=own)
            if len(own) == length
            else Score(estimate=_loss(own + best[len(own) :]) if own else math.inf, margins=own)
            for own in margins
        ]

    def turn(self, prompt: Tokens) -> Tokens:
        """The prompt as the model reads it, and what closes its turn. Half a request is seldom closed."""
        frame = self.space.frame
        context = frame.context(prompt)
        return context[len(frame.prefix) : len(context) - len(frame.suffix) + self._closing]

    def _log_ends(self, prompts: Sequence[Tokens]) -> list[float]:
        """The log probability that the turn ends after each."""
        prefix = self.space.frame.prefix
        turns = [prefix + self.turn(prompt) for prompt in prompts]
        if not (count := min(self._closing, *(len(turn) - 1 for turn in turns)) if turns else 0):
            return [0.0] * len(prompts)
        reduce = leads([(token,) for turn in turns for token in turn[-count:]], masses=True)
        rows = self.space.model.read([turn[:-1] for turn in turns], [count] * len(turns), reduce, "ranking")
        return [sum(lead.log_mass for lead in found) for found in rows]

    def _at_best(self, margins: list[float]) -> float:
        """The first prompts know nothing of the topic, so a later one may gain most where they did worst."""
        rest = [max(each) for each in zip(*self._wholes[:_LEADERS], strict=True)][len(margins) :]
        return _loss(margins) + _loss(rest) * (1 - _HOPE / (_LEADERS + len(self._wholes)))

    def plainly(self, prompt: Tokens) -> list[list[Lead]]:
        """For each reply, how each of its tokens fares on the plain path."""
        counts = [len(reply.tokens) for reply in self.replies]
        sequences = [reply.after(prompt, len(reply.tokens)) for reply in self.replies]
        wanted = [(token,) for token in chain(*(reply.tokens for reply in self.replies))]
        return list(self.space.model.along(sequences, counts, leads(wanted, masses=True), plainly=True))


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count`, evenly spaced, since a table is often sorted."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _stages(lengths: Sequence[int]) -> list[tuple[int, int, int]]:
    """Spans (reply, start, end) that grow, and take the replies in turn. A reply's opening says most."""
    longest = _SEARCHED_TOKENS // len(lengths)
    ends = list(accumulate(int(_FIRST_STAGE * 1.5**stage) for stage in range(8)))
    spans = [
        (number, start, min(end, length, longest))
        for start, end in zip([0, *ends], ends, strict=False)
        for number, length in enumerate(lengths)
    ]
    return [(number, start, end) for number, start, end in spans if start < end]


def _closing(frame: Frame) -> int:
    """How many of the frame's tokens close the prompt's turn: up to its first control token, or all."""
    if frame.messages is None:  # a base model's prompt runs on into the reply
        return 0
    usable = frame.vocabulary.usable
    return next((n for n, token in enumerate(frame.suffix, 1) if not usable[token]), len(frame.suffix))


def _log_odds(log: float) -> float:
    log = min(log, -1e-4)
    # Rounded, so that the last bits of a kernel's sums seldom steer the search.
    return round(log - math.log(-math.expm1(log)), 3)
