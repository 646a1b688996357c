"""Strategies that cut a working prompt down or mend a short one that nearly works, and their evaluator."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.results.effort import Effort
from tersest.search.cues.attempts import PER_TOKEN, Attempt, Edit, score
from tersest.search.cues.moves import Moves
from tersest.search.forecast import Forecast
from tersest.search.ledger import Ledger
from tersest.search.loop import FIRST, NEW_BEST, Loop, Strategy
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.seeds import openings, outlines
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict

_IN_A_TURN = 6
_KEPT = 48
_PER_VISIT, _CROWDING = 0.12, 0.1
_PER_FAILURE = 0.12
"""A miss costs this much more after each failure to mend it, so that attempts without it get their turn."""
_SHARES = {"cut": 1.0, "restore": 1.3, "quote": 0.7, "swap": 1.0}
_ON_WHAT_WORKS = {"cut": 2.0, "swap": 0.7}
"""How readily a move turns to the prompt that works. The others need a miss to mend."""
_SLACK = 0.2
"""How much worse than its rival an attempt may be, and still be scored to the end."""
_REPLAYS_APART = 15
"""Between two replays, the search spends at least so many times what one costs."""
_REPEATS = ("\n{}\n", "Text: {}\nText:", "\n\n{}\n\n", '"{}\n"')


class CueSearch(Loop[float]):
    def __init__(
        self, problem: TargetProblem, ledger: Ledger, seed: int, starts: Sequence[str], earlier: Effort
    ) -> None:
        """`starts` are texts that the output may follow, such as its true context."""
        self._problem, self._ledger, self._space = problem, ledger, problem.space
        self._random = np.random.default_rng([seed, 2, earlier.sittings])
        self._moves = Moves(Lexicon(self._space, [*problem.examples, *starts], self._random, "ranking"))
        room = self._space.model.info.context - len(self._space.frame.context((0,)))
        self._room = min(self._space.max_length, room + 1 - max(map(len, problem.spellings)))
        self._forecast = Forecast(self._space.vocabulary.pieces)
        self._tried: set[Tokens] = set()
        self._proposed: dict[Tokens | str, Attempt] = {}
        self._weights: defaultdict[int, float] = defaultdict(float)
        self._visits_by_length: Counter[int] = Counter()
        self._attempts: list[Attempt] = []
        self._unreplayed: list[Attempt] = []
        """Those that seem to work, each shorter than the last."""
        self._next_replay = 0
        names = [name for name in _SHARES if name != "swap" or self._space.model.has_gradients]
        strategies = [Strategy(name, self._edited(name), _SHARES[name]) for name in names]
        seeds = (
            self._fresh([Attempt(p, self._weights) for p in prompts], spare=1)
            for prompts in self._seeds(starts, earlier.cue_leaders)
        )
        strategies.append(Strategy("seeds", map(self._proposal, filter(None, seeds)), FIRST))
        super().__init__(self._space.model.meter, strategies, self)

    @property
    def goal(self) -> int:
        """The greatest length at which a cue would be news."""
        return min(
            self._room, self._ledger.goal, *(len(attempt.prompt) - 1 for attempt in self._unreplayed[-1:])
        )

    def leaders(self) -> list[Tokens]:
        """The prompts for a resumed run to start from."""
        best = sorted(self._attempts, key=lambda attempt: attempt.merit)[:_IN_A_TURN]
        return [attempt.prompt for attempt in [*self._unreplayed[-1:], *best]]

    def closest(self, where: Callable[[Tokens], bool] = lambda prompt: True) -> Tokens | None:
        prompts = (attempt.prompt for attempt in sorted(self._attempts, key=lambda attempt: attempt.loss))
        return next(filter(where, prompts), None)

    def examine(self, proposal: Proposal, strategy: str) -> float | None:
        """Score the attempts, and say what they gained."""
        if not (attempts := [self._proposed.pop(prompt) for prompt in proposal.prompts]):
            return None
        goal, gain = self.goal, 0.0
        if parent := attempts[0].parent:
            gain = self._score_edits(parent, attempts)
        else:  # however long it is, a seed is followed for as long as it works
            self._score(attempts, max(self._bar(), PER_TOKEN * len(attempts[0].prompt)) + 1.5)
        return 2 * NEW_BEST if self.goal < goal else min(gain, 0.9 * NEW_BEST)

    def settle(self, tried: float) -> float:
        if self._meter.tokens > self._next_replay:
            self.finish()
        return tried

    def finish(self) -> None:
        """Offer the ledger the shortest attempt that seems to work, or if that fails the next."""
        with suppress(Exhausted):
            while self._unreplayed:
                attempt = self._unreplayed.pop()
                self._next_replay = self._meter.tokens + _REPLAYS_APART * self._problem.replay_cost
                if self._ledger.offer(attempt.prompt, attempt.wanted, "cues") is Verdict.ACCEPT:
                    self._unreplayed.clear()
                else:
                    attempt.margins[int(np.argmin(attempt.margins))] = 0.0

    def _seeds(self, starts: Sequence[str], leaders: list[Tokens]) -> Iterator[list[Tokens]]:
        spell, text = self._space.vocabulary.spell, self._problem.spellings[0]
        # Scoring follows the text's usual tokens, so it would miss a hint that gets it in other ones.
        for hint in () if self._ledger.witness else self._problem.requests:
            if prompt := self._space.frame.tokens(hint):
                self._ledger.offer(prompt, (), "cues")
        if known := self._ledger.witness:
            yield [tuple(known.token_ids)]
        yield leaders or [()]
        for tokens in map(spell, starts):
            for size in (n for n in (8, 16, 32, 64, 128, 256, 512) if n < 2 * len(tokens)):
                yield [tokens[-min(size, self.goal) :]]
            yield [tokens[-size:] for size in (2, 4, 6, 12)]
        if leaders or self._ledger.witness or self._unreplayed:
            return
        sketches = (
            spell(sketch) for hint in self._problem.examples for sketch in (*openings(hint), *outlines(hint))
        )
        yield [text[:1], text[-1:], spell("\n")]
        yield sorted(set(sketches), key=lambda prompt: (len(prompt), prompt))
        # With nothing known before the text, a mark that its opening once followed may bring it back.
        forms = list(_REPEATS)
        for size in sorted({min(n, len(text)) for n in (6, 14, 24, len(text) - 4) if n > 0}):
            opening = self._space.frame.loose_text(text[:size]).strip()
            repeats = {spell(form.format(opening)): form for form in forms}
            yield list(repeats)
            losses = {repeats[each.prompt]: each.loss for each in self._attempts if each.prompt in repeats}
            forms = sorted(forms, key=lambda form: losses.get(form, math.inf))[:2]

    def _bar(self) -> float:
        goal = self.goal
        return min(
            (self._promise(each) for each in self._attempts if 0 < len(each.prompt) <= goal), default=math.inf
        )

    def _promise(self, attempt: Attempt) -> float:
        """A length that has had many visits gives way to others."""
        crowding = _CROWDING * math.log1p(self._visits_by_length[len(attempt.prompt)])
        return attempt.merit + _PER_VISIT * attempt.visits + crowding

    def _parent(self, move: str) -> Attempt | None:
        goal = self.goal
        missing = (each for each in self._attempts if each.misses and 0 < len(each.prompt) <= goal)
        working = [each for each in self._attempts if not each.misses and len(each.prompt) == goal + 1]
        parent = min(missing, key=self._promise, default=None)
        # Short attempts that nearly work may never be mended, so one that works is cut whatever they promise.
        if working and (readiness := _ON_WHAT_WORKS.get(move)):
            sure = min(working, key=self._promise)
            parent = (
                sure if not parent or self._random.random() < readiness / (1 + sure.visits / 2) else parent
            )
        if parent is None:
            return None
        parent.visits += 1
        self._visits_by_length[len(parent.prompt)] += 1
        return parent

    def _edited(self, move: str) -> Proposals:
        """The few edits of one attempt that the regression expects most of."""
        while self.goal > 0:
            if (parent := self._parent(move)) is None:
                yield Proposal()
                continue
            edits = getattr(self._moves, move)(parent, self.goal - len(parent.prompt))
            attempts = self._fresh(list(map(parent.child, edits)))
            guesses = dict(
                zip(attempts, self._forecast.losses([each.prompt for each in attempts]), strict=True)
            )
            attempts.sort(key=lambda attempt: guesses[attempt] + PER_TOKEN * len(attempt.prompt))
            yield self._proposal(attempts[:_IN_A_TURN])

    def _proposal(self, attempts: list[Attempt]) -> Proposal:
        self._proposed |= {attempt.prompt: attempt for attempt in attempts}
        return Proposal([attempt.prompt for attempt in attempts])

    def _score_edits(self, parent: Attempt, attempts: list[Attempt]) -> float:
        """Each by itself, and then all those that helped at once. Gives the merit that the best gained."""
        self._score(attempts, max(self._bar(), parent.merit) + _SLACK)
        better = sorted(
            (each for each in attempts if each.whole and each.merit < parent.merit),
            key=lambda each: each.merit,
        )
        together: list[Edit] = []
        for attempt in better:
            if all(a.end < b.start or b.end < a.start for a in attempt.edits for b in together):
                together += attempt.edits
        if combined := self._fresh([parent.child(together)] if len(better) > 1 else []):
            self._score(combined, better[0].merit)
        gain = max(
            (parent.merit - attempt.merit for attempt in [*better, *combined] if attempt.whole), default=0
        )
        for place in parent.misses[:1]:
            if all(place in attempt.misses for attempt in better):
                self._weights[place] += _PER_FAILURE
        return gain

    def _fresh(self, attempts: list[Attempt], spare: int = 0) -> list[Attempt]:
        """Each read back from its text, so that what is scored can be pasted."""
        frame, goal = self._space.frame, min(self._room, self.goal + spare)
        fresh: dict[Tokens, Attempt] = {}
        pasted = frame.tokens_of_each([frame.loose_text(attempt.prompt) for attempt in attempts])
        for attempt, prompt in zip(attempts, pasted, strict=True):
            if prompt is not None and len(prompt) <= goal and prompt not in self._tried:
                attempt.prompt = prompt
                fresh.setdefault(prompt, attempt)
        return list(fresh.values())

    def _score(self, attempts: list[Attempt], bar: float) -> None:
        self._tried.update(attempt.prompt for attempt in attempts)
        try:
            score(self._space, self._problem.spellings, attempts, bar)
        finally:
            for attempt in sorted(attempts, key=lambda attempt: -len(attempt.prompt)):
                attempt.parent = None  # or every ancestor would stay in memory
                if attempt.misses:
                    self._ledger.tried[len(attempt.prompt)] += 1
                if attempt.margins:
                    self._forecast.learn_loss(attempt.prompt, attempt.expected_loss)
                if attempt.whole:
                    self._attempts.append(attempt)
                if attempt.whole and not attempt.misses:
                    self._moves.working.append(attempt.prompt)
                    if len(attempt.prompt) <= self.goal:
                        self._unreplayed.append(attempt)
        if len(self._attempts) > 2 * _KEPT:
            goal = self.goal
            self._attempts.sort(key=lambda attempt: (len(attempt.prompt) > goal + 1, self._promise(attempt)))
            del self._attempts[_KEPT:]
