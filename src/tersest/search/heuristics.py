"""The search from above for one target: which strategies the loop is given, and with what shares."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tersest.models.base import Tokens
from tersest.results.effort import Effort
from tersest.search.drafting.evaluator import DraftedEvaluator
from tersest.search.ledger import Ledger
from tersest.search.loop import FIRST, Evaluator, Loop, Strategy
from tersest.search.population import KEPT, WITNESS, Aim, Candidate
from tersest.search.strategies import asking, edits
from tersest.search.strategies.base import Proposal, Proposals, Proposer
from tersest.search.strategies.guesses import guesses
from tersest.search.strategies.rephrasing import rephrasings
from tersest.search.strategies.seeds import copies, endings, seeds
from tersest.search.strategies.triggers import plain_requests, triggers
from tersest.search.target_problem import TargetProblem
from tersest.search.workspace import Workspace


class Shares(NamedTuple):
    """Of the budget. Edits close in on a short text, but a long reply needs its very cause."""

    usual: float
    for_a_cause: float


class Listed(NamedTuple):
    start: Callable[[Workspace], Proposals]
    for_the_shortest: Shares
    for_readable: Shares = Shares(0, 0)
    opens: bool = False
    lanes: int = 1
    """How many of its turns for the shortest may be in the making at once. They divide its share."""


STRATEGIES = [
    Listed(seeds, Shares(FIRST, FIRST)),
    Listed(rephrasings, Shares(0, 0), Shares(3, 6)),
    Listed(asking.inversion, Shares(1, 1.5), opens=True),
    Listed(asking.openers, Shares(1, 2), opens=True),
    Listed(asking.commissions, Shares(0, 1)),
    Listed(asking.endings, Shares(0, 0.5), Shares(1.5, 1.5)),
    Listed(guesses, Shares(1, 1), opens=True),
    Listed(triggers, Shares(30, 3), opens=True),
    Listed(copies, Shares(20, 4), Shares(4, 4), opens=True),
    Listed(edits.repair, Shares(5, 1), Shares(2, 1.5), lanes=3),
    Listed(edits.synonyms, Shares(1, 0.3), Shares(0.75, 0)),
    Listed(edits.splice, Shares(1.5, 0.2)),
]
_HANDED_ON = 12
_PATIENCE = 6
_ROUNDS_OF_MARGINS, _ROUNDS_OF_ROLLOUTS = 12, 3
"""Turns under way cannot learn from each other, so together they take at most one of so many parts of the
budget. A turn of rollouts is dear and asks for few positions at a time, so more of those must overlap."""
_IN_FLIGHT_OF_THE_REST = 1.5
"""More than all of it, since the turns under way have on average been paid for by half."""
_POSITIONS_FOR_A_JOB = 12
_LEAST_BUDGET_TO_OVERLAP = 2000
_REQUESTS_IN_A_TURN = 4
_JOBS_FOR_A_DRAFTED_TURN = 8
_LAST_TURN = 40
"""Positions that should be left for each turn under way, or the budget would cut them all short."""


class Heuristics(Loop[list[Candidate]]):
    def __init__(
        self,
        problem: TargetProblem,
        ledger: Ledger,
        seed: int,
        proposer: Proposer | None,
        earlier: Effort,
        starts: Sequence[str] = (),
        aim: Aim = WITNESS,
    ) -> None:
        """`starts` are texts that the output may follow, such as its true context."""
        random = np.random.default_rng([seed, 0, earlier.sittings])
        workspace = Workspace(problem, ledger, random, proposer, aim)
        self._space, self._earlier_leaders = problem.space, earlier.leaders
        self.population, self.can_invert = workspace.population, workspace.can_invert
        strategies = list(_strategies(workspace))
        if earlier.leaders:
            strategies[0].proposals = iter([Proposal(earlier.leaders, flaws_allowed=2)])
        elif starts:
            strategies.insert(0, Strategy("context", endings(problem.space, starts), FIRST))
        self._alone: Strategy | None = None
        """While it lasts, whatever another strategy spent beside it would most likely be wasted."""
        if requests := plain_requests(workspace):
            strategies.insert(1, alone := Strategy("triggers", requests, FIRST))
            self._alone = alone
        evaluator: Evaluator[list[Candidate]] = workspace.evaluator
        by_margins = problem.reader.target.anchored or aim.guessing
        self._rounds = _ROUNDS_OF_MARGINS if by_margins else _ROUNDS_OF_ROLLOUTS
        self._is_drafted = problem.rehearsal is not None
        if problem.rehearsal:
            evaluator = drafted = DraftedEvaluator(workspace, problem.rehearsal, aim)
            strategies += drafted.strategies()
        super().__init__(
            problem.space.model.meter, strategies, evaluator, self._has_room_for_a_turn, _PATIENCE
        )

    def _has_room_for_a_turn(self, turns: int, positions: int) -> bool:
        model, meter = self._space.model, self._space.model.meter
        left = meter.outlook()
        whole = meter.tokens + left
        if whole < _LEAST_BUDGET_TO_OVERLAP or turns + 1 > min(left / _LAST_TURN, model.jobs_at_once):
            return False
        if self._alone in self.strategies:
            return False
        if model.server:  # under a limit, a turn that need not have been taken costs money
            return not meter.account.is_limited and turns * _REQUESTS_IN_A_TURN < model.jobs_at_once
        if self._is_drafted:  # its turns go in step, so that each pass of the large model serves them all
            return turns * _JOBS_FOR_A_DRAFTED_TURN < model.jobs_at_once
        if model.engine != "tree":  # only the tree runs sequences of many lengths together with no waste
            return False
        in_flight = min(whole / self._rounds, left * _IN_FLIGHT_OF_THE_REST)
        return self.promised < in_flight and positions < _POSITIONS_FOR_A_JOB * model.jobs_at_once

    def leaders(self) -> list[Tokens]:
        """The prompts for a resumed run to start from, in place of the seeds."""
        if any(strategy.share == FIRST for strategy in self.strategies):
            return self._earlier_leaders
        return [candidate.prompt for candidate in self.population.best(_HANDED_ON)]

    def closest(self, where: Callable[[Tokens], bool] = lambda prompt: True) -> Tokens | None:
        """An output that strays does not come back, so it counts most how late it strays."""
        longest = self._space.max_length
        fit = [c for c in self.population.best(KEPT) if not c.flaws and len(c.prompt) <= longest]
        fit = [c for c in fit if where(c.prompt)]
        if accepted := [c.prompt for c in fit if c.score.accepted]:
            return min(accepted, key=len)
        fit.sort(key=lambda c: (-max(0, c.score.agreed - len(c.prompt)), c.score.loss))
        return fit[0].prompt if fit else None


def _strategies(workspace: Workspace) -> Iterator[Strategy]:
    ledger, evaluator = workspace.ledger, workspace.evaluator
    for_a_cause = workspace.long_reply and workspace.can_invert

    def is_wanted(listed: Listed) -> bool:
        """Once the bounds have met, only those go on that find prompts which read, or new kinds."""
        return not ledger.settled or (listed.opens and (ledger.seeks_readable or ledger.seeks_kinds))

    def share_of(shares: Shares) -> float:
        return shares.for_a_cause if for_a_cause else shares.usual

    for listed in STRATEGIES:
        name = listed.start.__name__
        if share := share_of(listed.for_the_shortest):
            for _ in range(listed.lanes):
                proposals = _while(partial(is_wanted, listed), listed.start(workspace))
                yield Strategy(name, proposals, share / listed.lanes, listed.opens)
        if ledger.readability and (share := share_of(listed.for_readable)):
            proposals = _while(lambda: evaluator.seeks_readable, listed.start(workspace.for_readable()))
            yield Strategy(name, proposals, share, urgency=evaluator.urgency)


def _while(is_wanted: Callable[[], bool], proposals: Proposals) -> Proposals:
    while proposal := next(proposals, None) if is_wanted() else Proposal():
        yield proposal
