"""Runs the strategies in turn, sharing the budget by what each has been gaining."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tersest.models.base import Tokens
from tersest.results.effort import Effort
from tersest.search.ledger import Ledger
from tersest.search.population import Population, Trial
from tersest.search.problem import Problem
from tersest.search.strategies.base import Proposal, Proposals, Proposer, Workspace
from tersest.search.strategies.guesses import guesses
from tersest.search.strategies.reframe import reframe
from tersest.search.strategies.repair import repair
from tersest.search.strategies.seeds import seeds
from tersest.search.strategies.shrink import shrink
from tersest.search.strategies.swaps import swaps

Strategy = Callable[[Workspace], Proposals]

# Each strategy's share of the budget until its gains say otherwise. The seeds run first, and end.
SHARES: dict[Strategy, float] = {
    seeds: math.inf,
    guesses: 1.0,
    shrink: 2.0,
    repair: 3.0,
    swaps: 1.0,
    reframe: 3.0,
}
_SHARES_FOR_A_LONG_REPLY: dict[Strategy, float] = {guesses: 3.0}
_MEMORY = 0.7
_LEAST_TURN = 40
_LEAST_ROUND = 200  # a round that finds nothing new to run still takes time
_LEADERS = 3
_HANDED_ON = 12
_EMPTY_ROUNDS_TO_STALL = 20
_LARGEST_ROUND = 64
_BUDGET_PER_SEAT = 600  # a small budget gets small rounds, to learn from more of them


@dataclass(eq=False)
class _Arm:
    name: str
    proposals: Proposals
    share: float
    gain: float = 0.0
    clock: float = 0.0
    """Positions spent, each divided by the share at the time. The arm furthest behind goes next."""


class Heuristics:
    def __init__(
        self,
        problem: Problem,
        ledger: Ledger,
        seed: int,
        proposer: Proposer | None = None,
        earlier: Effort | None = None,
    ) -> None:
        earlier = earlier or Effort()
        self._workspace = Workspace(
            problem, ledger, np.random.default_rng([seed, 0, earlier.sittings]), proposer
        )
        self._problem, self._ledger, self._meter = problem, ledger, problem.space.model.meter
        raised = _SHARES_FOR_A_LONG_REPLY if self._workspace.long_reply else {}
        self._arms = [
            _Arm(start.__name__, start(self._workspace), raised.get(start, share))
            for start, share in SHARES.items()
        ]
        self._earlier_leaders = earlier.leaders
        if earlier.leaders:
            self._arms[0].proposals = iter([Proposal(earlier.leaders, flaws_allowed=2)])
        self._empty_rounds = 0
        self._cost_each = float(problem.typical_cost)
        self.spent = 0
        self.idle = 0
        """Positions spent since the witness last became shorter."""

    @property
    def population(self) -> Population:
        return self._workspace.population

    def leaders(self) -> list[Tokens]:
        """The prompts for a later sitting to start from, in place of the seeds."""
        if self._arms and self._arms[0].share == math.inf:
            return self._earlier_leaders
        return [candidate.prompt for candidate in self.population.best(_HANDED_ON)]

    def step(self) -> bool:
        """One round. False once no strategy has anything new to try."""
        self._meter.charge(0)
        started, upper, population = self._meter.tokens, self._ledger.upper, self._workspace.population
        leaders = {candidate.prompt for candidate in population.best(_LEADERS)}
        trials, heard = self._gather()
        proposed = self._meter.tokens
        waiting = list(trials.values())
        while waiting:
            # A batch that the budget cuts short is lost, so batches shrink towards the end.
            count = int(min(2 * _LARGEST_ROUND, max(1, self._meter.outlook() / self._problem.score_cost)))
            population.examine(waiting[:count])
            waiting = waiting[count:]

        if trials:
            self._cost_each += (1 - _MEMORY) * (
                (self._meter.tokens - proposed) / len(trials) - self._cost_each
            )
        self._empty_rounds = 0 if trials else self._empty_rounds + 1
        shorter = self._ledger.witness if self._ledger.upper != upper else None
        self.spent += max(self._meter.tokens - started, _LEAST_ROUND)
        self.idle = 0 if shorter else self.idle + self._meter.tokens - started
        risen = [
            trials[c.prompt].strategy
            for c in population.best(_LEADERS)
            if c.prompt in trials.keys() - leaders
        ]
        for arm in heard:
            gain = 2.0 if shorter and shorter.strategy == arm.name else risen.count(arm.name) / _LEADERS
            arm.gain += (1 - _MEMORY) * (gain - arm.gain)
        return bool(self._arms) and self._empty_rounds < _EMPTY_ROUNDS_TO_STALL

    def _gather(self) -> tuple[dict[Tokens, Trial], set[_Arm]]:
        """Proposals from several turns, to score together: a small pass takes as long as a larger one."""
        size = min(_LARGEST_ROUND, (self._meter.tokens + self._meter.outlook()) / _BUDGET_PER_SEAT)
        trials: dict[Tokens, Trial] = {}
        heard: set[_Arm] = set()
        ready = list(self._arms)
        for _ in range(_LARGEST_ROUND):
            if not ready or (trials and len(trials) >= size):
                break
            arm, before = min(ready, key=lambda arm: arm.clock), self._meter.tokens
            proposal = next(arm.proposals, None)
            if proposal is None:
                self._arms.remove(arm)
                ready.remove(arm)
                continue
            fresh = [prompt for prompt in self._pasted(proposal) if prompt not in trials]
            trials |= {prompt: Trial(prompt, arm.name, proposal.flaws_allowed) for prompt in fresh}
            heard.add(arm)
            cost = self._meter.tokens - before + len(fresh) * self._cost_each
            arm.clock += max(cost, _LEAST_TURN) / (arm.share * (1 + 4 * arm.gain))
            if arm.share == math.inf and fresh:
                break
            if proposal.awaited or not fresh:
                ready.remove(arm)
        return trials, heard

    def _pasted(self, proposal: Proposal) -> list[Tokens]:
        """Its new prompts, each read back from its text, so that what is scored can be pasted."""
        frame, population = self._problem.space.frame, self._workspace.population
        room = self._problem.space.model.info.context - len(frame.prefix) - len(frame.suffix)
        texts = (
            prompt if isinstance(prompt, str) else frame.loose_text(prompt) for prompt in proposal.prompts
        )
        pasted = dict.fromkeys(frame.tokens(text) for text in texts)
        fresh = [p for p in pasted if p is not None and len(p) < room and p not in population]
        return population.shortlist(fresh, proposal.shortlist) if proposal.shortlist else fresh
