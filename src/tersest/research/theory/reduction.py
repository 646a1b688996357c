"""Thm 4.2: a model and one pair, such that a prompt solves the pair just if it satisfies a formula."""

import math

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.research.theory.formula import Formula
from tersest.research.theory.transformer import STOP, AttentionHead, Layer, Transformer

THRESHOLD = math.log(2)
_ALWAYS_TRUE = (1, -1)


class Reduction:
    """Token i says that variable i is true. Token n + j marks clause j, and the answer lists the marks."""

    def __init__(self, formula: Formula, budget: int | None = None) -> None:
        self._variables = formula.variables
        # The model needs three tokens and the answer one, so a tiny formula is padded.
        n, clauses = max(1, formula.variables), formula.clauses + (_ALWAYS_TRUE,) * (2 - len(formula.clauses))
        m = len(clauses)
        self.budget = n if budget is None else budget
        if self.budget < n:
            raise InputError(f"A prompt needs room for {n} tokens to set every variable.")
        self.query, self.answer = (n + 1,), tuple(range(n + 2, n + m + 1))

        longest, lead = self.budget + m, math.ceil(math.log(2 * m * (n + m)))
        readout, offset = np.zeros((n + m, n + m + 1)), np.zeros(n + m + 1)
        for mark, (clause, following) in enumerate(zip(clauses, (*self.answer, STOP), strict=True), n):
            # With s true literals, `following` gets lead * (2s - 1) after its mark. Elsewhere it must
            # stay at -lead or less, so the mark is worth what all the literals together could give.
            worth = 2 * max(3, len(clause))
            for literal in clause:
                readout[abs(literal) - 1, following] += math.copysign(2 * lead * longest, literal)
            readout[mark, following] = worth * lead
            offset[following] = lead * (2 * sum(literal < 0 for literal in clause) - worth - 1)

        # Attention writes each variable's frequency f, and the hidden units cut it to min(f, 1 / longest).
        variables = np.diag(np.arange(n + m) < n).astype(np.float64)
        layer = Layer([AttentionHead(variables)], variables, np.full(n + m, -1 / longest), -variables)
        self.model = Transformer(np.eye(n + m + 1, n + m, -1), [layer], readout, offset)

    def loss(self, prompt: Tokens) -> float:
        if len(prompt) > self.budget:
            raise InputError(
                f"This prompt is past the budget of {self.budget} tokens, where a variable can be half true."
            )
        return self.model.nll(prompt + self.query, self.answer)

    def assignment(self, prompt: Tokens) -> list[int]:
        return [variable if variable in prompt else -variable for variable in range(1, self._variables + 1)]
