"""The prompts that the heuristics have tried, and which of them are worth building on."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.prompts.space import Plausibility
from tersest.search.forecast import Forecast
from tersest.search.ledger import Ledger
from tersest.search.problem import Problem, Score
from tersest.search.scoring.margins import shortfall
from tersest.search.surrogate import Surrogate
from tersest.targets.base import Verdict

# Merit is in the loss's unit, nats of margin.
_PER_FLAW = 1.5
_PER_SURCHARGE = 0.5
_PER_ODDS = 0.1
_PER_TOKEN_WITHOUT_WITNESS = 0.05
_PER_TOKEN_TOO_MANY = 1.0
_PER_TOKEN_QUOTED = 0.3
"""Quoting a long reply's opening lowers the loss and leads nowhere, so length must count for more."""
_PER_BIT_OF_A_CAUSE = 0.05
"""Odd spellings lower a long reply's loss a little, but its cause is a request that reads well."""
_LONGEST_REQUEST = 16
_PER_VISIT = 0.4
_PER_KIN = 0.4
"""The loss says little of how near a cause is, so requests that begin otherwise must get their turn."""
_CROWDING = 0.25
_SAVING = 0.7
_FALSE_PROMISE = 2.0
"""The loss of a prompt whose output began well, and failed its replay."""
_NEAR_MISS = 0.3
_CONTENDERS = 6
_SLACK, _SLACK_OF_A_CAUSE = 1.0, 0.3
KEPT = 400


@dataclass(frozen=True)
class Aim:
    """What makes one prompt better than another, beside its length."""

    loss: Callable[[Floats], Floats]
    """Of margins, over their last axis."""
    per_bit: float
    guessing: bool
    """It is after what was asked, so length does not count, and a copy of the reply is no answer."""


WITNESS = Aim(shortfall, per_bit=0.02, guessing=False)


