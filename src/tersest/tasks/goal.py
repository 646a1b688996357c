"""A task as a problem for the sweep and the ledger: does a prompt clear a bar on all the searched rows?"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from tersest.models.base import Tokens
from tersest.search.ledger import Ledger
from tersest.search.loop import NEW_BEST, Loop, Strategy
from tersest.search.problem import Decision, Replayed
from tersest.search.strategies.base import Proposal
from tersest.search.sweep_accounts import OUTSIDE, SweepAccounts
from tersest.targets.base import Verdict
from tersest.targets.reader import Reading
from tersest.tasks.race import Racer
from tersest.tasks.standings import Entrant, Standings
from tersest.tasks.task import Task, tally

_PROMPTS_AT_ONCE = 16
_LONGEST_STAGE = 32
_ALWAYS_REPLAYED = 3000


@dataclass(frozen=True)
class Bar:
    """At least so many right rows, or at most this sum of losses."""

    correct: int = 0
    loss: float = math.inf

    @classmethod
    def of(cls, measure: str, level: float, rows: int) -> "Bar":
        return cls(loss=level * rows) if measure == "loss" else cls(correct=math.ceil(level * rows - 1e-9))


class GoalProblem:
    """Grades rows only until a prompt can no longer clear the bar. Losses are never negative."""

    def __init__(self, task: Task, bar: Bar) -> None:
        self.task, self.space, self.bar = task, task.space, bar
        self._rows = [*task.must_pass, *task.searched]
        spare = len(task.searched) - bar.correct if bar.correct else len(task.searched) / 2
        self.typical_cost = int(task.cost("", int(min(1.5 * spare + 1, len(task.searched)))))

    @property
    def repeatable(self) -> bool:
        return self.space.model.offers.repeatable and self.task.check_repeats

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        waiting = iter(prompts)
        live: dict[Tokens, str] = {}
        while True:
            # A prompt that the budget cuts short proves nothing, so few are begun towards the end.
            room = int(min(_PROMPTS_AT_ONCE, max(1, self.task.meter.outlook() / 4 / self.typical_cost)))
            fresh = islice(waiting, max(0, room - len(live)))
            live |= {prompt: self.space.frame.text(prompt) or "" for prompt in fresh}
            if not live:
                return
            self.task.grade_each((text, row) for text in live.values() for row in self._next_rows(text))
            for text in live.values():
                self._settle(text)
            verdicts = {prompt: self.verdict(text) for prompt, text in live.items()}
            live = {prompt: text for prompt, text in live.items() if verdicts[prompt] is None}
            yield [Decision(prompt, verdict) for prompt, verdict in verdicts.items() if verdict]

    def verdict(self, text: str) -> Verdict | None:
        """None while it takes more rows, or the plain path, to tell."""
        task, bar = self.task, self.bar
        pinned, grades = task.known(text, task.must_pass), task.known(text, task.searched)
        loss, slack = sum(grade.loss or 0 for grade in grades), sum(grade.slack for grade in grades)
        if any(grade.passed is False for grade in pinned) or self._spare(text) < 0 or loss - slack > bar.loss:
            return Verdict.REJECT
        if len(pinned) + len(grades) < len(self._rows) or loss + slack > bar.loss:
            return None
        unscored = math.isfinite(bar.loss) and any(grade.loss is None for grade in grades)
        cleared = sum(bool(grade.passed) for grade in grades) >= bar.correct and not unscored
        return Verdict.ACCEPT if cleared and task.passes_all_it_must(text) else Verdict.UNDECIDED

    def read(self, output: Tokens) -> Reading:
        return Reading(Verdict.ACCEPT, b"", stopped=True, capped=False)

    def replay_cost(self, text: str) -> int:
        return int(self.task.cost(text, len(self.task.originals(self._rows)), plainly=True))

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        """Every row, on the plain path. Undecided if the limits cannot pay for that."""
        prompt = self.space.frame.tokens(text)
        if prompt is None:
            return None
        rated = self.task.space.rate_plainly(prompt)
        # The ledger's overtime would let a long replay run far past a time limit.
        if self.replay_cost(text) > max(_ALWAYS_REPLAYED, self.task.meter.outlook()):
            return Replayed(prompt, rated, Reading(Verdict.UNDECIDED, b"", stopped=True, capped=False))
        if self.space.admits(rated.rho_needed):
            self.task.grade([text], self._rows, plainly=True)
        verdict = self.verdict(text) or Verdict.UNDECIDED
        return Replayed(prompt, rated, Reading(verdict, b"", stopped=True, capped=False))

    def _spare(self, text: str) -> int:
        """How many more rows it may fail."""
        failed = sum(grade.passed is False for grade in self.task.known(text, self.task.searched))
        return len(self.task.searched) - self.bar.correct - failed

    def _next_rows(self, text: str) -> list[int]:
        """As few as could refute it."""
        task, met = self.task, len(self.task.known(text, self._rows))
        if met < len(task.must_pass) or not self.bar.correct:
            count = met // 2 + 1
        else:
            count = max(self._spare(text) + 1, met // 8)
        return self._rows[met : met + min(count, _LONGEST_STAGE)] if self.verdict(text) is None else []

    def _settle(self, text: str) -> None:
        """A loss too near the bar is decided on the plain path."""
        if len(self.task.known(text, self._rows)) == len(self._rows) and self.verdict(text) is None:
            self.task.grade([text], self.task.searched, plainly=True)


class GoalSearch(Loop[list[Entrant]]):
    """The heuristics of a search for a goal: race, and put forward what seems to reach it."""

    def __init__(
        self, racer: Racer, strategies: Iterable[Strategy], problem: GoalProblem, ledger: Ledger
    ) -> None:
        super().__init__(problem.task.meter, strategies, self, racer.has_room)
        self._racer, self.problem, self.ledger = racer, problem, ledger
        self._put_forward: set[str] = set()

    def run(self, until: Callable[[], bool] = lambda: False) -> bool:
        self._aim_shorter()  # the sweep may have found a witness
        if not (going := super().run(until)):
            self._try_the_hopeful()  # even if no strategy ever had anything to propose
        return going

    def examine(self, proposal: Proposal, strategy: str) -> list[Entrant] | None:
        return self._racer.examine(proposal, strategy)

    def settle(self, tried: list[Entrant]) -> float:
        upper, gain = self.ledger.upper, self._racer.settle(tried)
        self._try_the_hopeful()
        return gain if self.ledger.upper == upper else NEW_BEST

    def finish(self) -> None:
        """Nothing is put off."""

    def _aim_shorter(self) -> None:
        self._racer.race.longest = min(self._racer.race.longest, self.ledger.goal)

    def _try_the_hopeful(self) -> None:
        standings = self._racer.standings
        while hopeful := list(filter(self._seems_to_reach, standings.entrants.values())):
            self._try(min(hopeful, key=lambda entrant: (len(entrant.tokens), -standings.merit(entrant))))
            self._aim_shorter()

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
        verdicts = [decision.verdict for step in self.problem.decide([entrant.tokens]) for decision in step]
        race.standings.refresh()
        if verdicts != [Verdict.ACCEPT] or not race.confirm(entrant):
            return
        if self.ledger.offer(entrant.tokens, (), entrant.strategy) is Verdict.UNDECIDED:
            race.longest = len(entrant.tokens) - 1  # too dear to replay, but still the one to beat


class BestByLength(SweepAccounts):
    """With no goal, the bar is the best prompt so far of each length, so ties go to the more plausible."""

    def __init__(self, standings: Standings) -> None:
        super().__init__(standings.task.space)
        self._standings, self._task = standings, standings.task
        self.problem = GoalProblem(self._task, Bar())
        self._champions: dict[int, Entrant] = {}
        self._displaced: list[Entrant] = []
        self._judged = -1

    def examine(self, prompt: Tokens, output: Tokens) -> str:
        task, text = self._task, self._space.frame.text(prompt) or ""
        # An earlier prompt of the same batch may have raised the bar.
        if self.problem.verdict(text) is None:
            task.grade([text], task.searched, plainly=True)
        verdict = self.problem.verdict(text) or Verdict.UNDECIDED
        if verdict is Verdict.ACCEPT:
            rated = task.space.rate_plainly(prompt)
            if not self._space.admits(rated.rho_needed):
                return OUTSIDE
            champion = self._standings.entrants.setdefault(text, Entrant(text, prompt, "sweep"))
            self._displaced += filter(None, [self._champions.get(len(prompt))])
            champion.rated, self._champions[len(prompt)] = rated, champion
            self._standings.refresh()
            counted = tally(task.known(text, task.searched))
            self.problem.bar = (
                Bar(loss=math.nextafter((counted.loss or 0) * counted.rows, -1))
                if self._standings.purpose.by_loss
                else Bar(correct=counted.correct + 1)
            )
        return verdict.value

    def _changed(self) -> None:
        length = len(self.levels) - 1
        if self.levels[length].swept and length > self._judged:
            self._judged = length
            self.problem.bar = Bar()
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
