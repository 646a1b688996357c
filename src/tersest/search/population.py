"""The prompts that the heuristics have tried, and which of them are worth building on."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.space import Plausibility
from tersest.search.ledger import Ledger
from tersest.search.problem import Problem, Score
from tersest.search.strategies.base import Proposer
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.surrogate import Surrogate
from tersest.targets.base import Verdict

# Merit is in the loss's unit, nats of margin.
_PER_FLAW = 1.5
_PER_SURCHARGE = 0.5
_PER_BIT = 0.007
_PER_TOKEN_WITHOUT_WITNESS = 0.05
_PER_TOKEN_TOO_MANY = 1.0
_PER_TOKEN_QUOTED = 0.3
"""Quoting a long reply's opening lowers the loss and leads nowhere, so length must count for more."""
_LONGEST_REQUEST = 16
_PER_VISIT = 0.4
_CROWDING = 0.25
_SAVING = 0.7
_FALSE_PROMISE = 2.0
"""The loss of a prompt whose output began well, and failed its replay."""
_NEAR_MISS = 0.3
_CONTENDERS = 6
KEPT = 400


@dataclass(frozen=True)
class Trial:
    prompt: Tokens
    strategy: str
    flaws_allowed: int


@dataclass
class Candidate:
    prompt: Tokens
    strategy: str
    rated: Plausibility
    flaws: tuple[int, ...]
    """The places of its tokens that lie outside the nucleus."""
    score: Score = field(default_factory=Score)
    surcharge: float = 0.0
    visits: Counter[str] = field(default_factory=Counter)


class Population:
    def __init__(self, problem: Problem, ledger: Ledger, long_reply: bool) -> None:
        self._per_token = _PER_TOKEN_QUOTED if long_reply else 0.0
        self._problem, self._space, self._ledger = problem, problem.space, ledger
        self._kept: list[Candidate] = []
        self._tried: set[Tokens] = set()
        self._least_surcharge = math.inf
        self._surrogate = Surrogate(problem.space.vocabulary.pieces)
        self._visits_by_length: Counter[int] = Counter()

    def __contains__(self, prompt: Tokens) -> bool:
        return prompt in self._tried

    def merit(self, candidate: Candidate) -> float:
        """Lower is more promising."""
        dearness = _PER_SURCHARGE * max(0, candidate.surcharge - self._least_surcharge)
        return candidate.score.loss + dearness + self._handicap(candidate)

    def shortlist(self, prompts: list[Tokens], count: int) -> list[Tokens]:
        """The untried prompts that are likeliest to do well."""
        guesses = zip(self._surrogate.guess(prompts), prompts, strict=True)
        ranked = sorted(guesses, key=lambda pair: pair[0] + self._for_length(len(pair[1])))
        return [prompt for _, prompt in ranked[:count]]

    def best(self, count: int) -> list[Candidate]:
        return heapq.nsmallest(count, self._kept, key=self.merit)

    def pick(
        self, visitor: str, where: Callable[[Candidate], bool] = lambda _: True, patience: float = 1
    ) -> Candidate | None:
        """The most promising candidate, counting against each how often `visitor` has had it."""
        chosen = min(
            (candidate for candidate in self._kept if candidate.prompt and where(candidate)),
            key=lambda candidate: self.merit(candidate) + _PER_VISIT / patience * candidate.visits[visitor],
            default=None,
        )
        if chosen is not None:
            chosen.visits[visitor] += 1
            self._visits_by_length[len(chosen.prompt)] += 1
        return chosen

    def examine(self, trials: list[Trial]) -> None:
        """Score new prompts, and offer the ledger any that would improve on its witness."""
        contenders = self.best(_CONTENDERS)
        to_beat = self.merit(contenders[-1]) + 1 if len(contenders) == _CONTENDERS else math.inf
        fit, bars, unfit = [], [], {}
        for trial, rated in zip(
            trials, self._space.rate([trial.prompt for trial in trials], self._problem.detail), strict=True
        ):
            self._tried.add(trial.prompt)
            flaws = tuple(i for i, rating in enumerate(rated.ratings) if not self._space.admits(rating.need))
            if len(flaws) <= trial.flaws_allowed:
                fit.append(Candidate(trial.prompt, trial.strategy, rated, flaws))
                bars.append(max(to_beat - self._handicap(fit[-1]), 0.0))
            else:
                unfit[trial.prompt] = len(flaws)
        for (prompt, count), guess in zip(unfit.items(), self._surrogate.guess(list(unfit)), strict=True):
            self._surrogate.learn(prompt, guess + _PER_FLAW * count)
        for candidate, score in zip(fit, self._problem.score([c.prompt for c in fit], bars), strict=True):
            candidate.score = score
            if (loss := min(score.loss, score.estimate)) < math.inf:
                self._surrogate.learn(candidate.prompt, loss + _PER_FLAW * len(candidate.flaws))
                self._ledger.tried[len(candidate.prompt)] += not candidate.flaws
            if score.accepted and self._ledger.objective.weighs_cost:
                candidate.surcharge = self._ledger.objective.surcharge(self._problem.read(score.output))
                self._least_surcharge = min(self._least_surcharge, candidate.surcharge)
        self._keep(fit)

        winners = [candidate for candidate in fit if candidate.score.accepted and not candidate.flaws]
        for winner in sorted(winners, key=lambda candidate: (len(candidate.prompt), candidate.rated.bits)):
            prompt, output = winner.prompt, winner.score.output
            if self._ledger.wants(prompt, winner.rated, output) and (
                self._ledger.offer(prompt, output, winner.strategy) is not Verdict.ACCEPT
            ):
                # A prompt that won by its margins lost by a hair, or lies just outside the nucleus.
                near = self._problem.detail == "ranking" and winner.score.loss > 0
                winner.score = Score(winner.score.loss + _NEAR_MISS if near else _FALSE_PROMISE)

    def _keep(self, candidates: Iterable[Candidate]) -> None:
        self._kept += [candidate for candidate in candidates if candidate.score.loss < math.inf]
        if len(self._kept) > 2 * KEPT:
            self._kept = self.best(KEPT)

    def _handicap(self, candidate: Candidate) -> float:
        unnatural = _PER_FLAW * len(candidate.flaws) + _PER_BIT * candidate.rated.bits
        return unnatural + self._for_length(len(candidate.prompt))

    def _for_length(self, length: int) -> float:
        """The chance of mending a prompt falls about as exp(-loss), so what it would save counts by its log.

        A length that has had many visits gives way to others, or one family would take the whole budget.
        """
        spare, crowding = self._ledger.goal - length, _CROWDING * math.log1p(self._visits_by_length[length])
        base = crowding + self._per_token * min(length, _LONGEST_REQUEST)
        if self._ledger.witness is None:
            return base + _PER_TOKEN_WITHOUT_WITNESS * length + _PER_TOKEN_TOO_MANY * max(0, -spare)
        return base - (_SAVING * math.log1p(spare) if spare > 0 else _PER_TOKEN_TOO_MANY * spare)


class Workspace(Lexicon):
    """What the strategies for one target have to work with."""

    def __init__(
        self, problem: Problem, ledger: Ledger, random: np.random.Generator, proposer: Proposer | None
    ) -> None:
        super().__init__(problem.space, problem.examples + problem.requests, random, problem.detail)
        self.problem, self.ledger, self.proposer = problem, ledger, proposer
        self.long_reply = None if problem.space.frame.messages is None else problem.long_text
        self.population = Population(problem, ledger, long_reply=self.long_reply is not None)
