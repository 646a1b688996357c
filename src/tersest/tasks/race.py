"""Racing: a prompt meets a few rows, and only the best quarter go on to three times as many."""

from collections.abc import Callable, Iterable

from tersest.tasks.standings import Entrant, Standings

_GROWTH = 3
_ONE_IN = 4
_HOPE = 2.0
"""Standard errors by which a prompt may trail the leader, and still go on."""
_DEAREST_STEP = 0.06
"""The share of the whole allowance that one promotion may take."""


class Race:
    def __init__(self, standings: Standings, first_rows: int) -> None:
        self.standings, self._task = standings, standings.task
        rows = len(self._task.searched)
        self.rungs = [min(first_rows, rows)]
        while self.rungs[-1] < rows:
            self.rungs.append(rows if 2 * _GROWTH * self.rungs[-1] > 1.5 * rows else _GROWTH * self.rungs[-1])
        self._reached = [0] * len(self.rungs)
        self.longest = self._task.space.max_length
        """A longer prompt may still be a parent, but goes no further."""
        self.tried = {standings.baseline.text}
        self.on_entry: Callable[[Entrant], None] = lambda entrant: None

    def restore(self, entrants: Iterable[Entrant]) -> None:
        """Take back those of an earlier sitting, whose grades the task has."""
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
            task.grade((e.text for e in entrants), [*task.must_pass[:rows], *task.searched[:rows]])
        finally:
            self.standings.refresh()

    def promote(self) -> None:
        """Send the best on, as far as each rung's quota allows."""
        standings = self.standings
        for rung, (rows, more) in enumerate(zip(self.rungs, self.rungs[1:], strict=False)):
            seats = (self._reached[rung] + _ONE_IN // 2) // _ONE_IN - self._reached[rung + 1]
            leaders = standings.best(1, self.contends)
            if seats < 1 or not leaders:
                continue
            waiting = [
                entrant
                for entrant in standings.entrants.values()
                if rows <= standings.depth(entrant) < more and self._deserves(entrant, more, leaders[0])
            ]
            waiting.sort(key=standings.merit, reverse=True)
            chosen = [entrant for entrant in waiting[:seats] if self.confirm(entrant)]
            self._reached[rung + 1] += len(chosen)
            self.run(chosen, more)

    def contends(self, entrant: Entrant) -> bool:
        return len(entrant.tokens) <= self.longest

    def confirm(self, entrant: Entrant) -> bool:
        """Whether the plain path finds it plausible too. If not, it is out."""
        space = self._task.space
        if space.rho == 1 or entrant is self.standings.baseline:
            return True
        entrant.rated = entrant.rated or self._task.space.rate_plainly(entrant.tokens)
        if not space.admits(entrant.rated.rho_needed):
            self.standings.entrants.pop(entrant.text, None)
        return entrant.text in self.standings.entrants

    def affordable(self, entrant: Entrant, rows: int, share: float = _DEAREST_STEP) -> bool:
        meter = self._task.meter
        cost = self._task.cost(entrant.text, rows - self.standings.depth(entrant))
        return cost < min(share * (meter.tokens + meter.outlook()), meter.outlook())

    def _deserves(self, entrant: Entrant, rows: int, leader: Entrant) -> bool:
        standings = self.standings
        return (
            self.contends(entrant)
            and standings.merit(entrant, _HOPE) >= standings.merit(leader)
            and self.affordable(entrant, rows)
        )
