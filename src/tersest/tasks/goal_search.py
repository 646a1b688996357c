"""The heuristics of a search for a goal: race, and put forward what seems to reach it."""

from tersest.search.ledger import Ledger
from tersest.targets.base import Verdict
from tersest.tasks.goal import GoalProblem
from tersest.tasks.racer import Racer
from tersest.tasks.standings import Entrant


class GoalSearch:
    def __init__(self, racer: Racer, trial: GoalProblem, ledger: Ledger) -> None:
        self._racer, self.trial, self.ledger = racer, trial, ledger
        self._put_forward: set[str] = set()
        self.spent = self.idle = 0

    def step(self) -> bool:
        race, meter, upper = self._racer.race, self.trial.task.meter, self.ledger.upper
        started, race.longest = meter.tokens, min(race.longest, self.ledger.goal)
        going = self._racer.step()
        hopeful = filter(self._seems_to_reach, race.standings.entrants.values())
        entrant = min(hopeful, key=lambda e: (len(e.tokens), -race.standings.merit(e)), default=None)
        if entrant:
            self._try(entrant)
        self.spent += max(1, meter.tokens - started)
        self.idle = 0 if self.ledger.upper != upper else self.idle + meter.tokens - started
        return going or entrant is not None

    def _seems_to_reach(self, entrant: Entrant) -> bool:
        race, standings = self._racer.race, self._racer.standings
        depth = standings.depth(entrant)
        return (
            entrant.text not in self._put_forward
            and race.contends(entrant)
            and depth >= race.rungs[:2][-1]
            and not standings.failed_what_it_must(entrant)
            and standings.measured(entrant, depth) >= (standings.goal or 0) - 1e-9
        )

    def _try(self, entrant: Entrant) -> None:
        """A rung at a time, so that a lucky start does not cost a whole replay."""
        race = self._racer.race
        for rows in race.rungs[:-1]:
            race.run([entrant], rows)
            if not self._seems_to_reach(entrant):
                return
        self._put_forward.add(entrant.text)
        verdicts = [decision.verdict for step in self.trial.decide([entrant.tokens]) for decision in step]
        race.standings.refresh()
        if verdicts != [Verdict.ACCEPT] or not race.confirm(entrant):
            return
        if self.ledger.offer(entrant.tokens, (), entrant.strategy) is Verdict.UNDECIDED:
            race.longest = len(entrant.tokens) - 1  # too dear to replay, but still the one to beat
