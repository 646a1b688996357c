"""The search from above for one target: rounds in which strategies propose and the population scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from tersest.models.base import Tokens
from tersest.results.effort import Effort
from tersest.search.ledger import Ledger
from tersest.search.population import KEPT, WITNESS, Aim, Trial
from tersest.search.problem import LONG_TEXT, Problem
from tersest.search.strategies import asking, edits
from tersest.search.strategies.base import FIRST, MEMORY, Portfolio, Proposal, Proposals, Proposer, Strategy
from tersest.search.strategies.guesses import guesses
from tersest.search.strategies.seeds import copies, endings, seeds
from tersest.search.workspace import Workspace

_ByStrategy = dict[Callable[[Workspace], Proposals], float]
SHARES: _ByStrategy = {
    seeds: FIRST,
    asking.inversion: 2.0,
    asking.openers: 1.5,
    asking.endings: 1.0,
    edits.synonyms: 1.0,
    guesses: 1.0,
    copies: 4.0,
    edits.repair: 4.0,
    edits.splice: 1.0,
    edits.polish: 0.6,
}
_FOR_A_CAUSE: _ByStrategy = {asking.openers: 2.0, asking.endings: 2.0, edits.synonyms: 2.0, edits.repair: 0.5}
"""Edits close in on a short text. A long reply needs its very cause, and so many different requests."""
_HEAD_STARTS: _ByStrategy = {asking.inversion: 1.0, asking.openers: 1.0}
"""A request makes it needless to whittle a copy down."""
_LEAST_ROUND = 200  # a round that finds nothing new to run still takes time
_LEADERS = 3
_HANDED_ON = 12
_CLOSE = 20
_PATIENCE = 6
_EMPTY_ROUNDS_TO_STALL = 20
_LARGEST_ROUND = 64
_BUDGET_PER_PROMPT = 600  # a small budget gets small rounds, to learn from more of them


class Heuristics:
    def __init__(
        self,
        problem: Problem,
        ledger: Ledger,
        seed: int,
        proposer: Proposer | None,
        earlier: Effort,
        starts: Sequence[str] = (),
        aim: Aim = WITNESS,
    ) -> None:
        """`starts` are texts that the output may follow, such as its true context."""
        random = np.random.default_rng([seed, 0, earlier.sittings])
        workspace = self._workspace = Workspace(problem, ledger, random, proposer, aim)
        self._problem, self._ledger, self._meter = problem, ledger, problem.space.model.meter
        self.population, self._earlier_leaders = workspace.population, earlier.leaders
        factors = _FOR_A_CAUSE if workspace.long_reply and workspace.can_invert else {}
        strategies = [
            Strategy(
                start.__name__, start(workspace), share * factors.get(start, 1), _HEAD_STARTS.get(start, 0)
            )
            for start, share in SHARES.items()
        ]
        if earlier.leaders:
            strategies[0].proposals = iter([Proposal(earlier.leaders, flaws_allowed=2)])
        elif starts:
            strategies.insert(0, Strategy("context", endings(problem.space, starts), FIRST))
        self._portfolio = Portfolio(self._meter, strategies, _PATIENCE)
        self._empty_rounds = 0
        self._cost_each = float(problem.typical_cost)
        self.spent = 0
        self.idle = 0
        """Positions spent since the witness last became shorter."""

    @property
    def can_invert(self) -> bool:
        return self._workspace.can_invert

    def leaders(self) -> list[Tokens]:
        """The prompts for a resumed run to start from, in place of the seeds."""
        if any(strategy.share == FIRST for strategy in self._portfolio.strategies):
            return self._earlier_leaders
        return [candidate.prompt for candidate in self.population.best(_HANDED_ON)]

    def closest(self, text: str, where: Callable[[Tokens], bool] = lambda prompt: True) -> Tokens | None:
        """A long output that strays does not come back, so there it counts most how late it strays."""
        space = self._problem.space
        long = len(space.vocabulary.spell(text)) >= LONG_TEXT
        fit = [c for c in self.population.best(KEPT) if not c.flaws and len(c.prompt) <= space.max_length]
        fit = [c for c in fit if where(c.prompt)][: KEPT if long else _CLOSE]
        if accepted := [c.prompt for c in fit if c.score.accepted]:
            return min(accepted, key=len)
        fit.sort(key=lambda c: (-max(0, c.score.agreed - len(c.prompt)) * long, c.score.loss))
        return fit[0].prompt if fit else None

    def step(self) -> bool:
        """One round. False once no strategy has anything new to try."""
        meter, population = self._meter, self.population
        meter.charge(0)
        started, upper = meter.tokens, self._ledger.upper
        leaders = {candidate.prompt for candidate in population.best(_LEADERS)}
        trials = self._gather()
        proposed, waiting = meter.tokens, list(trials.values())
        while waiting:
            # A batch that the budget cuts short is lost, so batches shrink towards the end.
            count = int(min(2 * _LARGEST_ROUND, max(1, meter.outlook() / self._problem.score_cost)))
            population.examine(waiting[:count])
            waiting = waiting[count:]
        if trials:
            self._cost_each += (1 - MEMORY) * ((meter.tokens - proposed) / len(trials) - self._cost_each)
        self._empty_rounds = 0 if trials else self._empty_rounds + 1
        shorter = self._ledger.witness if self._ledger.upper != upper else None
        self.spent += max(meter.tokens - started, _LEAST_ROUND)
        self.idle = 0 if shorter else self.idle + meter.tokens - started
        risen = Counter(c.strategy for c in population.best(_LEADERS) if c.prompt in trials.keys() - leaders)
        gains = {name: count / _LEADERS for name, count in risen.items()}
        self._portfolio.reward(gains | ({shorter.strategy: 2.0} if shorter else {}))
        return bool(self._portfolio.strategies) and self._empty_rounds < _EMPTY_ROUNDS_TO_STALL

    def _gather(self) -> dict[Tokens, Trial]:
        size = min(_LARGEST_ROUND, (self._meter.tokens + self._meter.outlook()) / _BUDGET_PER_PROMPT)
        trials: dict[Tokens, Trial] = {}

        def take(proposal: Proposal, strategy: str) -> float:
            fresh = [prompt for prompt in self._pasted(proposal) if prompt not in trials]
            trials.update(
                (prompt, Trial(prompt, strategy, proposal.flaws_allowed, proposal.bits)) for prompt in fresh
            )
            return len(fresh) * max(1, self._cost_each)

        self._portfolio.gather(take, lambda: len(trials) >= max(1, size))
        return trials

    def _pasted(self, proposal: Proposal) -> list[Tokens]:
        """Its new prompts, each read back from its text, so that what is scored can be pasted."""
        frame, population = self._problem.space.frame, self.population
        room = self._problem.space.model.info.context - len(frame.prefix) - len(frame.suffix)
        texts = [each if isinstance(each, str) else frame.loose_text(each) for each in proposal.prompts]
        pasted = zip(frame.tokens_of_each(texts), proposal.odds or repeat(0.0), strict=False)
        fresh = {p: odds for p, odds in pasted if p is not None and len(p) < room and p not in population}
        return self._workspace.shortlist(fresh, proposal.shortlist) if proposal.shortlist else list(fresh)
