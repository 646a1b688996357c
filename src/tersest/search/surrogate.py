"""A guess at a prompt's loss from those already scored. It costs no model tokens, and only ranks."""

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from tersest.models.base import Floats, Tokens

_REMEMBERED = 300
_WORST_LOSS = 30.0
_NOISE = 0.7
_WORD, _SPELLING, _PAIR = 1.0, 0.5, 0.8
"""How much it counts that two prompts share a word, its exact token, and a pair of neighbouring words."""

Features = dict[int, float]


class Wording:
    """A prompt as a bag of its words, tokens and pairs of words."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces
        self._columns: dict[Hashable, int] = {}

    def of(self, prompt: Tokens) -> Features:
        words = [self._pieces[token].strip().lower() for token in prompt]
        named: list[tuple[Hashable, float]] = [
            *((word, _WORD) for word in words),
            *((token, _SPELLING) for token in prompt),
            *((pair, _PAIR) for pair in pairwise([None, *words, None])),
        ]
        return {self._columns.setdefault(name, len(self._columns)): weight for name, weight in named}

    def matrix(self, rows: Sequence[Features]) -> csr_array:
        """[rows, every feature so far]"""
        values = [value for row in rows for value in row.values()]
        columns, starts = [column for row in rows for column in row], np.cumsum([0, *map(len, rows)])
        return csr_array((values, columns, starts), shape=(len(rows), len(self._columns)))


class Surrogate:
    """Ridge regression of log(1 + loss) on a prompt's words, solved in its dual form.

    It learns, for instance, that no prompt works without some word, so that deleting that is not tried
    again on each of their descendants.
    """

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._wording = Wording(pieces)
        self._seen: deque[tuple[Features, float]] = deque(maxlen=_REMEMBERED)
        self._fitted: tuple[Floats, float] | None = None

    def learn(self, prompt: Tokens, loss: float) -> None:
        self._seen.append((self._wording.of(prompt), np.log1p(min(loss, _WORST_LOSS))))
        self._fitted = None

    def guess(self, prompts: Sequence[Tokens]) -> list[float]:
        if not self._seen:
            return [0.0] * len(prompts)
        weights, mean = self._fitted = self._fitted or self._fit()
        rows = map(self._wording.of, prompts)
        logs = [
            mean + sum(weights[at] * value for at, value in row.items() if at < len(weights)) for row in rows
        ]
        # Rounded, so that the last bits of a solver's sums do not steer the search.
        return [round(float(loss), 3) for loss in np.expm1(np.clip(logs, 0, np.log1p(_WORST_LOSS)))]

    def _fit(self) -> tuple[Floats, float]:
        rows, logs = zip(*self._seen, strict=True)
        matrix = self._wording.matrix(rows)
        kernel, mean = (matrix @ matrix.T).toarray() + _NOISE * np.eye(len(rows)), float(np.mean(logs))
        return matrix.T @ np.linalg.solve(kernel, np.array(logs) - mean), mean
