"""Rounds that cut a working prompt down, and mend the short ones that nearly work."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.results.effort import Effort
from tersest.search.cues.drafts import PER_TOKEN, Draft, score
from tersest.search.cues.moves import Edit, Moves, applied
from tersest.search.ledger import Ledger
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.seeds import openings, outlines
from tersest.search.surrogate import Surrogate
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict

_ROUND = 6
_KEPT = 48
_PER_VISIT, _CROWDING = 0.12, 0.1
_PER_FAILURE = 0.12
"""A miss costs this much more after each failure to mend it, so that drafts without it get their turn."""
_SURE = 0.7
_SLACK = 0.2
"""How much worse than its rival a draft may be, and still be scored to the end."""
_MEMORY, _LEAST_RETURN = 0.9, 2e-4
_REPLAYS_APART = 15
"""Between two replays, the search spends at least so many times what one costs."""
_EMPTY_ROUNDS_TO_STALL = 30
_REPEATS = ("\n{}\n", "Text: {}\nText:", "\n\n{}\n\n", '"{}\n"')


class CueSearch:
    def __init__(
        self, problem: TargetProblem, ledger: Ledger, seed: int, starts: Sequence[str], earlier: Effort
    ) -> None:
        """`starts` are texts that the output may follow, such as its true context."""
        self._problem, self._ledger, self._space = problem, ledger, problem.space
        self._meter, self._random = (
            problem.space.model.meter,
            np.random.default_rng([seed, 2, earlier.sittings]),
        )
        self._moves = Moves(Lexicon(self._space, [*problem.examples, *starts], self._random, "ranking"))
        room = self._space.model.info.context - len(self._space.frame.context((0,)))
        self._room = min(self._space.max_length, room + 1 - max(map(len, problem.spellings)))
        self._surrogate = Surrogate(self._space.vocabulary.pieces)
        self._seeds = self._seeded(starts, earlier.cue_leaders)
        self._tried: set[Tokens] = set()
        self._weights: defaultdict[int, float] = defaultdict(float)
        self._visits_by_length: Counter[int] = Counter()
        self._drafts: list[Draft] = []
        self._unreplayed: list[Draft] = []
        """Those that seem to work, each shorter than the last."""
        names = ["cut", "restore", "quote", *["swap"] * self._space.model.has_gradients]
        self._returns = {name: np.array([0.5, 200.0]) for name in names}
        """Of each move: the merit that it has gained lately, and the positions that it has spent."""
        self._replayed_at, self._empty_rounds = -math.inf, 0
        self.spent = self.idle = 0

    @property
    def goal(self) -> int:
        """The greatest length at which a cue would be news."""
        return min(self._room, self._ledger.goal, *(len(draft.prompt) - 1 for draft in self._unreplayed[-1:]))

    def leaders(self) -> list[Tokens]:
        """The prompts for a resumed run to start from."""
        best = sorted(self._drafts, key=lambda draft: draft.merit)[:_ROUND]
        return [draft.prompt for draft in [*self._unreplayed[-1:], *best]]

    def closest(self, text: str, where: Callable[[Tokens], bool] = lambda prompt: True) -> Tokens | None:
        prompts = (draft.prompt for draft in sorted(self._drafts, key=lambda draft: draft.loss))
        return next(filter(where, prompts), None)

    def run(self, until: Callable[[], bool]) -> bool:
        while self.step():
            if until():
                return True
        return False

    def step(self) -> bool:
        """One round. False once there is nothing new to try."""
        meter, started, goal = self._meter, self._meter.tokens, self.goal
        try:
            meter.charge(0)
            if seeds := next(self._seeds, None):
                drafts = self._fresh([Draft(prompt, "seeds", self._weights) for prompt in seeds], spare=1)
                # However long it is, a seed is followed for as long as it works.
                self._examine(drafts, max(self._bar(), PER_TOKEN * len(seeds[0])) + 1.5)
            else:
                self._edit()
        except Exhausted:
            self.finish()
            raise
        self._empty_rounds = 0 if meter.tokens > started else self._empty_rounds + 1
        self.spent += max(1, meter.tokens - started)
        self.idle = 0 if self.goal < goal else self.idle + meter.tokens - started
        going = self._empty_rounds < _EMPTY_ROUNDS_TO_STALL and self.goal > 0
        if not going or meter.tokens - self._replayed_at > _REPLAYS_APART * self._problem.replay_cost:
            self.finish()
        return going

    def finish(self) -> None:
        """Offer the ledger the shortest draft that seems to work, or if that fails the next."""
        with suppress(Exhausted):
            while self._unreplayed:
                draft, self._replayed_at = self._unreplayed.pop(), self._meter.tokens
                if self._ledger.offer(draft.prompt, draft.wanted, "cues") is Verdict.ACCEPT:
                    self._unreplayed.clear()
                else:
                    draft.margins[int(np.argmin(draft.margins))] = 0.0

    def _seeded(self, starts: Sequence[str], leaders: list[Tokens]) -> Iterator[list[Tokens]]:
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
            losses = {repeats[d.prompt]: d.loss for d in self._drafts if d.prompt in repeats}
            forms = sorted(forms, key=lambda form: losses.get(form, math.inf))[:2]

    def _bar(self) -> float:
        goal = self.goal
        return min((self._promise(d) for d in self._drafts if 0 < len(d.prompt) <= goal), default=math.inf)

    def _promise(self, draft: Draft) -> float:
        """A length that has had many visits gives way to others."""
        crowding = _CROWDING * math.log1p(self._visits_by_length[len(draft.prompt)])
        return draft.merit + _PER_VISIT * draft.visits + crowding

    def _parent(self) -> Draft | None:
        goal = self.goal
        parents = [d for d in self._drafts if d.prompt and len(d.prompt) <= goal + (not d.misses)]
        if not (parent := min(parents, key=self._promise, default=None)):
            return None
        # Short drafts that nearly work may never be mended, so one that works is cut whatever they promise.
        sure = next((d for d in reversed(parents) if len(d.prompt) > goal), parent)
        parent = sure if self._random.random() < _SURE / (1 + sure.visits / 2) else parent
        parent.visits += 1
        self._visits_by_length[len(parent.prompt)] += 1
        return parent

    def _move(self, parent: Draft) -> str:
        """Drawn by what each has been gaining for its cost."""
        rates = {name: gain / cost + _LEAST_RETURN for name, (gain, cost) in self._returns.items()}
        if not parent.misses:
            rates |= {"cut": 6 * rates["cut"], "restore": 0, "quote": 0}
        rates["restore"] *= bool(self._moves.working)
        return str(self._random.choice(list(rates), p=np.array(list(rates.values())) / sum(rates.values())))

    def _edit(self) -> None:
        """Score a few edits of one draft, and then all those that helped at once."""
        if not (parent := self._parent()):
            return
        move, room, started = self._move(parent), self.goal - len(parent.prompt), self._meter.tokens
        edits = {
            parent.child(applied(parent.prompt, group), move, group[0].focus): group
            for group in getattr(self._moves, move)(parent, room)
        }
        drafts = self._fresh(list(edits))
        guesses = dict(zip(drafts, self._surrogate.guess([draft.prompt for draft in drafts]), strict=True))
        drafts.sort(key=lambda draft: guesses[draft] + PER_TOKEN * len(draft.prompt))
        bar = max(self._bar(), parent.merit) + _SLACK
        self._examine(drafts := drafts[:_ROUND], bar)
        better = sorted(
            (d for d in drafts if d.whole and d.merit < parent.merit), key=lambda draft: draft.merit
        )
        together: list[Edit] = []
        for draft in better:
            if all(a.end < b.start or b.end < a.start for a in edits[draft] for b in together):
                together += edits[draft]
        if combined := self._fresh([parent.child(applied(parent.prompt, together), move)] if better else []):
            self._examine(combined, better[0].merit)
        gain = max((parent.merit - draft.merit for draft in [*better, *combined] if draft.whole), default=0)
        for place in parent.misses[:1]:
            self._weights[place] += _PER_FAILURE * all(place in draft.misses for draft in better)
        self._returns[move] = _MEMORY * self._returns[move] + (max(0, gain), self._meter.tokens - started)

    def _fresh(self, drafts: list[Draft], spare: int = 0) -> list[Draft]:
        """Each read back from its text, so that what is scored can be pasted."""
        frame, goal = self._space.frame, min(self._room, self.goal + spare)
        fresh: dict[Tokens, Draft] = {}
        pasted = frame.tokens_of_each([frame.loose_text(draft.prompt) for draft in drafts])
        for draft, prompt in zip(drafts, pasted, strict=True):
            if prompt is not None and len(prompt) <= goal and prompt not in self._tried:
                draft.prompt = prompt
                fresh.setdefault(prompt, draft)
        return list(fresh.values())

    def _examine(self, drafts: list[Draft], bar: float) -> None:
        self._tried.update(draft.prompt for draft in drafts)
        try:
            score(self._space, self._problem.spellings, drafts, bar)
        finally:
            for draft in sorted(drafts, key=lambda draft: -len(draft.prompt)):
                self._ledger.tried[len(draft.prompt)] += bool(draft.misses)
                if draft.margins:
                    self._surrogate.learn(draft.prompt, draft.expected_loss)
                if draft.whole:
                    self._drafts.append(draft)
                    if not draft.misses and len(draft.prompt) <= self.goal:
                        self._unreplayed.append(draft)
                    self._moves.working += [draft.prompt] * (not draft.misses)
        if len(self._drafts) > 2 * _KEPT:
            goal = self.goal
            self._drafts.sort(key=lambda draft: (len(draft.prompt) > goal + 1, self._promise(draft)))
            del self._drafts[_KEPT:]
