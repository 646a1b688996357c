"""Passes on the prompts that a draft model likes best, and more of them the less it is found to know."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

_Prompt = TypeVar("_Prompt", bound=Hashable)
_REMEMBERED = 64
_PRESUMED_AGREEMENT, _PRESUMED_PAIRS = 0.6, 12
"""What is believed before anything is measured, and how many measured prompts that belief is worth."""
_USELESS, _RELIABLE = 0.15, 0.55
"""Rank correlations. At the first every prompt passes, and at the second only the least share."""
_LEAST_SHARE = 0.25
_TURNS_BETWEEN_TESTS = 4
"""A useless draft is asked only so often, to see whether it still is."""


class Sieve(Generic[_Prompt]):
    def __init__(self, guess: Callable[[list[_Prompt]], Sequence[float]], least: int = 2) -> None:
        """`guess` gives the draft's loss for each prompt. At `least` so many pass in each turn."""
        self._guess, self._least = guess, least
        self._guesses: dict[_Prompt, float] = {}
        self._pairs: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)
        self._turns = 0
        self.agreement = _PRESUMED_AGREEMENT
        """The rank correlation between the two models' losses."""

    @property
    def is_useless(self) -> bool:
        return self.agreement <= _USELESS

    def split(
        self, prompts: list[_Prompt], handicap: Callable[[_Prompt], float] = lambda prompt: 0.0
    ) -> tuple[list[_Prompt], list[_Prompt]]:
        """Those worth the large model's time, and the rest. `handicap` is added to the draft's loss."""
        if len(prompts) <= self._least:
            return prompts, []
        self._turns += 1
        if self.is_useless and self._turns % _TURNS_BETWEEN_TESTS:
            return prompts, []
        guesses = dict(zip(prompts, self._guess(prompts), strict=True))
        ranked = sorted(prompts, key=lambda prompt: guesses[prompt] + handicap(prompt))
        share = np.interp(self.agreement, [_USELESS, _RELIABLE], [1, _LEAST_SHARE])
        # A tie is no reason to drop a prompt, and a draft that cannot read any of them ties them all.
        last = ranked[max(self._least, round(share * len(ranked))) - 1]
        passed = [
            p for place, p in enumerate(ranked) if place <= ranked.index(last) or guesses[p] == guesses[last]
        ]
        self._guesses |= {prompt: guesses[prompt] for prompt in passed}
        return passed, [prompt for prompt in ranked if prompt not in passed]

    def learn(self, losses: dict[_Prompt, float]) -> None:
        """What the large model made of prompts that were passed."""
        pairs = ((self._guesses.pop(prompt, math.inf), loss) for prompt, loss in losses.items())
        self._pairs += [pair for pair in pairs if max(pair) < math.inf]
        if count := len(self._pairs):
            believed = _PRESUMED_AGREEMENT * _PRESUMED_PAIRS
            self.agreement = (believed + _rank_correlation(self._pairs) * count) / (_PRESUMED_PAIRS + count)


def _rank_correlation(pairs: Sequence[tuple[float, float]]) -> float:
    """Spearman's, and 0 if either side is all ties."""
    values = np.array(pairs)
    # Each rank, less their mean: [pairs, 2]
    first, second = np.sign(values[:, None] - values[None]).sum(1).T
    return float(first @ second / max(math.sqrt((first @ first) * (second @ second)), 1))
