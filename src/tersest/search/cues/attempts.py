"""A prompt on its way to being a cue, scored only as far as it keeps up with its parent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tersest.models.base import Tokens
from tersest.models.reductions import leads
from tersest.prompts.space import PromptSpace

PER_TOKEN = 0.25
_SHARPNESS, _PER_MISS = 3.0, 0.3
_FRAGILE = 1.0
"""An edit of the prompt may well overturn a token that wins by less."""
_LONGEST_STAGE = 8
_HOPE = 0.8


def loss_of(margin: float) -> float:
    """Concave, since one wide miss is easier to mend than several narrow ones."""
    short = max(-margin, 0) + math.log1p(math.exp(-_SHARPNESS * abs(margin))) / _SHARPNESS
    return math.log1p(short) + (_PER_MISS if margin <= 0 else 0)


class Edit(NamedTuple):
    """Puts `tokens` in the place of a prompt's from `start` to `end`, to mend the output at `focus`."""

    start: int
    end: int
    tokens: Tokens = ()
    focus: int = -1


def applied(prompt: Tokens, edits: list[Edit]) -> Tokens:
    for edit in sorted(edits, reverse=True):
        prompt = prompt[: edit.start] + edit.tokens + prompt[edit.end :]
    return prompt


@dataclass(eq=False)
class Attempt:
    prompt: Tokens
    weights: defaultdict[int, float]
    """What a miss costs besides at each place in the output. All the attempts of a search share them."""
    wanted: Tokens = ()
    """The output's tokens. An attempt with no parent takes the spelling that it begins best."""
    before: Sequence[float] = ()
    """Its parent's margins."""
    parent: "Attempt | None" = None
    edits: Sequence[Edit] = ()
    margins: list[float] = field(default_factory=list)
    loss: float = 0.0
    visits: int = 0

    @property
    def whole(self) -> bool:
        return 0 < len(self.wanted) == len(self.margins)

    @property
    def misses(self) -> list[int]:
        return [place for place, margin in enumerate(self.margins) if margin <= 0]

    @property
    def merit(self) -> float:
        """Lower is more promising. Where it is not scored yet, it is hoped to beat its parent a little."""
        own = self.loss + sum(self.weights[place] for place in self.misses)
        unscored = enumerate(self.before[len(self.margins) :], len(self.margins))
        mended = {edit.focus for edit in self.edits}
        rest = sum(
            loss_of(margin) + (self.weights[place] if margin <= 0 else 0)
            for place, margin in unscored
            if place not in mended
        )
        return own + _HOPE * rest + PER_TOKEN * len(self.prompt)

    @property
    def expected_loss(self) -> float:
        """One that was left early would have gone on badly."""
        return self.loss * (1 if self.whole else 1.3) + sum(map(loss_of, self.before[len(self.margins) :]))

    def child(self, edits: list[Edit]) -> "Attempt":
        return Attempt(applied(self.prompt, edits), self.weights, self.wanted, self.margins, self, edits)

    def next_stage(self) -> int:
        """The tokens up to the next that may fail."""
        done = len(self.margins)
        most = min(len(self.wanted) - done, _LONGEST_STAGE, done + 1)
        ahead = enumerate(self.before[done : done + most], 1)
        return next((count for count, margin in ahead if margin < _FRAGILE), most)


def score(space: PromptSpace, spellings: Sequence[Tokens], attempts: Sequence[Attempt], bar: float) -> None:
    """Teacher-force the output in stages, and leave each attempt once its merit is past the bar."""
    model, stops = space.model, sorted(space.model.info.stop_ids)
    while attempts := [attempt for attempt in attempts if not attempt.whole and attempt.merit <= bar]:
        sequences, counts, wanted = [], [], list[Sequence[int]]()
        for attempt in attempts:
            done, count = len(attempt.margins), attempt.next_stage() if attempt.wanted else 1
            sequences.append(space.frame.context(attempt.prompt) + attempt.wanted[: done + count - 1])
            counts.append(count)
            wanted += [stops if token in stops else [token] for token in attempt.wanted[done : done + count]]
            wanted += [] if attempt.wanted else [list(dict.fromkeys(tokens[0] for tokens in spellings))]
        for attempt, found in zip(
            attempts, model.read(sequences, counts, leads(wanted), "ranking"), strict=True
        ):
            attempt.wanted = attempt.wanted or next(
                tokens for tokens in spellings if tokens[0] == found[0].token
            )
            margins = [round(lead.margin, 2) for lead in found]  # so that a kernel's last bits seldom steer
            attempt.margins += margins
            attempt.loss += sum(map(loss_of, margins))
