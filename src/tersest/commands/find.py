"""Bound the length of the shortest prompt for one target."""

import math
from collections.abc import Callable
from typing import Any

from tersest import results
from tersest.commands.setting import Loaded, describe_space, limit_length, load_helper, open_space, output_cap
from tersest.errors import Interrupted
from tersest.models.meter import Meter
from tersest.options import FindOptions
from tersest.results import FindResult, Progress
from tersest.search.case import Case
from tersest.search.driver import Driver
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.strategies.workshop import Proposer
from tersest.search.sweep import Sweep
from tersest.targets.text import TEXT_TARGETS, target_bytes

Listener = Callable[[Progress], None]


def find(text: str, *, progress: Listener | None = None, **options: Any) -> FindResult:
    """The shortest plausible prompt found for `text`, and a proved lower bound on its length.

    Options are the command's flags, with underscores. `progress` is called as the search goes.
    Ctrl-C raises `Interrupted`, whose `result` is the best so far.
    """
    return run_find(text, FindOptions.parse(**options), progress=progress)


def run_find(
    text: str, options: FindOptions, loaded: Loaded | None = None, progress: Listener | None = None
) -> FindResult:
    compared = target_bytes(text, options.keep_whitespace).decode()
    loaded, space = open_space(options, loaded)
    meter, notices = loaded.model.meter, loaded.notices
    kind = options.match or ("prefix" if space.frame.messages is None else "exact")
    tokens = len(space.vocabulary.spell(compared))
    limit_length(space, tokens + (kind == "exact"), options.max_length)
    space.vocabulary.require_spellable(compared, "target")
    max_output = output_cap(options, compared)
    if max_output < tokens + (kind == "exact"):
        notices.append(f"--max-output {max_output} cuts the output off before the target is likely to end.")
    proposer = None
    if options.proposer is not None:
        helper = load_helper(options.proposer, options, meter)
        proposer = Proposer(helper.model, helper.frame())

    meter.start(options.budget, options.seconds)
    case = Case(space, TEXT_TARGETS[kind](text, options.keep_whitespace), max_output)
    ledger = Ledger(case)
    sweep = None if options.no_sweep else Sweep(case, ledger, options.seed)
    heuristics = None if options.sweep_only else Heuristics(case, ledger, options.seed, proposer)
    if progress is not None:
        meter.on_charge = lambda: progress(_progress(ledger, meter))
    driver = Driver(case, ledger, sweep, heuristics)
    ended = driver.run()

    result = FindResult(
        status=results.status_of(ledger.lower, ledger.upper, space.max_length),
        lower=ledger.lower,
        upper=ledger.upper,
        witness=ledger.witness,
        target=results.Target(kind=kind, text=text, tokens=tokens, keep_whitespace=options.keep_whitespace),
        space=describe_space(space, max_output),
        ruled_out=ledger.ruled_out(),
        spent=_spent(meter),
        ended=ended,
        gap_model_tokens=driver.gap(),
        history=ledger.history,
        engine=loaded.engine,
        notices=notices,
    )
    if ended == "interrupted":
        raise Interrupted(result)
    return result


def _spent(meter: Meter) -> results.Spent:
    return results.Spent(model_tokens=meter.tokens, seconds=round(meter.seconds, 4))


def _progress(ledger: Ledger, meter: Meter) -> Progress:
    seconds_left = meter.outlook() * meter.seconds / meter.tokens if meter.tokens else math.inf
    return Progress(
        lower=ledger.lower,
        upper=ledger.upper,
        prompt=ledger.witness.prompt if ledger.witness else None,
        refuted=sum(level.refuted for level in ledger.levels),
        spent=_spent(meter),
        seconds_left=max(0, seconds_left) if math.isfinite(seconds_left) else None,
    )
