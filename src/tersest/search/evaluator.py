"""The evaluator for one target. It rates and scores prompts, learns from them, and offers those that work."""

import math
from collections.abc import Iterable
from contextlib import suppress

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.models.scheduler import side_by_side
from tersest.prompts.space import Plausibility
from tersest.search.forecast import Forecast
from tersest.search.ledger import Ledger
from tersest.search.loop import NEW_BEST
from tersest.search.objective import Objective
from tersest.search.population import PER_FLAW, Aim, Candidate, Population, ReadablePopulation
from tersest.search.problem import NEAR_MISS, Score
from tersest.search.readability import LENIENCE
from tersest.search.strategies.base import Proposal
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict
from tersest.targets.near import EditDistance, Semantic

_FALSE_PROMISE = 2.0
"""The loss of a prompt whose output began well, and failed its replay."""
_PROOFREAD_AT_ONCE = 3
_USUAL_GAP, _MOST_URGENCY = 3, 1.5
_LEADERS = 3
LEAST_BUDGET_FOR_READABLE = 500
"""A smaller one goes to the shortest witness alone, which is still asked whether it reads."""
_USUAL_SHARE_OF_COST = 0.25
"""Of the most that scoring may take. A local model has the frame cached, and drops most prompts early."""
_REPLAYS_APART = 40
"""Between two replays, the search spends at least so many times what one costs."""


