"""Rounds that look for new kinds of prompt, in turn with the heuristics, which shorten the best one."""

import math
from collections import Counter

import numpy as np

from tersest.models.base import Tokens
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.target_problem import TargetProblem
from tersest.search.triggers.scoring import ChanceScorer
from tersest.search.triggers.topics import Topics
from tersest.search.triggers.writing import Draft, write

_SHARE_WHILE_SHORT, _SHARE_AFTERWARDS = 0.85, 0.75
_SHARE_FOR_AN_OPENING = 0.2
"""A target that fixes how the reply begins is seldom met by a prompt that was not made from its text."""
_ROUND = 24
_DRAWS_A_ROUND = 4
_LONGEST = 14
_NEAR_MISSES = 6
_NATS_A_GAIN = 3.0
_LEAST_ROUND = 100  # a round that finds nothing new to run still takes time
_EMPTY_ROUNDS_TO_STALL = 3


class TriggerSearch:
    def __init__(
        self, problem: TargetProblem, ledger: Ledger, heuristics: Heuristics, seed: int, sittings: int
    ) -> None:
        self._problem, self._space, self._ledger = problem, problem.space, ledger
        self._heuristics: Heuristics | None = heuristics
        self._meter, self._random = problem.space.model.meter, np.random.default_rng([seed, 5, sittings])
        target = problem.reader.target
        self._topics = Topics(problem.space.frame, target.example or "", problem.requests, self._random)
        self._score = problem.score if target.anchored else ChanceScorer(self._space, problem.reader).score
        self._losses: dict[Tokens, float] = {}
        """Of every prompt that was tried. Infinite for one that is no use to build on."""
        self._own = self.spent = self._empty_rounds = self.idle = 0
        self.tried: Counter[int] = Counter()
        """By length, the plausible prompts that these rounds have run."""

    @property
    def short(self) -> bool:
        """Fewer kinds are known than were asked for."""
        return len(self._ledger.witnesses.kinds) < self._ledger.objective.witnesses

    def step(self) -> bool:
        """One round of either search. False once neither has anything new to try."""
        share = _SHARE_WHILE_SHORT if self.short else _SHARE_AFTERWARDS
        if self._problem.reader.target.anchored or (self._ledger.objective.witnesses == 1 and not self.short):
            share = _SHARE_FOR_AN_OPENING
        started, known = self._meter.tokens, self._ledger.witnesses.kinds
        if self._heuristics and (self._stalled or self._own >= share * self.spent):
            before = self._heuristics.spent
            goes_on = self._heuristics.step()
            self.spent += self._heuristics.spent - before
            self._heuristics = self._heuristics if goes_on else None
        else:
            self._round()
        self.idle = self.idle + self._meter.tokens - started if known == self._ledger.witnesses.kinds else 0
        return self._heuristics is not None or not self._stalled

    def make_up_the_kinds(self) -> None:
        """For when the shortest prompts are proved, and are of too few kinds."""
        while self.short and not self._stalled:
            self._round()

    @property
    def _stalled(self) -> bool:
        return self._empty_rounds >= _EMPTY_ROUNDS_TO_STALL

    def _round(self) -> None:
        self._meter.charge(0)
        started = self._meter.tokens
        # A batch that the budget cuts short is lost, so rounds shrink towards the end.
        size = int(min(_ROUND, max(1, self._meter.outlook() / self._problem.score_cost)))
        fresh: dict[Tokens, str] = {}
        for _ in range(_DRAWS_A_ROUND):  # a small batch takes nearly as long as a full one
            fresh |= self._fresh(self._proposed(size))
            if len(fresh) > size / 2:
                break
        self._examine(dict(list(fresh.items())[:size]))
        self._empty_rounds = 0 if fresh else self._empty_rounds + 1
        cost = max(self._meter.tokens - started, _LEAST_ROUND)
        self._own, self.spent = self._own + cost, self.spent + cost

    def _fresh(self, proposed: dict[str, str]) -> dict[Tokens, str]:
        """The untried plausible prompts that would be news if they worked."""
        space, ledger = self._space, self._ledger
        pasted = zip(space.frame.tokens_of_each(list(proposed)), proposed, strict=True)
        texts = {p: text for p, text in pasted if p and p not in self._losses and len(p) <= space.max_length}
        return {
            prompt: proposed[text]
            for (prompt, text), rated in zip(texts.items(), space.rate(list(texts)), strict=True)
            if space.admits(rated.rho_needed)
            and (
                len(prompt) < (ledger.upper or 0)
                or ledger.witnesses.adds_a_kind(text, rated.bits / len(prompt))
            )
        }

    def _proposed(self, size: int) -> dict[str, str]:
        """Texts, each with the name of the way in which it was made."""
        random, frame = self._random, self._space.frame
        spans = (self._topics.span() for _ in range(size // 6))
        proposed = {span[:1].upper() + span[1:]: "span" for span in spans}
        longest, misses = min(_LONGEST, self._space.max_length), self._near_misses()
        drafts = []
        for _ in range(size - len(proposed)):
            start: Tokens = ()
            if misses and random.random() < 1 / 3:
                miss = misses[random.integers(len(misses))]
                start = miss[: random.integers(len(miss) // 2, len(miss))]
            drafts.append(Draft(start, self._topics.draw(int(random.choice([1, 1, 2]))), longest))
        write(self._space, drafts, random)
        return proposed | {frame.loose_text(draft.tokens).strip(): "written" for draft in drafts}

    def _near_misses(self) -> list[Tokens]:
        misses = [prompt for prompt, loss in self._losses.items() if prompt and loss < math.inf]
        return sorted(misses, key=self._losses.__getitem__)[:_NEAR_MISSES]

    def _examine(self, fresh: dict[Tokens, str]) -> None:
        space, ledger = self._space, self._ledger
        self._losses |= dict.fromkeys(fresh, math.inf)
        rated = dict(zip(fresh, space.rate(list(fresh)), strict=True))
        prompts = sorted(fresh, key=lambda prompt: rated[prompt].bits / len(prompt))
        scores = list(zip(prompts, self._score(prompts, [math.inf] * len(prompts)), strict=True))
        self.tried.update(len(prompt) for prompt, score in scores if score.loss < math.inf)
        for prompt, score in scores:
            self._topics.learn(space.frame.loose_text(prompt), math.exp(-score.loss / _NATS_A_GAIN))
            if not score.accepted:
                self._losses[prompt] = score.loss
            elif ledger.wants(prompt, rated[prompt], score.output):
                ledger.offer(prompt, score.output, fresh[prompt])
