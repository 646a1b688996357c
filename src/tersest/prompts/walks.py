"""Random walks down the tree of plausible token lists, which estimate its size (Knuth's method)."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tersest.models.base import Detail, Tokens
from tersest.prompts.space import PromptSpace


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
            found = self._space.nuclei(list(standing), self._detail, control=self._control)
            for (parent, here), children in zip(standing.items(), found, strict=True):
                sizes.append(len(children))
                tokens = children.draw(self._random.random(len(here)).tolist(), heat=math.inf)
                for index, token in zip(here, tokens, strict=False):
                    steps[index] = Walk((*parent, token), walks[index].weight * sizes[-1])
            self.sizes.append(sizes)
            self._by_length.append([steps.get(index, Walk((), 0.0)) for index in range(len(walks))])
        return self._by_length[length]

    def count(self, length: int) -> float:
        return float(np.mean([walk.weight for walk in self.at(length)]))
