"""One target in one prompt space, made ready for the search and then written up as a result."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tersest.commands.setting import (
    Loaded,
    describe_space,
    limit_length,
    load_helper,
    open_space,
    open_trace,
    output_cap,
)
from tersest.commands.targets import Wanted
from tersest.models.meter import Exhausted, Meter
from tersest.options import InquiryOptions
from tersest.prompts.space import PromptSpace
from tersest.results.base import Progress, Spent
from tersest.results.find import Ending, FindResult, Given, status_of
from tersest.search import brackets
from tersest.search.aim import Aim
from tersest.search.case import Case
from tersest.search.driver import Driver
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.problem import Decider
from tersest.search.strategies.workshop import Proposer
from tersest.search.sweep import Sweep

Listener = Callable[[Progress], None]


class Inquiry:
    def __init__(self, wanted: Wanted, options: InquiryOptions, aim: Aim, loaded: Loaded, space: PromptSpace):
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
        self._proposer = None
        if options.proposer is not None:
            helper = load_helper(options.proposer, options, self.meter)
            self._proposer = Proposer(helper.model, helper.frame())
        self._bare = (
            None if space.frame.given is None else loaded.frame(space.frame.messages, space.frame.rendered_at)
        )

        trace = open_trace(space.frame, options)
        self.case = Case(space, target, max_output, trace, aim.weighs_cost, options.hint)
        self.ledger = Ledger(self.case, aim)
        self.advice: str | None = None
        self._given = None if self._bare is None else Given(plausible=None, rho_needed=None)
        self._driver: Driver | None = None

    def start(self, progress: Listener | None) -> None:
        """Start the clock and the budget."""
        self.meter.start(self.options.budget, self.options.seconds)
        self.meter.reserve(self.case.replay_cost)
        if progress is not None:
            self.meter.on_charge = lambda: progress(self._progress())

    def search(self, decider: Decider | None = None) -> Ending:
        """`decider` stands in for the case in the sweep."""
        options = self.options
        with suppress(Exhausted):
            self._rate_given()
        sweep = None if options.no_sweep else Sweep(decider or self.case, self.ledger, options.seed)
        heuristics = (
            None if options.sweep_only else Heuristics(self.case, self.ledger, options.seed, self._proposer)
        )
        self._driver = Driver(self.case, self.ledger, sweep, heuristics)
        return self._driver.run()

    def result(self, ended: Ending, **extras: Any) -> FindResult:
        ledger, space, reader = self.ledger, self.space, self.case.reader
        levels, shelf, doubts = ledger.ruled_out(), ledger.shelf, reader.target.doubts
        return FindResult(
            status=status_of(ledger.lower, ledger.upper, space.max_length),
            lower=ledger.lower,
            upper=ledger.upper,
            witness=ledger.witness,
            target=self.wanted.record,
            space=describe_space(space, reader.max_output, reader.trace),
            ruled_out=levels,
            spent=spent(self.meter),
            ended=ended,
            gap_model_tokens=self._driver.gap() if self._driver else None,
            history=ledger.history,
            engine=self.loaded.engine,
            witnesses=shelf.ranked[: ledger.aim.witnesses],
            canonical=brackets.canonical(levels, shelf),
            undecided=sum(doubts.values()),
            frontier=brackets.frontier(levels, shelf.ranked, space.rho),
            curve=[] if self.wanted.record.tolerance is None else brackets.curve(levels, shelf),
            cheapest=brackets.cheapest(levels, shelf, ledger.aim, space.max_length)
            if ledger.aim.weighs_cost
            else None,
            given=self._given,
            notices=self.notices + [f"Undecided, {count:,} in all: {why}." for why, count in doubts.items()],
            **extras,
        )

    def _rate_given(self) -> None:
        if self._bare is not None:
            space, tokens = self.space, self._bare.tokens(self.space.frame.given or "")
            bare = PromptSpace(space.model, self._bare, space.rho, space.temperature, 0)
            need = None if tokens is None else bare.rho_needed(tokens)
            self._given = Given(plausible=need is not None and space.admits(need), rho_needed=need)

    def _progress(self) -> Progress:
        meter, ledger = self.meter, self.ledger
        seconds_left = meter.outlook() * meter.seconds / meter.tokens if meter.tokens else math.inf
        return Progress(
            lower=ledger.lower,
            upper=ledger.upper,
            prompt=ledger.witness.prompt if ledger.witness else None,
            refuted=sum(level.refuted for level in ledger.levels),
            spent=spent(meter),
            seconds_left=max(0, seconds_left) if math.isfinite(seconds_left) else None,
            advice=self.advice,
        )


@contextmanager
def open_inquiry(
    text: str | None, options: InquiryOptions, aim: Aim, loaded: Loaded | None = None
) -> Iterator[Inquiry]:
    meter = loaded.model.meter if loaded else Meter()
    meter.start()
    wanted = Wanted.of(text, options, meter)
    try:
        yield Inquiry(wanted, options, aim, *open_space(options, loaded, meter))
    finally:
        wanted.close()


def spent(meter: Meter) -> Spent:
    return Spent(model_tokens=meter.tokens, seconds=round(meter.seconds, 4))