class TargetEvaluator:
    def __init__(self, problem: TargetProblem, ledger: Ledger, aim: Aim, long_reply: bool) -> None:
        self._problem, self._space, self._ledger, self._aim = problem, problem.space, ledger, aim
        self._long_reply = long_reply
        self.shortest = Population(ledger, aim, long_reply)
        self.readable = ReadablePopulation(ledger, aim, long_reply)
        self.scores: dict[Tokens, Score] = {}
        """Of every prompt that was taken up, even if it is still being scored or was never worth that."""
        self._forecast, self._has_margins = Forecast(problem.space.vocabulary.pieces), False
        # A replay is dear, and is wasted if a shorter prompt soon follows. So it waits, if length is all
        # that counts. On a server, the limit on requests might end before it.
        only_length = ledger.objective == Objective() and not isinstance(
            problem.reader.target, EditDistance | Semantic
        )
        self._replays_can_wait = only_length and problem.space.model.server is None
        self._next_replay = 0

    def untried(self, prompts: Iterable[Tokens | str]) -> list[Tokens | None]:
        """Each read back from its text, so that what is scored can be pasted. None if it is of no use."""
        frame = self._space.frame
        room = self._space.model.info.context - len(frame.prefix) - len(frame.suffix)
        texts = [each if isinstance(each, str) else frame.loose_text(each) for each in prompts]
        return [
            None if prompt is None or len(prompt) >= room or prompt in self.scores else prompt
            for prompt in frame.tokens_of_each(texts)
        ]

    def expected_losses(self, prompts: list[Tokens]) -> list[float]:
        """From the prompts that have been scored, and at no cost in model tokens."""
        if self._has_margins and prompts:
            low, high = map(self._aim.loss, self._forecast.margins(prompts))
            # Rounded, so that the last bits of a solver's sums do not steer the search.
            return list(map(float, ((low + high) / 2).round(3)))
        return self._forecast.losses(prompts)

    def examine(self, proposal: Proposal, strategy: str) -> list[Candidate] | None:
        prompts = [prompt for prompt in dict.fromkeys(self.untried(proposal.prompts)) if prompt is not None]
        # Work that the budget cuts short is lost, so towards the end only the first few are taken up.
        model = self._space.model
        each = self._problem.score_cost * (1 if model.server else _USUAL_SHARE_OF_COST)
        del prompts[int(min(len(prompts), max(1, model.meter.outlook() / each))) :]
        if not prompts:
            return None
        self.scores |= dict.fromkeys(prompts, Score())
        candidates = []
        for candidate in self.candidates(prompts, strategy, proposal.must_read):
            if self.is_worth_scoring(candidate, proposal):
                candidates.append(candidate)
            elif len(candidate.flaws) > proposal.flaws_allowed:
                self._learn(candidate)
        bars = self.shortest.bars(candidates)
        if self.seeks_readable:
            bars = list(map(max, bars, self.readable.bars(candidates)))
        scores = self._problem.score([candidate.prompt for candidate in candidates], bars)
        strangeness: dict[Tokens, float] = {}
        with suppress(Exhausted):
            whole = zip(candidates, scores, strict=True)
            strangeness = self._strangeness([each.prompt for each, score in whole if score.loss < math.inf])
        for candidate, score in zip(candidates, scores, strict=True):
            candidate.strangeness = strangeness.get(candidate.prompt, candidate.strangeness)
            if score.accepted and self._would_be_news(candidate):
                with suppress(Exhausted):  # or the turn would be lost, with any witness in it
                    score = self._problem.rechecked(candidate.prompt, score)
            candidate.score = self.scores[candidate.prompt] = score
            if score.accepted and self._ledger.objective.weighs_cost:
                candidate.surcharge = self._ledger.objective.surcharge(self._problem.read(score.output))
            if min(score.loss, score.estimate) < math.inf:
                self._learn(candidate)
                if not candidate.flaws:
                    self._ledger.tried[len(candidate.prompt)] += 1
        return candidates

    def _would_be_news(self, candidate: Candidate) -> bool:
        """Whether it would be the best witness, or the shortest that reads, if it works."""
        witness = self._ledger.witness
        best = not witness or candidate.rank < (len(witness.token_ids), witness.bits)
        is_shortest = best and self.shortest.improves(candidate)
        return not candidate.flaws and (is_shortest or self._may_read(candidate))

    @property
    def seeks_readable(self) -> bool:
        """Whether no prompt that reads is known to be as short as the shortest.

        A long reply's cause most likely reads, so there such prompts are wanted from the start.
        """
        if self._ledger.readability is None:
            return False
        return self.readable.goal > self.shortest.goal if self._ledger.witness else self._long_reply

    def urgency(self) -> float:
        """Of finding a prompt that reads. It grows with the tokens that are to be saved."""
        if not self.seeks_readable or not self._ledger.witness:
            return 1.0
        return min((self.readable.goal - self.shortest.goal) / _USUAL_GAP, _MOST_URGENCY)

    @property
    def longest_wanted(self) -> int:
        return self.readable.goal if self.seeks_readable else self.shortest.goal

    def settle(self, tried: list[Candidate]) -> float:
        ledger, meter = self._ledger, self._space.model.meter
        before = self.shortest.goal, self.readable.goal, len(ledger.witnesses.kinds)
        self.shortest.add(tried)
        self.readable.add(tried)
        winners = [candidate for candidate in tried if candidate.score.accepted and not candidate.flaws]
        winners.sort(key=lambda candidate: candidate.rank)
        self._proofread(winners)
        for winner in winners:
            if self._replays_can_wait and ledger.witness and winner.score.sure:
                self._keep_for_replay(winner)
            elif (
                not self._replays_can_wait
                or self.shortest.improves(winner)
                or len(winner.prompt) <= self.readable.goal
            ):
                self._replay(winner)
        after = self.shortest.goal, self.readable.goal, len(ledger.witnesses.kinds)
        if self.shortest.goal < ledger.swept or meter.tokens > self._next_replay:
            self.finish()
        if before != after:
            return 2 * NEW_BEST
        leaders = {*self.shortest.best(_LEADERS), *self.readable.best(_LEADERS if self.seeks_readable else 0)}
        return min(len(leaders.intersection(tried)), _LEADERS - 1) / _LEADERS

    def finish(self) -> None:
        """Replay the best prompt that seems to work, and the best that reads. If one fails, the next."""
        for waiting in (self.shortest.unconfirmed, self.readable.unconfirmed):
            while waiting:
                if self._replay(waiting.pop()):
                    waiting.clear()

    def _keep_for_replay(self, winner: Candidate) -> None:
        ledger, readable = self._ledger, self.readable
        if (
            ledger.witness
            and winner.rank < (len(ledger.witness.token_ids), ledger.witness.bits)
            and self.shortest.improves(winner)
        ):
            self.shortest.unconfirmed.append(winner)
        if self._may_read(winner) and ledger.reads(winner.prompt):
            readable.unconfirmed.append(winner)

    def _may_read(self, candidate: Candidate) -> bool:
        """Whether it might be the shortest that reads, if the second model agrees."""
        return len(candidate.prompt) <= self.readable.goal and candidate.strangeness <= LENIENCE

    def _proofread(self, winners: list[Candidate]) -> None:
        """One pass of the second model serves several. What it objects to is less worth building on."""
        hopeful = list(filter(self._may_read, winners))[:_PROOFREAD_AT_ONCE]
        for winner, bits in zip(hopeful, self._ledger.objections([w.prompt for w in hopeful]), strict=True):
            winner.strangeness = max(winner.strangeness, bits)

    def _replay(self, winner: Candidate) -> bool:
        """Says whether it was the witness that it seemed to be, or need not be asked."""
        ledger, prompt, score = self._ledger, winner.prompt, winner.score
        if not ledger.wants(prompt, winner.rated, score.output):
            return score.accepted
        verdict = ledger.offer(prompt, score.output, winner.strategy)
        self._next_replay = self._space.model.meter.tokens + _REPLAYS_APART * self._problem.replay_cost
        if verdict is not Verdict.ACCEPT:
            near = self._problem.detail == "ranking" and score.loss > 0
            winner.score = Score(score.loss + NEAR_MISS if near else _FALSE_PROMISE)
        return verdict is Verdict.ACCEPT

    def candidates(self, prompts: list[Tokens], strategy: str, must_read: bool) -> list[Candidate]:
        """Rated, and not yet scored. How well one reads is asked now only if its scoring depends on that."""
        space, longest = self._space, self.shortest.goal if self._ledger.witness else 0
        early = [each for each in prompts if must_read or (self.seeks_readable and len(each) > longest)]
        ratings: list[Plausibility] = []
        strangeness: dict[Tokens, float] = {}
        jobs = (
            lambda: ratings.extend(space.rate(prompts, self._problem.detail)),
            lambda: strangeness.update(self._strangeness(early)),
        )
        list(side_by_side(jobs, len(jobs)))  # they read the same positions, in one pass
        candidates = []
        for prompt, rated in zip(prompts, ratings, strict=True):
            flaws = tuple(at for at, rating in enumerate(rated.ratings) if not space.admits(rating.need))
            candidates.append(
                Candidate(prompt, strategy, rated, flaws, strangeness=strangeness.get(prompt, math.inf))
            )
        return candidates

    def _strangeness(self, prompts: list[Tokens]) -> dict[Tokens, float]:
        """Of those that are short enough to lead to a shorter prompt that reads."""
        readability = self._ledger.readability
        if not readability or self._space.model.meter.token_limit < LEAST_BUDGET_FOR_READABLE:
            return {}
        short = [prompt for prompt in prompts if len(prompt) <= self.readable.goal + 1]
        return dict(zip(short, readability.strangeness(short), strict=True))

    def is_worth_scoring(self, candidate: Candidate, proposal: Proposal) -> bool:
        is_plausible_enough = len(candidate.flaws) <= proposal.flaws_allowed
        return is_plausible_enough and (not proposal.must_read or self.readable.admits(candidate))

    def _learn(self, candidate: Candidate) -> None:
        prompt, score = candidate.prompt, candidate.score
        if score.margins and not self._has_margins:
            self._forecast, self._has_margins = Forecast(self._space.vocabulary.pieces), True
        if self._has_margins:
            self._forecast.learn_margins(prompt, [self._leeway(candidate.rated), *score.margins])
        else:
            loss = min(score.loss, score.estimate)
            loss = loss if loss < math.inf else self._forecast.losses([prompt])[0]
            self._forecast.learn_loss(prompt, loss + PER_FLAW * len(candidate.flaws))

    def _leeway(self, rated: Plausibility) -> float:
        """How far inside the nucleus its worst token lies, in nats. It is forecast as one more margin."""
        outside = 1 - self._space.rho
        return math.log(max(1 - rated.rho_needed, outside / 100) / outside) if outside else math.inf
