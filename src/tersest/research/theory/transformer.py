"""The paper's transformer, in float64. It has no layer norm, score scaling, position or start token."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Floats, Ids, Tokens

STOP = 0
Pair = tuple[Tokens, Tokens]
"""A query and its answer, without the stop."""
_BLOCK = 64


@dataclass(frozen=True, eq=False)
class AttentionHead:
    """Each matrix is [width, width]. A missing query or key is zero, which makes attention uniform."""

    value: Floats
    query: Floats | None = None
    key: Floats | None = None

    @property
    def uniform(self) -> bool:
        return self.query is None or self.key is None


@dataclass(frozen=True, eq=False)
class Layer:
    heads: Sequence[AttentionHead]
    expand: Floats  # E1: [width, hidden]
    bias: Floats  # b: [hidden]
    contract: Floats  # E2: [hidden, width]

    @classmethod
    def attending(cls, head: AttentionHead) -> "Layer":
        """A layer with no hidden units."""
        width = len(head.value)
        return cls([head], np.zeros((width, 0)), np.zeros(0), np.zeros((0, width)))


@dataclass(frozen=True, eq=False)
class Transformer:
    embedding: Floats  # [T + 1, width]
    layers: Sequence[Layer]
    readout: Floats  # H: [width, T + 1]
    offset: Floats  # h0: [T + 1]
    relative: Callable[[Ids], Floats] | None = None
    """A(r) for some distances r: [n, width, width], or [n] for multiples of I. None is I itself."""

    @property
    def vocabulary(self) -> int:
        """T, which leaves out the stop."""
        return len(self.offset) - 1

    def rows(self, batch: Ids, count: int = 1) -> Floats:
        """The last `count` rows of the final X: [batch, count, width] from [batch, length]."""
        rows: Floats = self.embedding[batch]
        for depth, layer in enumerate(self.layers, 1):
            needed = count if depth == len(self.layers) else batch.shape[1]
            mixed = rows[:, -needed:] + sum(self._attend(head, rows, needed) for head in layer.heads)
            rows = mixed + np.maximum(mixed @ layer.expand + layer.bias, 0) @ layer.contract
        return rows[:, -count:]

    def logits(self, sequence: Sequence[int], count: int = 1) -> Floats:
        """F after each of the last `count` tokens: [count, T + 1]."""
        if not 0 < count <= len(sequence):
            raise InputError("This model has no start token, so it cannot predict from an empty context.")
        if not STOP < min(sequence) <= max(sequence) <= self.vocabulary:
            raise InputError(f"This model reads only the tokens 1 to {self.vocabulary}.")
        logits: Floats = self.rows(np.array([sequence]), count)[0] @ self.readout + self.offset
        return logits

    def surprises(self, context: Tokens, answer: Tokens) -> Floats:
        """Of each token of the answer, and of the stop after it."""
        logits = self.logits(context + answer, len(answer) + 1)
        chosen = logits[np.arange(len(logits)), (*answer, STOP)]
        # Subtracting first keeps the digits of a loss that is far smaller than the logits.
        surprises: Floats = np.logaddexp.reduce(logits - chosen[:, None], axis=-1)
        return surprises

    def nll(self, context: Tokens, answer: Tokens) -> float:
        return float(self.surprises(context, answer).sum())

    def nnll(self, context: Tokens, answer: Tokens) -> float:
        return self.nll(context, answer) / (len(answer) + 1)

    def loss(self, prompt: Tokens, task: Sequence[Pair]) -> float:
        return fmean(self.nll(prompt + query, answer) for query, answer in task)

    def greedy(self, context: Tokens, cap: int) -> Tokens:
        output: Tokens = ()
        while len(output) < cap and (token := int(self.logits(context + output)[0].argmax())) != STOP:
            output += (token,)
        return output

    def _attend(self, head: AttentionHead, rows: Floats, count: int) -> Floats:
        """A block of rows at a time, so that memory grows with the length and not with its square."""
        length = rows.shape[1]
        relative = np.ones(length) if self.relative is None else self.relative(np.arange(length))
        means = []
        for start in range(length - count, length, _BLOCK):
            seen = rows[:, : start + _BLOCK]
            distances = np.arange(start, seen.shape[1])[:, None] - np.arange(seen.shape[1])  # [block, seen]
            weights = np.where(distances < 0, -np.inf, _scores(head, seen, relative, distances))
            weights -= weights.max(-1, keepdims=True)
            np.exp(weights, out=weights)
            means.append(weights @ seen / weights.sum(-1, keepdims=True))
        attended: Floats = np.concatenate(means, axis=1) @ head.value
        return attended


def _scores(head: AttentionHead, rows: Floats, relative: Floats, distances: Ids) -> Floats:
    """Of the last rows against all: [batch, block, length]. Those at negative distances mean nothing."""
    if head.query is None or head.key is None:
        return np.zeros((1, 1, 1))
    queries, keys = rows[:, -len(distances) :] @ head.query, rows @ head.key.T
    if relative.ndim == 1:
        scores: Floats = queries @ keys.transpose(0, 2, 1) * relative[distances]
        return scores
    by_place = [
        np.einsum("bi,vij,bvj->bv", queries[:, place], relative[apart], keys)
        for place, apart in enumerate(distances)
    ]
    return np.stack(by_place, axis=1)


def log_softmax(logits: Floats) -> Floats:
    normalised: Floats = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return normalised


def length_budget(longest_answer: int, scale: float, power: float) -> int:
    """B. Prompts are short for a power under 1, linear at 1 and long above it."""
    return math.floor(scale * math.pow(longest_answer, power) + 1e-9)


class Averaging:
    """A fast path for one layer of uniform attention, where a context is its last token and a running sum.

    It leaves out coordinates that attention never writes, and hidden units that write nothing.
    """

    def __init__(self, model: Transformer) -> None:
        if len(model.layers) != 1 or not all(head.uniform for head in model.layers[0].heads):
            raise InputError("This path needs a model with one layer and uniform attention.")
        (layer,) = model.layers
        values = model.embedding @ sum(head.value for head in layer.heads)
        moved, used = np.flatnonzero(values.any(0)), np.flatnonzero(layer.contract.any(1))
        self._values = values[:, moved]  # [T + 1, moved]
        self._hidden = model.embedding @ layer.expand[:, used] + layer.bias[used]  # [T + 1, used]
        self._expand = layer.expand[np.ix_(moved, used)]
        self._logits = model.embedding @ model.readout + model.offset  # [T + 1, T + 1]
        self._readout = np.concatenate([model.readout[moved], layer.contract[used] @ model.readout])

    def sums(self, batch: Ids) -> Floats:
        """[batch, moved] from [batch, length]. Those of a context's parts add up."""
        sums = np.zeros((len(batch), self._values.shape[1]))
        for column in batch.T:
            sums += self._values[column]
        return sums

    def logits(self, sums: Floats, length: int, last: int) -> Floats:
        """After contexts of one length and last token: [batch, T + 1]."""
        means = sums / length
        hidden = np.maximum(means @ self._expand + self._hidden[last], 0)
        logits: Floats = np.concatenate([means, hidden], axis=1) @ self._readout
        logits += self._logits[last]
        return logits
