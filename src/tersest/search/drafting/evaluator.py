"""The search for one target with a draft model in front of its evaluator."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tersest.models.base import Tokens
from tersest.models.reductions import winners
from tersest.search.drafting.batching import without_waiting
from tersest.search.drafting.model import Rehearsal
from tersest.search.drafting.sieve import Sieve
from tersest.search.loop import Strategy
from tersest.search.population import Aim, Candidate
from tersest.search.problem import Score
from tersest.search.strategies.asking import inversion
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.strategies.guesses import guesses
from tersest.search.workspace import Workspace

_OWN_TURNS, _OWN_SHARE = 2, 2.0
_SECOND_CHANCES, _SECOND_CHANCE_SHARE = 4, 0.1
_MOST_SET_ASIDE = 1000
_LIKELIEST = 2
_READ_AHEAD = 12
"""Tokens of the wanted text. The draft has dropped the prompts that stages would have dropped early."""
_BEFORE_OWN_TURNS = 6000
"""Positions. The large model writes a token a pass, so a short run asks it only if it has no witness."""


class _Unsifted(Proposal):
    """It goes straight to the large model."""


class DraftedEvaluator:
    def __init__(self, workspace: Workspace, rehearsal: Rehearsal, aim: Aim) -> None:
        self._workspace, self._rehearsal, self._evaluator = workspace, rehearsal, workspace.evaluator
        self._sieve = Sieve[Tokens](
            lambda prompts: without_waiting(partial(rehearsal.losses, prompts, aim.per_bit))
        )
        self._aim = aim
        self._set_aside: deque[Tokens] = deque(maxlen=_MOST_SET_ASIDE)
        self.settle, self.finish = self._evaluator.settle, self._evaluator.finish

    def examine(self, proposal: Proposal, strategy: str) -> list[Candidate] | None:
        evaluator = self._evaluator
        prompts = [each for each in dict.fromkeys(evaluator.untried(proposal.prompts)) if each is not None]
        # They count as taken up while this turn waits, so that no other turn proposes them again.
        evaluator.scores |= dict.fromkeys(prompts, Score())
        if self._rehearsal.problem and not isinstance(proposal, _Unsifted):
            population = evaluator.readable if proposal.must_read else evaluator.shortest
            # That a request is the likeliest cause says more than how a small model would answer it.
            likeliest = prompts[: _LIKELIEST if strategy == inversion.__name__ else 0]
            passed, others = self._sieve.split(
                prompts[len(likeliest) :], lambda p: population.for_length(len(p))
            )
            prompts = likeliest + passed
            self._set_aside += others[:1]
        self._read_ahead(prompts, proposal)
        for prompt in prompts:
            del evaluator.scores[prompt]
        tried = without_waiting(partial(evaluator.examine, replace(proposal, prompts=prompts), strategy))
        self._sieve.learn(
            {
                each.prompt: min(each.score.loss, each.score.estimate) + self._aim.per_bit * each.rated.bits
                for each in tried or ()
            }
        )
        # A server's distributions are too dear, whatever the draft is worth.
        is_local = self._workspace.problem.space.model.server is None
        self._rehearsal.stand_in.steps_aside = is_local and self._sieve.is_useless
        return tried

    def _read_ahead(self, prompts: list[Tokens], proposal: Proposal) -> None:
        """One pass rates the prompts, and one more reads all that scoring will then find in the tree."""
        problem = self._workspace.problem
        space, model = problem.space, problem.space.model
        if model.engine != "tree" or len(prompts) * problem.score_cost > model.meter.outlook():
            return
        wanted = problem.spellings[0][:-1][:_READ_AHEAD] if problem.spellings else ()
        sequences = [
            (space.frame.context(each.prompt) + wanted)[: model.info.context]
            for each in self._evaluator.candidates(prompts, "", proposal.must_read)
            if self._evaluator.is_worth_scoring(each, proposal)
        ]
        list(model.read(sequences, [1] * len(sequences), winners, problem.detail))

    def strategies(self) -> Iterator[Strategy]:
        """For what the draft cannot know."""
        own = self._workspace.without_draft()
        for start in (inversion,) if own.proposer else (inversion, guesses):
            yield Strategy(start.__name__, self._sparingly(start(own)), _OWN_SHARE)
        yield Strategy("draft", self._second_chances(), _SECOND_CHANCE_SHARE)

    def _sparingly(self, proposals: Proposals) -> Proposals:
        """A few turns, and more only while the draft is of no use."""
        meter, population = self._workspace.space.model.meter, self._workspace.population
        while population.has_witness and meter.tokens < _BEFORE_OWN_TURNS:
            yield Proposal()
        for turn, proposal in enumerate(proposals, 1):
            yield _Unsifted(**vars(proposal))
            while turn >= _OWN_TURNS and not self._sieve.is_useless:
                yield Proposal()

    def _second_chances(self) -> Proposals:
        while True:
            prompts = [self._set_aside.pop() for _ in range(min(_SECOND_CHANCES, len(self._set_aside)))]
            for prompt in prompts:
                del self._evaluator.scores[prompt]
            yield _Unsifted(prompts)
