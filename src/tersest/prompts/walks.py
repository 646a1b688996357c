"""Random walks down the tree of plausible token lists, which estimate its size (Knuth's method)."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tersest.models.base import Detail, Tokens
from tersest.prompts.nucleus import drawn_evenly
from tersest.prompts.space import PromptSpace

_PARENTS_AT_ONCE = 64


@dataclass(frozen=True)
class Walk:
    tokens: Tokens = ()
    weight: float = 1.0
    """One over the chance of this walk, or 0 at a dead end. Its mean is the count of lists this long."""


class Walks:
    """Each step is uniform in the nucleus."""

    def __init__(
        self,
        space: PromptSpace,
        count: int,
        random: np.random.Generator,
        control: bool = False,
        detail: Detail = "whole",
    ) -> None:
        """With `control`, the lists may hold control tokens, which no prompt does."""
        self._space, self._random, self._control, self._detail = space, random, control, detail
        self.sizes: list[list[int]] = []
        """At each step, the nucleus's size after each different list that a walk stood on."""
        self._by_length = [[Walk()] * count]

    @property
    def depth(self) -> int:
        return len(self._by_length) - 1

    def at(self, length: int) -> list[Walk]:
        while self.depth < length:
            walks = self._by_length[-1]
            standing = defaultdict(list)
            for index, walk in enumerate(walks):
                if walk.weight:
                    standing[walk.tokens].append(index)
            steps, sizes = {}, []
            parents = list(standing)
            for start in range(0, len(parents), _PARENTS_AT_ONCE):
                part = parents[start : start + _PARENTS_AT_ONCE]
                nuclei = list(self._space.nuclei(part, self._detail, control=self._control))
                points = [self._random.random(len(standing[parent])).tolist() for parent in part]
                for parent, children, tokens in zip(part, nuclei, drawn_evenly(nuclei, points), strict=True):
                    sizes.append(len(children))
                    for index, token in zip(standing[parent], tokens, strict=False):
                        steps[index] = Walk((*parent, token), walks[index].weight * sizes[-1])
            self.sizes.append(sizes)
            self._by_length.append([steps.get(index, Walk((), 0.0)) for index in range(len(walks))])
        return self._by_length[length]

    def count(self, length: int) -> float:
        return float(np.mean([walk.weight for walk in self.at(length)]))
