"""The evaluator for a data set: prompts race along its rows, and the slow are left behind."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from tersest.models import scheduler
from tersest.models.base import Tokens
from tersest.search.strategies.base import Proposal
from tersest.search.strategies.lexicon import Lexicon
from tersest.tasks.drafting import Propose
from tersest.tasks.placement import INSTRUCTING
from tersest.tasks.prompt_file import parse
from tersest.tasks.standings import Entrant, Standings

_GROWTH = 3
_ONE_IN = 4
_HOPE = 2.0
"""Standard errors by which a prompt may trail the leader, and still go on."""
_DEAREST_STEP = 0.06
"""The share of the whole allowance that one promotion may take."""
MENDABLE_FLAWS = 2
_TURNS_AT_ONCE = 4
_FEWEST_BATCHES = 25
"""A limit is spread over at least so many, so that later proposals can learn from earlier ones."""
_PER_VISIT = 0.004
_BASELINE_SHARE = 0.04
_LEADERS = 3
_OUTSIDE = 0.04
"""How much better a parent must be if it fails the nucleus test, as many of its children will."""


class Race:
    """A prompt meets a few rows, and only the best quarter go on to three times as many."""

    def __init__(self, standings: Standings, first_rows: int) -> None:
        self.standings, self._task = standings, standings.task
        rows = len(self._task.searched)
        self.rungs = [self._task.reach(first_rows)]
        while self.rungs[-1] < rows:
            self.rungs.append(rows if 2 * _GROWTH * self.rungs[-1] > 1.5 * rows else _GROWTH * self.rungs[-1])
        self._reached = [0] * len(self.rungs)
        self.longest = self._task.space.max_length
        """A longer prompt may still be a parent, but goes no further."""
        self.keeps_outsiders = False
        """Whether prose that fails the nucleus test races all the same."""
        self.tried = {entrant.text for entrant in standings.rivals}
        self.on_entry: Callable[[Entrant], None] = lambda entrant: None
        self.best_of: Callable[[Propose], Sequence[Tokens | str]] = lambda propose: propose()
        """With a draft model, the best of what several calls propose."""

    def restore(self, entrants: Iterable[Entrant]) -> None:
        """Take back those of a resumed run, whose grades the task has."""
        for entrant in entrants:
            self.tried.add(entrant.text)
            self.standings.entrants.setdefault(entrant.text, entrant)
            for rung, rows in enumerate(self.rungs):
                self._reached[rung] += self.standings.depth(entrant) >= rows
        self.standings.refresh()

    def enter(self, entrants: list[Entrant]) -> None:
        for entrant in entrants:
            self.tried.add(entrant.text)
            self.standings.entrants[entrant.text] = entrant
            self.on_entry(entrant)
        self._reached[0] += len(entrants)
        self.run(entrants, self.rungs[0])

    def run(self, entrants: list[Entrant], rows: int) -> None:
        """Bring them up to `rows` searched rows, and as many of the must-pass ones."""
        task = self._task
        try:
            self.grade([e.text for e in entrants], [*task.must_pass[:rows], *task.searched[:rows]])
        finally:
            self.standings.refresh()

    def grade(self, texts: Sequence[str], rows: Sequence[int]) -> None:
        """In one batch with the grades that other turns of the search are waiting for."""
        task = self._task
        cost = sum(task.cost(text, unmet) for text in texts if (unmet := task.ungraded(text, rows)))
        scheduler.ask(self, [(text, row) for text in texts for row in rows], cost)

    def serve(self, requests: Sequence[list[tuple[str, int]]]) -> Sequence[None]:
        self._task.grade_each(chain.from_iterable(requests))
        return [None] * len(requests)

    def promote(self) -> None:
        """Send the best on, as far as each rung's quota allows."""
        standings = self.standings
        for rung, (rows, more) in enumerate(zip(self.rungs, self.rungs[1:], strict=False)):
            quota = (self._reached[rung] + _ONE_IN // 2) // _ONE_IN - self._reached[rung + 1]
            leaders = standings.best(1, self.contends)
            if quota < 1 or not leaders:
                continue
            waiting = [
                entrant
                for entrant in standings.entrants.values()
                if rows <= standings.depth(entrant) < more and self._deserves(entrant, more, leaders[0])
            ]
            waiting.sort(key=standings.merit, reverse=True)
            chosen = [e for e in [e for e in waiting if not e.outside][:quota] if self.confirm(e)]
            chosen += [entrant for entrant in waiting[:1] if entrant.outside]
            self._reached[rung + 1] += len(chosen)
            self.run(chosen, more)

    def contends(self, entrant: Entrant) -> bool:
        return len(entrant.tokens) <= self.longest and not entrant.outside

    def tested(self, entrant: Entrant) -> Tokens:
        """The tokens that must be plausible. A conversation's other turns are the user's own rows."""
        file, space = parse(entrant.text), self._task.space
        if not file.is_conversation:
            return entrant.tokens
        instruction = next((turn.content for turn in file.turns if turn.role in INSTRUCTING), "")
        return space.frame.tokens(instruction) or space.vocabulary.spell(instruction)

    def confirm(self, entrant: Entrant) -> bool:
        """Whether the plain path finds it plausible too. If not, it is out."""
        space = self._task.space
        if space.rho == 1 or entrant in self.standings.rivals:
            return True
        entrant.rated = entrant.rated or space.rate_plainly(self.tested(entrant))
        entrant.outside = not space.admits(entrant.rated.rho_needed)
        if entrant.outside and not self.keeps_outsiders:
            self.standings.entrants.pop(entrant.text, None)
        return not entrant.outside

    def affordable(self, entrant: Entrant, rows: int, share: float = _DEAREST_STEP) -> bool:
        meter = self._task.meter
        cost = self._task.cost_to_reach(entrant.text, rows, self.standings.depth(entrant))
        return cost < min(share * (meter.tokens + meter.outlook()), meter.outlook())

    def may_catch_up(self, entrant: Entrant, leader: Entrant) -> bool:
        return self.standings.merit(entrant, 0 if entrant.outside else _HOPE) >= self.standings.merit(leader)

    def _deserves(self, entrant: Entrant, rows: int, leader: Entrant) -> bool:
        fits = len(entrant.tokens) <= self.longest
        return fits and self.may_catch_up(entrant, leader) and self.affordable(entrant, rows)


class Racer:
    """Enters the proposed prompts in the race, and tells strategies which are worth varying."""

    def __init__(self, race: Race, lexicon: Lexicon) -> None:
        self.race, self.standings, self.lexicon = race, race.standings, lexicon
        self.task, self.space, self.random = self.standings.task, self.standings.task.space, lexicon.random
        self._turn_cost = 0.0

    def warm_up(self) -> None:
        """The rivals go first, and far enough to serve the forecasts."""
        race = self.race
        for rival in self.standings.rivals:
            for rows in race.rungs:
                if rows == race.rungs[0] or race.affordable(rival, rows, _BASELINE_SHARE):
                    race.run([rival], rows)
            self.task.grade([rival.text], self.task.must_pass)

    def has_room(self, turns: int, positions: int) -> bool:
        meter = self.task.meter
        allowance = min(meter.outlook(), (meter.tokens + meter.outlook()) / _FEWEST_BATCHES)
        return turns < _TURNS_AT_ONCE and (turns + 1) * self._turn_cost <= allowance

    def examine(self, proposal: Proposal, strategy: str) -> list[Entrant] | None:
        """Grade the new prompts on the first rows."""
        race, frame = self.race, self.space.frame
        texts = [each if isinstance(each, str) else frame.loose_text(each) for each in proposal.prompts]
        mended = [self._mended(text, strategy, proposal.flaws_allowed) for text in texts]
        entrants = list({e.text: e for e in mended if e and e.text not in race.tried}.values())
        if not entrants:
            return None
        self._turn_cost = sum(self.task.cost_to_reach(e.text, race.rungs[0]) for e in entrants)
        race.enter(entrants)
        return entrants

    def settle(self, tried: list[Entrant]) -> float:
        """A strategy gains for as long as its prompts are among the leaders."""
        self.race.promote()
        leading = sum(entrant.strategy == tried[0].strategy for entrant in self.standings.best(_LEADERS))
        return min(leading, _LEADERS - 1) / _LEADERS

    def finish(self) -> None:
        """Nothing is put off."""

    def parent(self, where: Callable[[Entrant], bool] = lambda _: True) -> Entrant:
        """A promising prompt to vary. Each visit counts against it, so that others get their turn."""
        standings = self.standings
        parent = max(
            filter(where, standings.entrants.values()),
            key=lambda e: (
                standings.merit(e, unbiased=True) - _PER_VISIT * e.visits - (_OUTSIDE if e.outside else 0)
            ),
        )
        parent.visits += 1
        return parent

    def tokens(self, text: str) -> Tokens | None:
        """None if `text` is no prompt of this search."""
        tokens = self.space.frame.tokens(text)
        return tokens if tokens is not None and self.space.frame.text(tokens) == text else None

    def _entrant(self, text: str, strategy: str) -> Entrant | None:
        tokens = None if text in self.race.tried else self.tokens(text)
        return (
            None if tokens is None or len(tokens) > self.space.max_length else Entrant(text, tokens, strategy)
        )

    def _mended(self, text: str, strategy: str, most_flaws: int) -> Entrant | None:
        """With like tokens in place of any outside the nucleus. None if it is old or out of bounds."""
        space = self.space
        for _ in range(most_flaws + 1):
            if (entrant := self._entrant(text, strategy)) is None:
                return None
            tokens = entrant.tokens
            ratings = () if space.rho == 1 else space.rate([self.race.tested(entrant)])[0].ratings
            flaws = [place for place, rating in enumerate(ratings) if not space.admits(rating.need)]
            if not flaws or (self.race.keeps_outsiders and not most_flaws):
                entrant.outside = bool(flaws)
                return entrant
            if len(flaws) > most_flaws:
                return None
            before, token, after = tokens[: flaws[0]], tokens[flaws[0]], tokens[flaws[0] + 1 :]
            text = space.frame.loose_text((*before, *self.lexicon.alike(before, (token,), 1), *after))
        return None
