"""A transformers model in this process, behind the `Model` protocol."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Self

from torch import Tensor

from tersest.models import scheduler
from tersest.models.base import Detail, ModelInfo, Replay, Rollout, Tokens, Watcher, by_sequence, every_offer
from tersest.models.engine import ties
from tersest.models.engine.lookahead import Lookahead
from tersest.models.engine.rollouts import Rollouts
from tersest.models.engine.runners import PaddedRunner, TreeRunner
from tersest.models.engine.selection import Engines
from tersest.models.engine.spot_checks import Paths, SpotChecks
from tersest.models.engine.state_runner import StateRunner
from tersest.models.gradients import PASSES, Gradients, SwapRequest
from tersest.models.meter import Meter
from tersest.models.plain import Plain
from tersest.models.reductions import Reduction, T
from tersest.models.sizes import batch_positions
from tersest.results.base import Engine, Server

Runner = PaddedRunner | StateRunner | TreeRunner
_POSITIONS_A_JOB = 16
_USUAL_TAIL = 4
"""Roughly the positions of a context that a rollout does not share with the others."""


class LocalModel:
    """One job's use of a model. The engines are shared. The meter, and what it paid for, are its own."""

    server: Server | None = None

    def __init__(self, plain: Plain, info: ModelInfo, engines: Engines, meter: Meter, mixed: bool) -> None:
        """If `mixed`, 16-bit products may be used where the machine has them."""
        self.plain, self.info, self.engines, self.meter, self._mixed = plain, info, engines, meter, mixed
        self.engine, self.notice, self.has_gradients = engines.name, engines.notice, engines.has_gradients
        self._steady, self._lookahead = False, Lookahead(info.context)
        self.record = Engine(
            kind=engines.name, device=info.device, tolerance=self.tolerance, kernels=engines.kernels or None
        )
        """Results hold this very record, so they show what the spot checks find later."""
        self._faults: list[str] = []
        self.jobs_at_once = batch_positions(plain.device) // _POSITIONS_A_JOB
        self.offers, self._gradients = every_offer(info), engines.gradients or Gradients(plain)

    @property
    def prior(self) -> Self:
        return self

    def for_job(self, meter: Meter) -> Self:
        model = copy.copy(self)
        model.meter, model._steady = meter, True
        for own in ("runner", "_coarse"):
            vars(model).pop(own, None)
        return model

    @cached_property
    def runner(self) -> Runner:
        padded = PaddedRunner(self.plain, self.meter)
        if self.engines.states:
            return StateRunner(self.engines.states, self.meter, padded)
        return TreeRunner(self.engines.exact, self.meter, padded) if self.engines.exact else padded

    @cached_property
    def _coarse(self) -> TreeRunner | None:
        with self.meter.off_the_clock():
            engine = self.engines.coarse if self._mixed else None
        padded = PaddedRunner(self.plain, self.meter)
        return TreeRunner(engine, self.meter, padded, self._steady) if engine else None

    @property
    def tolerance(self) -> float:
        return self.engines.exact_checks.bound

    @property
    def strayed(self) -> str | None:
        """Why nothing that it has refuted can be trusted, if a spot check has shown that."""
        return next(iter(self._faults), None)

    def saw_it_stray(self, fault: str) -> None:
        self._faults.append(fault)

    @property
    def screening_bound(self) -> float | None:
        return self.engines.screening_bound if self._coarse else None

    @property
    def ranks_roughly(self) -> bool:
        return self._coarse is not None

    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        if detail != "ranking" and sequences and self.engine != "plain":
            checks, longest = self.engines.exact_checks, max(sequences, key=len)
            self._measure(checks, longest)
            self._sample(checks, longest, sum(counts), self.tolerance)
        runner = (self._coarse if detail == "ranking" else None) or self.runner
        return by_sequence(runner.read(sequences, counts, reduce), counts)

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], plainly: bool = False
    ) -> Iterator[list[T]]:
        read = [sequence[:-1] for sequence in sequences]
        if not plainly:
            return self.read(read, counts, reduce)
        return self.plain.read_each(self.meter, read, counts, reduce)

    def rollouts(
        self, jobs: Iterable[Rollout], watcher: Watcher, detail: Detail = "top"
    ) -> Iterator[list[Rollout]]:
        if self.engine == "plain":
            yield from ([job.settle(self.replay(job.context, watcher).tokens)] for job in jobs)
        elif detail == "ranking":
            yield from self._rollouts(self._coarse or self.runner, watcher).run(jobs)
        else:
            waiting = iter(jobs)
            for first in islice(waiting, 1):
                yield from self._checked(first.context, chain([first], waiting), watcher)

    def _rollouts(self, runner: Runner, watcher: Watcher, screen: bool = False) -> Rollouts:
        def plainly(context: Tokens) -> list[int]:
            return self.replay(context, watcher).tokens

        # Guesses follow how full the passes are, which other jobs must not make a steady one depend on.
        return Rollouts(
            runner, watcher, self.tolerance, plainly, screen, None if self._steady else self._lookahead
        )

    def _checked(self, first: Tokens, jobs: Iterable[Rollout], watcher: Watcher) -> Iterator[list[Rollout]]:
        """Rollouts that a claim may rest on. `first` is the first one's context."""
        listed = watcher.survivors(watcher.start(first)) is not None
        self._measure(self.engines.exact_checks, first)
        if listed and self.screening_bound:
            self._measure(self.engines.coarse_checks, first)
        relied_on = {self.engines.exact_checks: self.tolerance}
        if listed and self._coarse and (bound := self.screening_bound):
            relied_on[self.engines.coarse_checks] = self.record.screening_bound = bound
            steps = self._rollouts(self.runner, watcher).screened(jobs, self._coarse, bound)
        elif self.info.rounds_coarsely:
            screen = listed and isinstance(self.runner, TreeRunner)
            steps = self._rollouts(self.runner, watcher, screen).run(jobs)
            steps = ties.followed(steps, self.runner.read, watcher, self.tolerance)
        else:
            steps = self._rollouts(self.runner, watcher).run(jobs)
        for finished in steps:
            if finished:
                last, work = finished[-1], sum(len(job.tokens) + _USUAL_TAIL for job in finished)
                for checks, bound in relied_on.items():
                    self._sample(checks, last.context + tuple(last.tokens[:-1]), work, bound)
            yield finished

    def _measure(self, checks: SpotChecks, context: Tokens) -> None:
        if checks.is_new(context):
            checks.measure(context, self.info.context, self._paths(checks))
            self._note_checks()

    def _sample(self, checks: SpotChecks, sequence: Tokens, work: int, relied_on: float) -> None:
        if checks.is_due(work, len(sequence)):
            if (error := checks.sample(sequence, relied_on, self._paths(checks))) > relied_on:
                self.saw_it_stray(
                    f"a spot check found the fast path {error:.2g} nats off, where {relied_on:.2g} had been "
                    "allowed for (a new run will allow more)"
                )
            self._note_checks()

    def _paths(self, checks: SpotChecks) -> Paths:
        unpaid = self.for_job(Meter())
        unpaid._steady = self._steady
        if checks is not self.engines.exact_checks and unpaid._coarse:
            return Paths(unpaid._coarse.read, unpaid.runner.read)
        return Paths(unpaid.runner.read, lambda *asked: chain(*self.plain.read_each(unpaid.meter, *asked)))

    def _note_checks(self) -> None:
        self.record.tolerance = self.tolerance
        if self.info.rounds_coarsely:
            self.record.spot_checks = self.engines.exact_checks.count

    def replay(
        self,
        context: Tokens,
        watcher: Watcher,
        rate: range = range(0),
        temperature: float = 1,
        hint: Sequence[int] = (),
    ) -> Replay:
        return self.plain.replay(self.meter, context, watcher, rate, temperature, hint, self.tolerance)

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> Tensor:
        self.meter.charge(positions := PASSES * (len(context) + len(continuation) - 1))
        gains: Tensor = scheduler.ask(self._gradients, SwapRequest(context, span, continuation), positions)
        return gains

    def neighbours(self, groups: Sequence[Tokens]) -> Tensor:
        likeness: Tensor = scheduler.ask(self.engines.neighbours, groups, size=0)
        return likeness
