"""Bound the length of the shortest prompt for one target."""

import hashlib
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from tersest.errors import InputError, Interrupted, ServerError
from tersest.models.meter import Exhausted
from tersest.options.commands import FindOptions, ProbabilityOptions, ScaleOptions, TargetSearchOptions
from tersest.results.effort import exceeds
from tersest.results.find import Ending, Estimate, FindResult, SuccessRate
from tersest.search import pricing, sampling
from tersest.search.objective import Objective
from tersest.session.gate import advice, judge_gate
from tersest.session.identity import SEARCH_SETTINGS, hold_space, settings_of
from tersest.session.loading import Loaded
from tersest.session.serving import give_back_proof, open_account, require_proof
from tersest.session.target_search import Listener, TargetSearch, open_search
from tersest.session.workers import WarmUp, open_workers
from tersest.storage.run import Run, stored_result
from tersest.workers.cluster import require_cluster

_ESTIMATE_SHARE = 0.04
_ESTIMATED_LENGTHS = 2
_SAMPLES = range(10, 200)
"""How many prompts of a length are worth sampling when the user names no number."""
_TRIAL_SHARE_OF_TIME = 0.25


def find(text: str | None = None, *, progress: Listener | None = None, **options: Any) -> FindResult:
    """The shortest plausible prompt found for a text or a behaviour, and a proved lower bound on its length.

    Options are the command's flags, with underscores. `progress` is called as the search goes.
    Ctrl-C raises `Interrupted`, whose `result` is the best so far.
    """
    return run_find(text, FindOptions.parse(**options), progress=progress)


def run_find(
    text: str | None, options: FindOptions, loaded: Loaded | None = None, progress: Listener | None = None
) -> FindResult:
    objective = Objective(
        witnesses=options.witnesses,
        under=None if options.fail_if_found else options.require_lower,
        canonical=options.canonical or options.second_order,
        curve=options.curve,
        reasoning_cost=options.reasoning_cost,
        output_cost=options.output_cost,
    )
    if options.ray:
        require_cluster(options.ray)
    with closing(Run(options.run)) if options.run else nullcontext() as run, open_account(run) as account:
        if run:
            run.hold_to("command", {"the command": "find"})
        with open_search(text, options, objective, loaded, run, account) as inquiry:
            if run and (stored := _resume(run, inquiry, options)):
                return stored
            result = _answer(inquiry, options, progress, run)
        if options.second_order and result.ended != "interrupted":
            try:
                _second_order(result, options, inquiry.loaded, progress)
            except ServerError as failure:
                result.second_order, failure.result = failure.result, result
                raise
            finally:
                give_back_proof(result)
                result.bill = inquiry.meter.account.bill
        cut_short = "interrupted" in (result.ended, result.second_order and result.second_order.ended)
        if run:
            run.commit(result, None if cut_short or inquiry.meter.account.limit_reached else options.limits)
    if cut_short:
        raise Interrupted(result)
    return result


def _resume(run: Run, inquiry: TargetSearch, options: FindOptions) -> FindResult | None:
    """The run's stored result, if the limits allow no more than those it ended under."""
    target = inquiry.wanted.record.model_dump(exclude={"tokens", "model", "server"})
    run.hold_to("target", {f"the target's {name}": value for name, value in target.items()})
    run.hold_to("check", {"the check's code (its hash)": inquiry.problem.reader.target.digest})
    hold_space(run, 0, inquiry.record)
    asked = (
        FindOptions.model_fields.keys()
        - ScaleOptions.model_fields.keys()
        - ProbabilityOptions.model_fields.keys()
    )
    run.hold_to("options", settings_of(options, [*SEARCH_SETTINGS, *sorted(asked)]))
    stored, ended_under = stored_result(run.folder), run.fact("limits")
    if not isinstance(stored, FindResult) or ended_under is None:
        return None
    whole = stored.ended == "finished" and not (options.second_order or options.trials)
    return stored if whole or not exceeds(options.limits, ended_under) else None


