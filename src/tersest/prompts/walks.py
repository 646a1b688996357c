"""Random walks down the tree of plausible token lists, which estimate its size (Knuth's method)."""

from dataclasses import dataclass

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.space import PromptSpace


@dataclass(frozen=True)
class Walk:
    tokens: Tokens = ()
    weight: float = 1.0
    """One over the chance of this walk, or 0 at a dead end. Its mean is the count of lists this long."""


class Walks:
    """Each step is uniform in the nucleus."""

    def __init__(self, space: PromptSpace, count: int, random: np.random.Generator) -> None:
        self._space, self._random = space, random
        self._by_length = [[Walk()] * count]

    @property
    def depth(self) -> int:
        return len(self._by_length) - 1

    def at(self, length: int) -> list[Walk]:
        while self.depth < length:
            walks = self._by_length[-1]
            parents = list(dict.fromkeys(walk.tokens for walk in walks if walk.weight))
            steps = {}
            for parent, children in zip(parents, self._space.children(parents, edge=False), strict=True):
                for index, walk in enumerate(walks):
                    if walk.weight and walk.tokens == parent and len(children.ids):
                        token = int(self._random.choice(children.ids))
                        steps[index] = Walk((*parent, token), walk.weight * len(children.ids))
            self._by_length.append([steps.get(index, Walk((), 0.0)) for index in range(len(walks))])
        return self._by_length[length]

    def count(self, length: int) -> float:
        return float(np.mean([walk.weight for walk in self.at(length)]))