@dataclass(frozen=True)
class Trial:
    prompt: Tokens
    strategy: str
    flaws_allowed: int
    bits: float = math.inf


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
    def __init__(self, problem: Problem, ledger: Ledger, aim: Aim, long_reply: bool) -> None:
        self._aim = aim
        self._per_bit = max(aim.per_bit, _PER_BIT_OF_A_CAUSE * long_reply)
        self._slack = _SLACK_OF_A_CAUSE if long_reply else _SLACK
        self._per_kin = _PER_KIN * long_reply
        self._per_token = _PER_TOKEN_QUOTED if long_reply else 0.0
        self._problem, self._space, self._ledger = problem, problem.space, ledger
        self._kept: list[Candidate] = []
        self._tried: set[Tokens] = set()
        self._least_surcharge = math.inf
        self._surrogate = Surrogate(problem.space.vocabulary.pieces)
        self._forecast: Forecast | None = None
        self._visits_by_length: Counter[int] = Counter()
        self._visits_by_opening: Counter[tuple[str, int]] = Counter()

    def __contains__(self, prompt: Tokens) -> bool:
        return prompt in self._tried

    def merit(self, candidate: Candidate) -> float:
        """Lower is more promising."""
        dearness = _PER_SURCHARGE * max(0, candidate.surcharge - self._least_surcharge)
        return candidate.score.loss + dearness + self._handicap(candidate)

    def prospects(self, odds: dict[Tokens, float]) -> dict[Tokens, float]:
        """A guess at the merit of each untried prompt, given how promising it seemed to its strategy."""
        prompts = list(odds)
        if self._forecast and prompts:
            low, high = map(self._aim.loss, self._forecast.margins(prompts))
            # Rounded, so that the last bits of a solver's sums do not steer the search.
            guesses = np.round((low + high) / 2, 3).tolist()
        else:
            guesses = self._surrogate.guess(prompts)
        return {
            prompt: guess + self._for_length(len(prompt)) - _PER_ODDS * odds[prompt]
            for prompt, guess in zip(prompts, guesses, strict=True)
        }

    def best(self, count: int) -> list[Candidate]:
        return heapq.nsmallest(count, self._kept, key=self.merit)

    def pick(self, visitor: str, where: Callable[[Candidate], bool] = lambda _: True) -> Candidate | None:
        """The most promising candidate, counting against each how often `visitor` has had it."""
        chosen = min(
            (candidate for candidate in self._kept if candidate.prompt and where(candidate)),
            key=lambda candidate: self.merit(candidate) + self._worn(candidate, visitor),
            default=None,
        )
        if chosen is not None:
            chosen.visits[visitor] += 1
            self._visits_by_length[len(chosen.prompt)] += 1
            self._visits_by_opening[visitor, chosen.prompt[0]] += 1
        return chosen

    def _worn(self, candidate: Candidate, visitor: str) -> float:
        kin = self._visits_by_opening[visitor, candidate.prompt[0]]
        return _PER_VISIT * candidate.visits[visitor] + self._per_kin * kin

    def examine(self, trials: list[Trial]) -> None:
        """Score new prompts, and offer the ledger any that would improve on its witness."""
        contenders = self.best(count := _CONTENDERS // 2 if self._aim.guessing else _CONTENDERS)
        to_beat = self.merit(contenders[-1]) + self._slack if len(contenders) == count else math.inf
        fit, bars, unfit = [], [], {}
        for trial, rated in zip(
            trials, self._space.rate([trial.prompt for trial in trials], self._problem.detail), strict=True
        ):
            self._tried.add(trial.prompt)
            flaws = tuple(i for i, rating in enumerate(rated.ratings) if not self._space.admits(rating.need))
            if rated.bits >= trial.bits:
                continue
            if len(flaws) <= trial.flaws_allowed:
                fit.append(Candidate(trial.prompt, trial.strategy, rated, flaws))
                bars.append(max(to_beat - self._handicap(fit[-1]), 0.0))
            else:
                unfit[trial.prompt] = len(flaws)
                if self._forecast:
                    self._forecast.learn(trial.prompt, [self._leeway(rated)])
        for (prompt, count), guess in zip(unfit.items(), self._surrogate.guess(list(unfit)), strict=True):
            self._surrogate.learn(prompt, guess + _PER_FLAW * count)
        for candidate, score in zip(fit, self._problem.score([c.prompt for c in fit], bars), strict=True):
            candidate.score = score
            if score.margins:
                self._forecast = self._forecast or Forecast(self._space.vocabulary.pieces)
                self._forecast.learn(candidate.prompt, [self._leeway(candidate.rated), *score.margins])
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

    def _leeway(self, rated: Plausibility) -> float:
        """How far inside the nucleus its worst token lies, in nats. It is forecast as one more margin."""
        outside = 1 - self._space.rho
        return math.log(max(1 - rated.rho_needed, outside / 100) / outside) if outside else math.inf

    def _keep(self, candidates: Iterable[Candidate]) -> None:
        self._kept += [candidate for candidate in candidates if candidate.score.loss < math.inf]
        if len(self._kept) > 2 * KEPT:
            self._kept = self.best(KEPT)

    def _handicap(self, candidate: Candidate) -> float:
        unnatural = _PER_FLAW * len(candidate.flaws) + self._per_bit * candidate.rated.bits
        return unnatural + self._for_length(len(candidate.prompt))

    def _for_length(self, length: int) -> float:
        """The chance of mending a prompt falls about as exp(-loss), so what it would save counts by its log.

        A length that has had many visits gives way to others, or one family would take the whole budget.
        """
        if self._aim.guessing:
            return 0.0
        spare, crowding = self._ledger.goal - length, _CROWDING * math.log1p(self._visits_by_length[length])
        base = crowding + self._per_token * min(length, _LONGEST_REQUEST)
        if self._ledger.witness is None:
            return base + _PER_TOKEN_WITHOUT_WITNESS * length + _PER_TOKEN_TOO_MANY * max(0, -spare)
        return base - (_SAVING * math.log1p(spare) if spare > 0 else _PER_TOKEN_TOO_MANY * spare)
