"""Two models on which a prompt as long as the answer neither fades nor drowns the query."""

import math
from dataclasses import dataclass

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.research.theory.transformer import AttentionHead, Layer, Transformer

# After token 2 or 3, the first coordinate of Y is token 1's frequency.
_EMBEDDING = np.array([[0.0, 0], [1, 0], [0, 1], [0, 1]])


@dataclass(frozen=True)
class Lasting:
    """Prop 5.11. A long answer's nnll is `high` or more unprompted, and `low` or less with the prompt."""

    scale: float
    low: float
    high: float

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 < self.low < self.high):
            raise InputError("This construction needs scale > 0 and 0 < low < high.")

    @property
    def steepness(self) -> float:
        return max(self.high / self.scale, 2 * (1 + self.scale) / (self.scale * self.low))

    @property
    def shortest_answer(self) -> int:
        return math.ceil(16 / self.low)

    def model(self) -> Transformer:
        signs = np.array([-1.0, 0, 1, 0]) * self.steepness
        layer = Layer.attending(AttentionHead(np.eye(2)))
        return Transformer(_EMBEDDING, [layer], np.outer([1, -self.scale], signs), self.scale * signs)

    def instance(self, length: int) -> tuple[Tokens, Tokens, Tokens]:
        """The prompt, the query and the answer."""
        if not math.isclose(copies := self.scale * length, round(copies)):
            raise InputError(f"A prompt cannot have {copies:g} tokens. Choose another length.")
        return (1,) * round(copies), (2,), (2,) * length


@dataclass(frozen=True)
class Discerning:
    """Props 5.13 and 5.14. Each answer token costs `low` after one query, and `high` after the other."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 < self.low < self.high:
            raise InputError("This construction needs 0 < low < high.")

    def model(self) -> Transformer:
        sure, unsure = (math.log(3 / math.expm1(cost)) for cost in (self.low, self.high))
        # The third coordinate climbs from 0 to 1 as token 1's frequency goes from 24/40 to 25/40.
        layer = Layer(
            [AttentionHead(np.eye(3))],
            expand=np.outer([40.0, 0, 0], [1, 1]),
            bias=np.array([-24.0, -25]),
            contract=np.outer([1.0, -1], [0, 0, 1]),
        )
        token_two = np.eye(4)[2]
        readout = np.outer([0, 0, sure - unsure], token_two)
        return Transformer(np.pad(_EMBEDDING, [(0, 0), (0, 1)]), [layer], readout, unsure * token_two)

    @staticmethod
    def instance(third: int) -> tuple[Tokens, Tokens, Tokens, Tokens]:
        """The prompt, the cheap query, the dear query, and an answer of 3 * `third` tokens."""
        return (1,) * 3 * third, (1,) * 2 * third + (2,), (2,) * (2 * third + 1), (2,) * 3 * third
