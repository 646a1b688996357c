"""A guess at how a prompt will fare at each token of the wanted output. It costs no model tokens."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from tersest.models.base import Floats, Tokens
from tersest.search.surrogate import Features, Wording

_REMEMBERED, _FOLLOWED = 400, 65
_REACH, _NOISE = 20.0, 0.05
_LOWEST, _HIGHEST = -3.0, 1.5
"""Of asinh(margin). Beyond these, how far a token wins or loses says nothing about other prompts."""


class Forecast:
    """A Gaussian process from a prompt's words to its margins, with one kernel for every token.

    A loss says only that a prompt is poor. Margins say which words win which token, so that the virtues of
    two poor prompts can be put together. They also use a prompt whose scoring was given up early.
    """

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._wording = Wording(pieces)
        self._seen: deque[tuple[Features, Sequence[float]]] = deque(maxlen=_REMEMBERED)

    def learn(self, prompt: Tokens, margins: Sequence[float]) -> None:
        self._seen.append((self._wording.of(prompt), margins[:_FOLLOWED]))

    def margins(self, prompts: Sequence[Tokens]) -> tuple[Floats, Floats]:
        """A standard deviation below the likeliest, and one above: each [prompts, tokens]."""
        # With the furthest scored first, each token's data are the leading rows, and one factor serves all.
        features, margins = zip(*sorted(self._seen, key=lambda each: -len(each[1])), strict=True)
        depths = np.array(list(map(len, margins)))
        seen = np.arange(depths[0]) < depths[:, None]  # [known, tokens]
        values = np.zeros(seen.shape)
        values[seen] = np.clip(np.arcsinh(np.concatenate(margins)), _LOWEST, _HIGHEST)
        kernel = self._likeness(features, [*features, *map(self._wording.of, prompts)])
        factor = cholesky(kernel[:, : len(seen)] + _NOISE * np.eye(len(seen)), lower=True)
        ones, whitened, toward = (
            solve_triangular(factor, each, lower=True)
            for each in (np.ones((len(seen), 1)), values, kernel[:, len(seen) :])
        )
        ones = ones * seen
        means = (ones * whitened).sum(0) / (ones**2).sum(0)
        residuals = whitened * seen - ones * means
        scales = ((residuals**2).sum(0) + 1) / (seen.sum(0) + 1)
        centres = means + toward.T @ residuals
        spreads = np.sqrt(scales * np.maximum(1 + _NOISE - (toward**2).T @ seen, 0))
        return np.sinh(centres - spreads), np.sinh(centres + spreads)

    def _likeness(self, known: Sequence[Features], others: Sequence[Features]) -> Floats:
        """[known, others]"""
        left, right = self._wording.matrix(known), self._wording.matrix(others)
        sizes = (left * left).sum(1)[:, None] + (right * right).sum(1)
        likeness: Floats = np.exp((2 * (left @ right.T).toarray() - sizes) / _REACH)
        return likeness
