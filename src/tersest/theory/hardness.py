"""Decide a formula by searching for a prompt."""

import os
from collections.abc import Callable
from typing import Any

from tersest.errors import InputError, Interrupted
from tersest.files import FilePath
from tersest.models.meter import Meter
from tersest.options.commands import LimitOptions
from tersest.prompts.space import PromptSpace
from tersest.results.measures import HardnessResult
from tersest.search.driver import Driver
from tersest.search.ledger import Ledger
from tersest.search.objective import Objective
from tersest.search.sweep import Sweep
from tersest.session.life import Listener, progress_of, spent
from tersest.theory.alphabet import Alphabet, QueryFrame
from tersest.theory.backend import TheorySource
from tersest.theory.formula import Formula, read_dimacs
from tersest.theory.pair import PairCase
from tersest.theory.reduction import THRESHOLD, Reduction
from tersest.theory.subsets import Subsets

_REPORT_SECONDS = 0.1


def hardness(cnf: FilePath, *, progress: Listener | None = None, **options: Any) -> HardnessResult:
    """Whether the formula in a DIMACS file is satisfiable, by a prompt search on a model built from it.

    Ctrl-C raises `Interrupted`.
    """
    limits = LimitOptions.parse(**options)
    if not isinstance(cnf, str | os.PathLike):
        raise InputError(f"hardness takes the path of a DIMACS file, not a {type(cnf).__name__}.")
    formula, notices = read_dimacs(cnf)
    result = decide(formula, limits, progress)
    result.notices += notices
    if result.ended == "interrupted":
        raise Interrupted(result)
    return result


def decide(formula: Formula, limits: LimitOptions, progress: Listener | None = None) -> HardnessResult:
    """The search sees only the model and the pair, never the formula."""
    reduction, meter = Reduction(formula), Meter()
    case = _case(reduction, meter)
    ledger = Ledger(case, Objective(under=reduction.budget + 1))
    meter.start(*limits.limits)
    meter.reserve(case.replay_cost)
    if progress:
        meter.on_charge = _reporter(progress, meter, ledger)
    sweep = Sweep(case, ledger, seed=0, enumeration=Subsets(reduction.budget))
    ended = Driver(meter, ledger, sweep, None).run()

    result = HardnessResult(
        satisfiable=False if ledger.lower > reduction.budget else None,
        variables=formula.variables,
        clauses=len(formula.clauses),
        threshold=THRESHOLD,
        lower=ledger.lower,
        refuted=sum(level.refuted for level in ledger.levels),
        spent=spent(meter),
        ended=ended,
    )
    if ledger.witness:
        prompt = tuple(ledger.witness.token_ids)
        result.satisfiable, result.prompt, result.loss = True, list(prompt), case.losses[prompt]
        result.assignment = reduction.assignment(prompt)
    return result


def _case(reduction: Reduction, meter: Meter) -> PairCase:
    alphabet = Alphabet.private(reduction.model.vocabulary)
    context = reduction.budget + len(reduction.query) + len(reduction.answer) + 1
    model = TheorySource(reduction.model, alphabet, context=context).load(meter).model
    frame = QueryFrame(alphabet, reduction.query)
    space = PromptSpace(model, frame, rho=1, temperature=1, max_length=reduction.budget)
    return PairCase(space, reduction.model, reduction.answer, THRESHOLD)


def _reporter(progress: Listener, meter: Meter, ledger: Ledger) -> Callable[[], None]:
    """Charges come thousands of times a second, and a report costs more than most of them."""
    due = 0.0

    def report() -> None:
        nonlocal due
        if meter.seconds >= due:
            due = meter.seconds + _REPORT_SECONDS
            progress(progress_of(meter, ledger).model_copy(update={"prompt": None}))

    return report
