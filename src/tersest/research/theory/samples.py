"""Models and token lists that nobody designed to show anything."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.research.theory.transformer import AttentionHead, Layer, Transformer

_WIDTH = 4


def random_model(random: np.random.Generator) -> Transformer:
    """Two layers over three tokens."""
    pace = random.uniform(0.5, 1.5)

    def matrix() -> Floats:
        return random.uniform(-0.5, 0.5, (_WIDTH, _WIDTH))

    layers = []
    for _ in range(2):
        query, key, value, expand, contract = (matrix() for _ in range(5))
        layers.append(Layer([AttentionHead(value, query, key)], expand, np.zeros(_WIDTH), contract))
    return Transformer(2 * matrix(), layers, matrix(), np.zeros(_WIDTH), lambda apart: np.cos(pace * apart))


def filler(length: int) -> Tokens:
    """A text over three tokens that has no period."""
    return tuple(1 + index.bit_count() % 3 for index in range(length))


def random_tokens(random: np.random.Generator, length: int, vocabulary: int = 3) -> Tokens:
    return tuple(random.integers(1, vocabulary + 1, length).tolist())


def token_lists(longest: int, vocabulary: int = 3) -> Iterator[Tokens]:
    """Shortest first, from the empty one."""
    for length in range(longest + 1):
        yield from product(range(1, vocabulary + 1), repeat=length)
