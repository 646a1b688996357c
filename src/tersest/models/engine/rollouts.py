"""Greedy rollouts in a batch that is refilled as rows finish."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from rapidfuzz.distance import Prefix

from tersest.models.base import Ids, Rollout, Shortcut, Tokens, Watcher
from tersest.models.engine.head import REACH_OF_CONTENDERS, SLIGHT_COST, Screened
from tersest.models.engine.lookahead import Lookahead, Row
from tersest.models.engine.runners import PaddedRunner, TreeRunner
from tersest.models.engine.state_runner import StateRunner
from tersest.models.meter import Exhausted
from tersest.models.reductions import Choice, Watched, winners_watching
from tersest.models.sizes import FULLEST

# With no cache every step pays for the whole sequence again, so survivors soon move to the plain path.
_UNCACHED_STEPS = 2
_REDONE_AT_ONCE = 32
_LONGEST_WAIT = 16
"""Batches for which a near case may wait for others. It may be a witness."""

_Step = Choice | Screened | Watched


@dataclass
class Rollouts:
    runner: PaddedRunner | StateRunner | TreeRunner
    watcher: Watcher
    tolerance: float
    finish_plainly: Callable[[Tokens], list[int]]
    screen: bool = False
    lookahead: Lookahead | None = None

    def screened(self, jobs: Iterable[Rollout], coarse: TreeRunner, bound: float) -> Iterator[list[Rollout]]:
        """Refute in 16 bits what loses by more than `bound`, and redo the rest in batches.

        A survivor that comes within the bound is followed as if it had won. If it did not win, the output
        failed there, and so either way a clear failure further on refutes the prompt.
        """
        near: list[Rollout] = []
        waited = 0
        for finished in replace(self, runner=coarse, tolerance=bound, screen=True).run(jobs):
            yield [job for job in finished if not job.thin]
            near += [job for job in finished if job.thin]
            waited += bool(near)
            if len(near) >= _REDONE_AT_ONCE or waited > _LONGEST_WAIT:
                yield from self.run(map(_restarted, near))
                near, waited = [], 0
        yield from self.run(map(_restarted, near))

    def run(self, jobs: Iterable[Rollout]) -> Iterator[list[Rollout]]:
        waiting = self._rows(jobs)
        live: list[Row] = []
        while True:
            finished: list[Rollout] = []
            try:
                older = len(live)
                self._refill(live, waiting)
                if not live:
                    return
                self._step(_that_fit(live, self.runner.room), older, finished)
            except Exhausted:
                yield finished
                raise
            live = [row for row in live if row.state is not None]
            yield finished

    def _step(self, rows: list[Row], older: int, finished: list[Rollout]) -> None:
        watcher, cached, tolerance, screen = self.watcher, self.runner.room, self.tolerance, self.screen
        for row, (allowed, choice) in zip(rows, self._choices(rows, max(0, len(rows) - older)), strict=True):
            job, token, margin = row.job, choice.token, choice.margin
            job.tokens.append(token)
            job.margins.append(margin)
            if isinstance(choice, Watched) and token not in job.watched:
                job.near_misses.append(choice.log_mass)
            job.thin |= not margin >= tolerance
            row.state = watcher.step(row.state, token)
            if allowed is not None and not job.shortcut and (screen or row.state is None):
                job.shortcut = self._shortcut(len(job.tokens) - 1, choice, allowed)
            if screen and (job.thin or (row.state is None and (allowed is None or token in allowed))):
                job.thin, row.state = True, None  # it was not refuted, but its tokens may not be the winners
            if row.state is not None and not cached and len(job.tokens) >= _UNCACHED_STEPS:
                job.settle(self.finish_plainly(job.context))
                row.state = None
            if row.state is None:
                finished.append(job)

    def _choices(self, rows: list[Row], fresh: int) -> Iterator[tuple[Ids | None, _Step]]:
        """Each row's next token, with the survivors that it was held against."""
        runner, sequences = self.runner, [row.job.context + tuple(row.job.tokens) for row in rows]
        survivors: list[Ids | None] = [None] * len(rows)
        watched, noted = rows[0].job.watched, set()  # the jobs of one call all watch the same
        if isinstance(runner, TreeRunner) and not watched:
            for place, row in enumerate(rows):
                job = row.job
                whole = job.stored and (job.revisited or runner.head_cost <= SLIGHT_COST * row.own)
                if self.screen or not whole:
                    survivors[place] = self.watcher.survivors(row.state)
                if whole and not job.shortcut:
                    noted.add(place)
        # A pass that starts a row is full enough, and a row with survivors seldom goes on for long.
        goes_on = not (fresh or self.screen) and all(each is None for each in survivors)
        if goes_on and self.lookahead and isinstance(runner, TreeRunner) and runner.has_idle_room(sequences):
            return zip(survivors, self.lookahead.steps(runner, self.watcher, rows, sequences), strict=True)
        for row in rows:
            row.ahead.clear()
        choices: Iterator[_Step]
        if watched:
            choices = runner.read(sequences, [1] * len(rows), winners_watching(watched))
        elif isinstance(runner, TreeRunner):
            choices = runner.choose(sequences, survivors, self.tolerance, self.screen, fresh, noted)
        else:
            choices = runner.choose(sequences)
        return zip(survivors, choices, strict=True)

    def _shortcut(self, start: int, choice: _Step, survivors: Ids) -> Shortcut | None:
        coarse = isinstance(self.runner, TreeRunner) and self.runner.rounds_coarsely
        if isinstance(choice, Screened) and choice.contenders:
            return Shortcut(start, coarse, choice.contenders, REACH_OF_CONTENDERS * self.tolerance)
        # Unless it screens, the head gives a survivor only if that has truly won.
        return Shortcut(start, coarse) if self.screen or choice.token not in survivors else None

    def _rows(self, jobs: Iterable[Rollout]) -> Iterator[Row]:
        previous: Tokens = ()
        for job in jobs:
            state = self.watcher.start(job.context)
            for token in job.tokens:
                state = self.watcher.step(state, token)
            yield Row(job, state, len(job.context) - Prefix.similarity(previous, job.context))
            previous = job.context

    def _refill(self, live: list[Row], waiting: Iterator[Row]) -> None:
        """Admit rows while one pass holds them, and the pool and the budget can see them to the end."""
        runner, watcher = self.runner, self.watcher
        # States of different lengths cannot share a pass, so there rows start together, as many as fit.
        most_rows = runner.most_rows if isinstance(runner, StateRunner) else None
        if most_rows and live:
            return
        steps, cached, positions = watcher.typical_steps, runner.room, len(live)
        held = sum(row.own + max(steps, len(row.job.tokens)) for row in live)
        # A row that has outlived the usual is likely to go on, and its end is worth more than a new start.
        ages = [len(row.job.tokens) for row in live]
        owed = sum(max(1, steps - age, min(2 * age, watcher.longest - age)) for age in ages)
        # The last eighth of the pass is slack for the row that crosses the line.
        most, funds, room = (
            runner.batch_positions * 7 / 8,
            runner.meter.outlook() / 2,
            cached * FULLEST or math.inf,
        )
        while not live or (positions < most and owed < funds and held < room):
            row = next(waiting, None)
            if row is None:
                return
            live.append(row)
            cost = (row.own if cached else len(row.job.context)) + len(row.job.tokens)
            positions, held, owed = positions + cost, held + cost + steps, owed + cost + steps
            if most_rows and len(live) >= most_rows(len(row.job.context) + len(row.job.tokens) + steps):
                return


def _restarted(job: Rollout) -> Rollout:
    return job.settle([])


def _that_fit(live: list[Row], room: int) -> list[Row]:
    """The oldest rows that the pool can hold together. The rest wait, rather than evict them."""
    held, most = 0, room * 7 // 8 or math.inf
    for count, row in enumerate(live):
        held += row.own + len(row.job.tokens)
        if count and held > most:
            return live[:count]
    return live
