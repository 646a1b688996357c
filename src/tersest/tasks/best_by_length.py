"""The exhaustive search with no goal: at each length, the bar is the best prompt so far."""

import math

from tersest.models.base import Tokens
from tersest.search.sweep_accounts import OUTSIDE, SweepAccounts
from tersest.targets.base import Verdict
from tersest.tasks.goal import Bar, GoalProblem
from tersest.tasks.standings import Entrant, Standings
from tersest.tasks.task import tally


class BestByLength(SweepAccounts):
    """A prompt is refuted once it cannot beat the best of its length, so ties go to the more plausible."""

    def __init__(self, standings: Standings) -> None:
        super().__init__(standings.task.space)
        self._standings, self._task = standings, standings.task
        self.trial = GoalProblem(self._task, Bar())
        self._champions: dict[int, Entrant] = {}
        self._displaced: list[Entrant] = []
        self._judged = -1

    def examine(self, prompt: Tokens, output: Tokens) -> str:
        task, text = self._task, self._space.frame.text(prompt) or ""
        # An earlier prompt of the same batch may have raised the bar.
        if self.trial.verdict(text) is None:
            task.grade([text], task.searched, plainly=True)
        verdict = self.trial.verdict(text) or Verdict.UNDECIDED
        if verdict is Verdict.ACCEPT:
            rated = task.space.rate_plainly(prompt)
            if not self._space.admits(rated.rho_needed):
                return OUTSIDE
            champion = self._standings.entrants.setdefault(text, Entrant(text, prompt, "sweep"))
            self._displaced += filter(None, [self._champions.get(len(prompt))])
            champion.rated, self._champions[len(prompt)] = rated, champion
            self._standings.refresh()
            counted = tally(task.known(text, task.searched))
            self.trial.bar = (
                Bar(loss=math.nextafter((counted.loss or 0) * counted.rows, -1))
                if self._standings.purpose.by_loss
                else Bar(correct=counted.correct + 1)
            )
        return verdict.value

    def _changed(self) -> None:
        length = len(self.levels) - 1
        if self.levels[length].swept and length > self._judged:
            self._judged = length
            self.trial.bar = Bar()
            if champion := self._champions.get(length):
                # A prompt that it displaced might have done better, had all its rows been decided.
                won, *others = (
                    tally(self._task.known(e.text, self._task.searched)) for e in (champion, *self._displaced)
                )
                doubted = any(
                    other.undecided and other.correct + other.undecided > won.correct for other in others
                )
                champion.exhaustive = not (self.levels[length].undecided or doubted)
            self._displaced = []
