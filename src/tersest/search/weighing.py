"""A case that also sums, over the prompts it decides, T ** -length times the chance of one text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.models.reductions import log_masses
from tersest.results.base import Witness
from tersest.search.problem import Decision
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict


class Weighing:
    def __init__(self, problem: TargetProblem, text: Tokens) -> None:
        self._problem, self._space, self._text = problem, problem.space, text
        self.space, self.typical_cost = problem.space, problem.typical_cost + len(text)
        self._sum = -math.inf
        self._witnesses: set[Tokens] = set()

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        for decisions in self._problem.decide(prompts):
            self._add([decision.prompt for decision in decisions])
            self._witnesses.update(
                decision.prompt for decision in decisions if decision.verdict is Verdict.ACCEPT
            )
            yield decisions

    def log_sum(self, witnesses: Sequence[Witness]) -> float:
        """With the witnesses that the sweep has not reached, as far as the budget allows."""
        with suppress(Exhausted), self._space.model.meter.overtime():
            for witness in witnesses:
                if (prompt := tuple(witness.token_ids)) not in self._witnesses:
                    self._add([prompt])
        return self._sum

    def _add(self, prompts: list[Tokens]) -> None:
        space, text, info = self._space, self._text, self._space.model.info
        needs = (  # a server's quick ratings are too rough for a bound
            map(space.rho_needed, prompts)
            if space.prior.server
            else (r.rho_needed for r in space.rate(prompts))
        )
        prompts = [
            prompt
            for prompt, need in zip(prompts, needs, strict=True)
            if space.admits(need) and len(space.frame.context(prompt) + text) <= info.context
        ]
        sequences = [space.frame.context(prompt) + text for prompt in prompts]
        found = space.model.along(
            sequences, [len(text)] * len(prompts), log_masses([[t] for t in text] * len(prompts))
        )
        terms = [
            sum(row[token] for row, token in zip(rows, text, strict=True))
            - len(prompt) * math.log(info.vocabulary_size)
            for prompt, rows in zip(prompts, found, strict=True)
        ]
        self._sum = float(np.logaddexp.reduce([self._sum, *terms]))
