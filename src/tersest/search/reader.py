"""Feeds a rollout's tokens to a target, and applies the stop tokens and the output cap."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tersest.models.base import Ids, ModelInfo, Tokens
from tersest.prompts.vocabulary import Vocabulary
from tersest.targets.base import Target, Verdict

# Listing a state's survivors reads the whole vocabulary, which pays only for a state that many rows reach.
_ROWS_BEFORE_LISTING = 64


class _State(NamedTuple):
    target: Hashable
    steps_left: int


@dataclass(frozen=True)
class Reading:
    verdict: Verdict
    output: str
    stopped: bool
    capped: bool


class Reader:
    """A `Watcher`. The cap counts decoding steps, the stop token's too, and the context's end is a cap."""

    def __init__(self, target: Target, vocabulary: Vocabulary, info: ModelInfo, max_output: int) -> None:
        self.target, self.max_output = target, max_output
        self._vocabulary, self._stops, self._context = vocabulary, info.stop_ids, info.context
        self.typical_steps = 1 if target.anchored else max(1, max_output // 2)
        self._visits: Counter[Hashable] = Counter()
        self._survivors: dict[Hashable, Ids] = {}

    def start(self, context: Tokens) -> _State:
        return _State(self.target.start(), min(self.max_output, self._context - len(context)))

    def step(self, state: _State, token: int) -> _State | None:
        if token in self._stops or state.steps_left <= 1:
            return None
        after = self.target.step(state.target, self._vocabulary.pieces[token])
        return None if isinstance(after, Verdict) else _State(after, state.steps_left - 1)

    def survivors(self, state: _State) -> Ids | None:
        if not self.target.anchored:
            return None
        self._visits[state.target] += 1
        if self._visits[state.target] == _ROWS_BEFORE_LISTING:
            self._survivors[state.target] = np.array(
                [
                    token
                    for token, piece in enumerate(self._vocabulary.pieces)
                    if token in self._stops or self.target.step(state.target, piece) is not Verdict.REJECT
                ]
            )
        return self._survivors.get(state.target)

    def rejects(self, tokens: Sequence[int]) -> bool:
        """Whether an output that begins with `tokens` is sure to fail."""
        state, stopped = self._follow(tokens)
        return (self.target.finish(state, True) if stopped else state) is Verdict.REJECT

    def read(self, tokens: Sequence[int]) -> Reading:
        """The verdict on a finished rollout."""
        state, stopped = self._follow(tokens)
        output = self._vocabulary.show(tokens[:-1] if stopped else tokens)
        if isinstance(state, Verdict):
            return Reading(state, output, stopped=False, capped=False)
        return Reading(self.target.finish(state, stopped), output, stopped, capped=not stopped)

    def _follow(self, tokens: Sequence[int]) -> tuple[Hashable, bool]:
        state = self.target.start()
        for token in tokens:
            if token in self._stops:
                return state, True
            state = self.target.step(state, self._vocabulary.pieces[token])
            if isinstance(state, Verdict):
                break
        return state, False