def _answer(
    inquiry: TargetSearch, options: FindOptions, progress: Listener | None, run: Run | None
) -> FindResult:
    required, meter = options.require_lower, inquiry.meter
    if required and required - 1 > inquiry.space.max_length:
        raise InputError(
            f"--require-lower {required} is about prompts of up to {required - 1} tokens, but --max-length "
            f"or the context ends at {inquiry.space.max_length}."
        )
    if required:
        require_proof(inquiry.space, "--require-lower", inquiry.problem.reader.target.repeatable)
    server = inquiry.space.model.server
    if options.trials and server and "temperature" in server.refused:
        raise InputError("--trials sets a temperature, which this server refuses. See --replays.")
    quote, rate, near = None, None, None
    estimates: list[Estimate] = []
    ended: Ending = "interrupted"
    warm_up = WarmUp(options, inquiry.record, inquiry.wanted.record, inquiry.ledger.objective.weighs_cost)
    hiring = nullcontext() if options.no_sweep else open_workers(warm_up)
    with hiring as workers, inquiry.sitting(progress, run):
        try:
            with suppress(Exhausted):
                quote = (
                    pricing.quote(inquiry.problem, required, options.seed, workers.size if workers else 1)
                    if required
                    else None
                )
            if quote and not quote.affordable:
                inquiry.advice = advice(quote.model_tokens, quote.max_output, quote.rho)
            with meter.holding_back(*_for_trials(inquiry, options)):
                with meter.holding_back(*_for_estimates(inquiry, options)):
                    ended = inquiry.search(workers=workers)
                if ended != "interrupted":
                    _estimate(inquiry, options, estimates)
            if ended != "interrupted":
                rate = _success_rate(inquiry, options)
                near = None if required else inquiry.nearest()
        except KeyboardInterrupt:
            ended = "interrupted"
        except ServerError as failure:
            failure.result = inquiry.result("interrupted")
            if run:
                run.commit(failure.result)
            raise
    result = inquiry.result(ended, estimates=estimates, success_rate=rate, near=near)
    result.gate = judge_gate(result, options, quote)
    return result


def _success_rate(inquiry: TargetSearch, options: FindOptions) -> SuccessRate | None:
    if not options.trials or (witness := inquiry.ledger.witness) is None:
        return None
    temperature, prompt = options.trial_temperature, tuple(witness.token_ids)
    found = sampling.success_rate(inquiry.problem, prompt, options.trials, temperature, options.seed)
    return SuccessRate(temperature=temperature, **found.model_dump())


def _for_trials(inquiry: TargetSearch, options: FindOptions) -> tuple[float, float]:
    """The positions and the share of the time to keep back."""
    if not options.trials:
        return 0, 0
    each = inquiry.problem.typical_cost + (inquiry.wanted.record.tokens or 0)
    return min(options.trials * each, (options.budget or 0) / 2), _TRIAL_SHARE_OF_TIME


def _for_estimates(inquiry: TargetSearch, options: FindOptions) -> tuple[float, float]:
    if options.samples:
        wanted = _ESTIMATED_LENGTHS * options.samples * (inquiry.problem.typical_cost + 4)
        return min(wanted, (options.budget or 0) / 2), _TRIAL_SHARE_OF_TIME
    unwanted = options.sweep_only or options.no_sweep or options.require_lower or inquiry.space.model.server
    if options.samples == 0 or unwanted:
        return 0, 0
    return _ESTIMATE_SHARE * (options.budget or 0), _ESTIMATE_SHARE


def _estimate(inquiry: TargetSearch, options: FindOptions, estimates: list[Estimate]) -> None:
    ledger, problem = inquiry.ledger, inquiry.problem
    if not any(_for_estimates(inquiry, options)) or ledger.lower == ledger.upper:
        return
    first = max(1, ledger.swept)
    lengths = range(first, min(ledger.upper or problem.space.max_length, problem.space.max_length) + 1)
    for left, length in zip(range(_ESTIMATED_LENGTHS, 0, -1), lengths, strict=False):
        # The count is fixed before any outcome is seen, or the interval would not hold.
        affordable = inquiry.meter.outlook() / (problem.typical_cost + length + 2)
        count = options.samples or int(
            min(max(affordable / left, min(affordable, _SAMPLES.start)), _SAMPLES.stop)
        )
        if options.samples or count >= _SAMPLES.start:
            estimates += filter(None, [sampling.estimate(problem, ledger, length, count, options.seed)])


def _second_order(
    result: FindResult, options: FindOptions, loaded: Loaded, progress: Listener | None
) -> None:
    """The found prompt is a text too. It is a target of its own, with limits of its own."""
    first = result.canonical or result.witness
    if first is None or not first.prompt.strip():
        result.notices.append("There is no second-order search, since no prompt with any text was found.")
        return
    shared = TargetSearchOptions.model_fields.keys() - {"hint"}
    try:
        values = {name: getattr(options, name) for name in shared}
        if options.messages is not None:
            values["messages"] = result.space.messages  # a pipe can be read only once
        if options.run:
            digest = hashlib.sha256(first.prompt.encode()).hexdigest()[:12]
            values["run"] = Path(options.run, f"second-order-{digest}")
        second = FindOptions.parse(**values, workers=options.workers, ray=options.ray)
        result.second_order = run_find(first.prompt, second, loaded, progress)
    except Interrupted as interruption:
        result.second_order = interruption.result
    except InputError as error:
        result.notices.append(f"There is no second-order search. {error}")
