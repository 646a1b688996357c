"""One target in one prompt space, made ready for the search and then written up as a result."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from tersest.errors import InputError
from tersest.models.account import Account
from tersest.models.meter import Exhausted, Meter
from tersest.options.commands import TargetSearchOptions
from tersest.prompts.space import PromptSpace
from tersest.results.base import Progress, Spent
from tersest.results.effort import Effort
from tersest.results.find import Ending, FindResult, Given, Near
from tersest.search import brackets
from tersest.search.driver import Driver
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.nearest import nearest
from tersest.search.objective import Objective
from tersest.search.outputs import Computed
from tersest.search.problem import Decider
from tersest.search.target_problem import TargetProblem
from tersest.session.loading import Loaded, open_proposer
from tersest.session.serving import billed, proof_notices, require_proof
from tersest.session.spaces import describe_space, limit_length, open_space, open_trace, output_cap
from tersest.session.store import open_store, rendered_at
from tersest.session.targets import TargetSpec
from tersest.storage.run import Run
from tersest.workers.pool import WorkerPool

Listener = Callable[[Progress], None]


class TargetSearch:
    def __init__(
        self,
        wanted: TargetSpec,
        options: TargetSearchOptions,
        objective: Objective,
        loaded: Loaded,
        space: PromptSpace,
    ):
        self.wanted, self.options, self.loaded, self.space = wanted, options, loaded, space
        self.meter, self.notices = loaded.model.meter, loaded.notices
        if wanted.record.kind == "exact" and options.match is None and space.frame.messages is None:
            wanted.record.kind = "prefix"  # a base model seldom stops
        target = wanted.open(loaded, options)
        needed = (wanted.record.tokens or 1) + target.needs_stop
        limit_length(space, needed, options.max_length)
        if wanted.text is not None and wanted.record.kind not in ("edit", "semantic"):
            space.vocabulary.require_spellable(wanted.text, "target")
        max_output = output_cap(options, wanted.text or "")
        if max_output < needed:
            self.notices.append(
                f"--max-output {max_output} cuts the output off before the target is likely to end."
            )
        self._proposer = open_proposer(options, self.meter)
        self._bare = (
            None if space.frame.given is None else loaded.frame(space.frame.messages, space.frame.rendered_at)
        )

        trace = self._trace = open_trace(space.frame, options)
        self.problem = TargetProblem(space, target, max_output, trace, objective.weighs_cost, options.hint)
        self.ledger = Ledger(self.problem, objective)
        if options.sweep_only:
            require_proof(space, "--sweep-only", target.repeatable)
        if objective.reasoning_cost and space.frame.as_text:
            raise InputError(
                "--reasoning-cost needs a trace's tokens, which a text-only server does not give."
            )
        self.advice: str | None = None
        self._given = None if self._bare is None else Given(plausible=None, rho_needed=None)
        self._driver: Driver | None = None
        self._heuristics: Heuristics | None = None
        self._earlier = Effort()
        self.record = describe_space(space, max_output, trace)

    @contextmanager
    def sitting(self, progress: Listener | None, run: Run | None = None) -> Iterator[None]:
        """Start the clock and the budget, from where a run left them."""
        with open_store(self.space, self.options, run) as self._store:
            earlier = self._earlier = self._store.efforts.get(0, self._earlier)
            self.ledger.resume(earlier)
            self.meter.start(*self.options.limits, spent=(earlier.spent.model_tokens, earlier.spent.seconds))
            self.meter.reserve(self.problem.replay_cost)
            self._store.live[0] = self._effort

            def tick() -> None:
                self._store.commit()
                if progress is not None:
                    progress(progress_of(self.meter, self.ledger, advice=self.advice))

            self.meter.on_charge = tick
            yield
        self.notices += self._store.notices

    def search(self, decider: Decider | None = None, workers: WorkerPool | None = None) -> Ending:
        """`decider` stands in for the case in the sweep."""
        options, problem, ledger = self.options, self.problem, self.ledger
        sweep = None if options.no_sweep else self._store.sweep(problem, ledger, workers, decider)
        if not options.sweep_only:
            self._heuristics = Heuristics(problem, ledger, options.seed, self._proposer, self._earlier)
        with suppress(Exhausted):
            self._rate_given()
        self._driver = Driver(self.meter, ledger, sweep, self._heuristics)
        ended = self._driver.run()
        if ended != "interrupted":
            self._store.end_sweep()
            ledger.rate_witness()
        problem.outputs = Computed(self.space.model)
        return ended

    def nearest(self) -> Near | None:
        """For a text with no witness."""
        text, heuristics = self.wanted.text, self._heuristics
        if text and heuristics and self.ledger.witness is None and self.ledger.lower <= self.space.max_length:
            with suppress(Exhausted), self.meter.overtime():
                return nearest(self.space, heuristics.population, text, self._trace)
        return None

    def result(self, ended: Ending, **extras: Any) -> FindResult:
        ledger, space, objective = self.ledger, self.space, self.ledger.objective
        target = self.problem.reader.target
        ledger.keeps_proof()
        levels, witnesses, doubts = ledger.ruled_out(), ledger.witnesses, target.doubts
        undecided = max(sum(doubts.values()), self.meter.account.unusable.total())
        notices = [f"Undecided, {count:,} in all: {why}." for why, count in doubts.items()]
        result = FindResult(
            **brackets.bounds(
                ledger.lower, levels, witnesses, space.rho, space.max_length, objective.witnesses
            ),
            target=self.wanted.record,
            space=self.record,
            spent=spent(self.meter),
            ended=ended,
            gap_model_tokens=self._driver.gap() if self._driver else None,
            history=ledger.history,
            engine=self.loaded.engine,
            undecided=max(undecided, sum(level.undecided for level in levels)),
            curve=[] if self.wanted.record.tolerance is None else brackets.curve(levels, witnesses),
            cheapest=brackets.cheapest(levels, witnesses, objective) if objective.weighs_cost else None,
            given=self._given,
            notices=self.notices + proof_notices(space, target.repeatable) + notices,
            **extras,
        )
        return billed(result, self.meter.account)

    def _effort(self) -> Effort:
        return Effort(
            spent=spent(self.meter),
            witnesses=self.ledger.witnesses.ranked,
            history=self.ledger.history,
            leaders=self._heuristics.leaders() if self._heuristics else self._earlier.leaders,
            sittings=self._earlier.sittings + 1,
        )

    def _rate_given(self) -> None:
        if self._bare is not None:
            space, tokens = self.space, self._bare.tokens(self.space.frame.given or "")
            bare = PromptSpace(space.model, self._bare, space.rho, space.temperature, 0)
            need = None if tokens is None else bare.rho_needed(tokens)
            self._given = Given(plausible=need is not None and space.admits(need), rho_needed=need)


def progress_of(
    meter: Meter, ledger: Ledger | None, prompt: str | None = None, advice: str | None = None
) -> Progress:
    """`prompt` is shown while there is no witness."""
    seconds_left = meter.outlook() * meter.seconds / meter.tokens if meter.tokens else math.inf
    return Progress(
        lower=ledger.lower if ledger else 0,
        upper=ledger.upper if ledger else None,
        prompt=ledger.witness.prompt if ledger and ledger.witness else prompt,
        refuted=sum(level.refuted for level in ledger.levels) if ledger else 0,
        spent=spent(meter),
        seconds_left=max(0, seconds_left) if math.isfinite(seconds_left) else None,
        advice=advice,
        bill=meter.account.bill,
    )


@contextmanager
def open_search(
    text: str | None,
    options: TargetSearchOptions,
    objective: Objective,
    loaded: Loaded | None = None,
    run: Run | None = None,
    account: Account | None = None,
) -> Iterator[TargetSearch]:
    meter = loaded.model.meter if loaded else Meter(account)
    meter.start()
    with closing(TargetSpec.of(text, options, meter)) as wanted:
        yield TargetSearch(
            wanted, options, objective, *open_space(options, loaded, meter, rendered_at(run, 0))
        )


def spent(meter: Meter) -> Spent:
    return Spent(model_tokens=meter.tokens, seconds=round(meter.seconds, 4))
