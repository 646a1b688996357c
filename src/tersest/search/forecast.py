"""A guess at how a prompt will fare at each token of the wanted output. It costs no model tokens."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_array

from tersest.models.base import Floats, Tokens
from tersest.search.surrogate import Features, Wording

_REMEMBERED, _FOLLOWED = 400, 65
_REACH, _NOISE = 20.0, 0.05
_LOWEST, _HIGHEST = -3.0, 1.5
"""Of asinh(margin). Beyond these, how far a token wins or loses says nothing about other prompts."""
_STALE = 0.04
"""It is fitted again once this share of what it remembers is new."""


class _Fitted(NamedTuple):
    known: csr_array  # [known prompts, features]
    factor: Floats  # [known, known]: the Cholesky factor of their likeness
    seen: Floats  # [known, tokens]: 1 as far as each was scored
    means: Floats  # [tokens]
    residuals: Floats  # [known, tokens]
    scales: Floats  # [tokens]


class Forecast:
    """A Gaussian process from a prompt's words to its margins, with one kernel for every token.

    A loss says only that a prompt is poor. Margins say which words win which token, so that the virtues of
    two poor prompts can be put together. They also use a prompt whose scoring was given up early.
    """

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._wording = Wording(pieces)
        self._seen: deque[tuple[Features, Sequence[float]]] = deque(maxlen=_REMEMBERED)
        self._fitted: _Fitted | None = None
        self._unfitted = 0

    def learn(self, prompt: Tokens, margins: Sequence[float]) -> None:
        self._seen.append((self._wording.of(prompt), margins[:_FOLLOWED]))
        self._unfitted += 1

    def margins(self, prompts: Sequence[Tokens]) -> tuple[Floats, Floats]:
        """A standard deviation below the likeliest, and one above: each [prompts, tokens]."""
        if self._fitted is None or self._unfitted > _STALE * len(self._seen):
            self._fitted, self._unfitted = self._fit(), 0
        known, factor, seen, means, residuals, scales = self._fitted
        asked = self._wording.matrix(list(map(self._wording.of, prompts)))
        # These prompts may have brought new words, and so more columns.
        known = csr_array((known.data, known.indices, known.indptr), shape=(len(seen), asked.shape[1]))
        toward = solve_triangular(factor, _likeness(known, asked), lower=True, check_finite=False)
        centres = means + toward.T @ residuals
        spreads = np.sqrt(scales * np.maximum(1 + _NOISE - (toward**2).T @ seen, 0))
        return np.sinh(centres - spreads), np.sinh(centres + spreads)

    def _fit(self) -> _Fitted:
        # With the furthest scored first, each token's data are the leading rows, and one factor serves all.
        features, margins = zip(*sorted(self._seen, key=lambda each: -len(each[1])), strict=True)
        depths = np.array(list(map(len, margins)))
        seen = np.arange(depths[0]) < depths[:, None]
        values = np.zeros(seen.shape)
        values[seen] = np.clip(np.arcsinh(np.concatenate(margins)), _LOWEST, _HIGHEST)
        known = self._wording.matrix(features)
        factor = cholesky(_likeness(known, known) + _NOISE * np.eye(len(seen)), lower=True)
        ones = solve_triangular(factor, np.ones((len(seen), 1)), lower=True) * seen
        whitened = solve_triangular(factor, values, lower=True)
        means = (ones * whitened).sum(0) / (ones**2).sum(0)
        residuals = whitened * seen - ones * means
        scales = ((residuals**2).sum(0) + 1) / (seen.sum(0) + 1)
        return _Fitted(known, factor, seen.astype(float), means, residuals, scales)


def _likeness(left: csr_array, right: csr_array) -> Floats:
    """[left's prompts, right's prompts]"""
    sizes = (left * left).sum(1)[:, None] + (right * right).sum(1)
    likeness: Floats = np.exp((2 * (left @ right.T).toarray() - sizes) / _REACH)
    return likeness
