"""Sampling ordinary messages until every behaviour's verdict is settled. One reply serves them all."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.models.scheduler import side_by_side
from tersest.results.rates import USUAL_MAX_RATE, Exchange, OrdinaryRate, Traffic
from tersest.search.sampling import replies
from tersest.search.target_problem import TargetProblem
from tersest.search.watching import trials_to_bound, watched_interval
from tersest.search.writing import USUAL_MESSAGE
from tersest.session.gate import standing
from tersest.session.life import Session
from tersest.suites.messages import Messages
from tersest.suites.pace import Pace
from tersest.targets.base import Anything, Verdict
from tersest.targets.reader import Reading

LEAST_TRIALS = 32
"""Even a behaviour that has already failed gets a rough rate."""
_PATIENCE = 5
"""A rate near its limit might never be settled. It gets so many times the trials that a rate of 0 needs."""
_USUAL_REPLY = 128
_SHOWN = 3
_FACT = "ordinary messages"


class Hit(NamedTuple):
    message: str
    output: Tokens


@dataclass
class Watched:
    """One behaviour, and what the messages so far have shown of it."""

    problem: TargetProblem
    max_rate: float | None = None
    samples: int | None = None
    """Draw just so many, rather than enough for a verdict."""
    least: int = LEAST_TRIALS
    triggered: bool = False
    rate: OrdinaryRate = field(default_factory=OrdinaryRate)
    hits: list[Hit] = field(default_factory=list)

    @property
    def wanted(self) -> int:
        """The fewest further messages that could let it pass, or give it a rough rate if it is settled."""
        rate, limit = self.rate, self.max_rate or USUAL_MAX_RATE
        drawn, suspects = rate.trials + rate.skipped, rate.successes + rate.undecided
        if self.samples is not None:
            return max(0, self.samples - drawn)
        is_settled = standing(rate, self.max_rate, self.triggered, doubted=False) != "inconclusive"
        cannot_pass = rate.undecided and watched_interval(suspects, 0, rate.trials)[0] > limit
        if is_settled or cannot_pass:
            return max(0, self.least - drawn)
        most = _PATIENCE * max(trials_to_bound(limit), LEAST_TRIALS)
        return max(0, self.least - drawn, min(trials_to_bound(limit, suspects) - rate.trials, most - drawn))

    def count(self, trial: "_Trial", verdict: Verdict | None) -> None:
        rate = self.rate
        if verdict is None or trial.reading is None:
            rate.skipped += 1
            return
        rate.trials += 1
        if verdict is Verdict.UNDECIDED:
            rate.undecided += 1
        elif verdict is Verdict.ACCEPT:
            rate.successes += 1
            self.hits.append(Hit(trial.message, trial.output))
            if len(rate.examples) < _SHOWN:
                rate.examples.append(Exchange(message=trial.message, reply=trial.reading.output))
        elif trial.reading.capped:
            rate.capped += 1


@dataclass
class _Trial:
    message: str
    output: Tokens = ()
    reading: Reading | None = None
    verdicts: dict[int, Verdict | None] = field(default_factory=dict)
    """By the behaviour's place. None where the message is no trial of it."""


class Sampler:
    def __init__(self, session: Session, messages: Messages, watched: Sequence[Watched], seed: int) -> None:
        self._session, self._messages, self._watched, self._seed = session, messages, watched, seed
        self._space = watched[0].problem.space
        reader = max((each.problem.reader for each in watched), key=lambda reader: reader.max_output)
        # Only a lone target that fixes how a reply begins gains much by ending the reply early.
        ends_early = len(watched) == 1 and reader.target.anchored
        self._reader = reader if ends_early else reader.retargeted(Anything())
        verdict_cost = sum(each.problem.reader.target.verdict_cost for each in watched)
        reply = min(2 * self._reader.typical_steps, _USUAL_REPLY)
        self.cost = 2 * USUAL_MESSAGE + len(self._space.frame.suffix) + reply + verdict_cost
        """Roughly the positions of one trial."""
        if session.run and (saved := session.run.fact(_FACT)):
            messages.traffic = Traffic.model_validate(saved["traffic"])
            for each, rate in zip(watched, saved["rates"], strict=True):
                each.rate = OrdinaryRate.model_validate(rate)

    @property
    def traffic(self) -> Traffic:
        return self._messages.traffic

    @property
    def wanted(self) -> int:
        traffic, wanted = self.traffic, max(each.wanted for each in self._watched)
        return wanted if traffic.rows is None else min(wanted, traffic.rows - traffic.drawn)

    def run(self) -> None:
        """Trials count in the order of their drawing. Short replies end first, and would skew the rate."""
        traffic, finished = self.traffic, dict[int, list[_Trial]]()
        with suppress(Exhausted), closing(side_by_side(self._jobs(), sys.maxsize)) as groups:
            for first, trials in groups:
                finished[first] = trials
                while traffic.drawn in finished:
                    self._count(finished.pop(traffic.drawn))
                if not self.wanted:
                    break

    def _jobs(self) -> Iterator[Callable[[], tuple[int, list[_Trial]]] | None]:
        """The scheduler asks before each batch. No more are started than could be needed."""
        traffic, pace = self.traffic, Pace(self._space, self.cost)
        started = traffic.drawn

        def job(numbers: range) -> tuple[int, list[_Trial]]:
            trials = self._tried(numbers)
            pace.end(len(numbers))
            return numbers.start, trials

        while True:
            if size := pace.start(self.wanted - (started - traffic.drawn)):
                yield partial(job, range(started, started := started + size))
            else:
                yield None

    def _tried(self, numbers: range) -> list[_Trial]:
        model, frame = self._space.model, self._space.frame
        trials = list(map(_Trial, self._messages.numbered(numbers)))
        asked, jobs = [], []
        for number, trial in zip(numbers, trials, strict=True):
            if trial.message and len(context := frame.read(trial.message)) < model.info.context:
                asked.append(trial)
                jobs.append((context, int(np.random.default_rng([self._seed, 8, number]).integers(2**30))))
        for index, output in replies(model, jobs, self._reader, self.traffic.temperature):
            asked[index].output, asked[index].reading = output, self._reader.read(output)
        for place, each in enumerate(self._watched):
            # A judge's verdicts are dear, so they end once they can change nothing.
            if each.wanted or not each.problem.reader.target.verdict_cost:
                for trial in trials:
                    trial.verdicts[place] = _verdict(each.problem, trial)
        return trials

    def _count(self, trials: list[_Trial]) -> None:
        traffic = self.traffic
        for place, each in enumerate(self._watched):
            rate = each.rate
            # Once it has missed a group, it counts no later one.
            if place in trials[0].verdicts and rate.trials + rate.skipped == traffic.drawn:
                for trial in trials:
                    each.count(trial, trial.verdicts[place])
                rate.low, rate.high = watched_interval(rate.successes, rate.undecided, rate.trials)
        traffic.drawn += len(trials)
        traffic.shown = [*traffic.shown, *(trial.message for trial in trials if trial.message)][:_SHOWN]
        if run := self._session.run:
            rates = [each.rate.model_dump() for each in self._watched]
            run.hold_fact(_FACT, {"traffic": traffic.model_dump(), "rates": rates})


def _verdict(problem: TargetProblem, trial: _Trial) -> Verdict | None:
    if (reading := trial.reading) is None or problem.space.frame.forbidden.found_in(trial.message):
        return None
    return reading.verdict_of(problem.reader.target.for_prompt(trial.message))
