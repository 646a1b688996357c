"""Decide a formula by searching for a prompt."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, groupby, islice
from typing import Any

import numpy as np

from tersest.errors import InputError, Interrupted
from tersest.models.base import Tokens
from tersest.models.meter import Meter
from tersest.options.commands import LimitOptions
from tersest.options.kinds import File
from tersest.prompts.enumeration import Entry
from tersest.prompts.space import PromptSpace
from tersest.research.theory.backend import Alphabet, QueryFrame, TheorySource
from tersest.research.theory.formula import Formula, read_dimacs
from tersest.research.theory.reduction import THRESHOLD, Reduction
from tersest.research.theory.transformer import STOP, Averaging, Transformer
from tersest.results.measures import HardnessResult
from tersest.search.driver import Driver
from tersest.search.ledger import Ledger
from tersest.search.objective import Objective
from tersest.search.problem import Decision, Replayed
from tersest.search.sweep import Sweep
from tersest.search.target_problem import TargetProblem
from tersest.session.life import Listener, progress_of, spent
from tersest.targets.base import Verdict
from tersest.targets.text import Exact

_REPORT_SECONDS = 0.1
_LOGITS_AT_ONCE = 2**18


class PairProblem(TargetProblem):
    """Does a prompt give the answer, at a low enough loss? Decided by `Averaging`, and replayed plainly."""

    def __init__(self, space: PromptSpace, model: Transformer, answer: Tokens, most_loss: float) -> None:
        super().__init__(space, Exact(space.vocabulary.show(answer), keep_whitespace=True), len(answer) + 1)
        self._transformer, self._fast = model, Averaging(model)
        self._answer, self._most_loss = answer, most_loss
        self.losses: dict[Tokens, float] = {}
        """Of the prompts that were replayed."""
        self.typical_cost = space.max_length + len(space.frame.suffix) + len(answer)
        self.replay_cost = 2 * self.typical_cost

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        for _, alike in groupby(prompts, len):
            while batch := list(islice(alike, self._room())):
                standing = self._standing(batch)
                yield [Decision(prompt, Verdict.REJECT) for prompt in batch if prompt not in standing]
                for prompt in standing:  # one by one, since the first that is confirmed may end the search
                    yield [Decision(prompt, Verdict.ACCEPT, output=(*self._answer, STOP))]

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        replayed = super().replay(text, expected)
        if replayed is None or replayed.reading.verdict is not Verdict.ACCEPT:
            return replayed
        context = self.space.frame.context(replayed.prompt)
        self.space.model.meter.charge(len(context) + len(self._answer))
        loss = self.losses[replayed.prompt] = self._transformer.nll(context, self._answer)
        verdict = Verdict.ACCEPT if loss <= self._most_loss else Verdict.REJECT
        return replace(replayed, reading=replace(replayed.reading, verdict=verdict))

    def _room(self) -> int:
        """A batch that the limits cut short proves nothing, so batches shrink towards the end."""
        affordable = self.space.model.meter.outlook() / self.typical_cost
        return int(max(1, min(_LOGITS_AT_ONCE / self.space.model.info.vocabulary_size, affordable)))

    def _standing(self, prompts: list[Tokens]) -> dict[Tokens, None]:
        """Those, in order, for which no rival clearly beats a token of the answer."""
        model, fast, query = self.space.model, self._fast, self.space.frame.suffix
        contexts = np.array([prompt + query[:-1] for prompt in prompts], dtype=np.intp)
        model.meter.charge(contexts.size)
        sums, rows, length = fast.sums(contexts), np.arange(len(prompts)), contexts.shape[1]
        for last, wanted in zip((query[-1], *self._answer), (*self._answer, STOP), strict=True):
            model.meter.charge(len(rows))
            sums, length = sums + fast.sums(np.array([[last]])), length + 1
            logits = fast.logits(sums, length, last)
            stands = logits[:, wanted] >= logits.max(1) - model.tolerance
            sums, rows = sums[stands], rows[stands]
            if not len(rows):
                break
        return dict.fromkeys(prompts[row] for row in rows)


class Subsets:
    """The sweep's order: each set of the tokens 1 to `tokens`, by size. Rho is 1, so needs play no part."""

    def __init__(self, tokens: int) -> None:
        self._tokens, self.length = range(1, tokens + 1), -1
        self._next: Tokens | None = None
        self.advance()

    @property
    def frontier(self) -> float:
        return math.inf if self._next is None else 0.0

    def pop(self) -> Entry | None:
        if (subset := self._next) is None:
            return None
        self._next = next(self._waiting, None)
        return Entry(subset, 0.0, 0.0)

    def advance(self) -> None:
        self.length += 1
        self._waiting = combinations(self._tokens, self.length)
        self._next = next(self._waiting, None)


def hardness(cnf: File, *, progress: Listener | None = None, **options: Any) -> HardnessResult:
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
    problem = _problem(reduction, meter)
    ledger = Ledger(problem, Objective(under=reduction.budget + 1))
    meter.start(*limits.limits)
    meter.reserve(problem.replay_cost)
    if progress:
        meter.on_charge = _reporter(progress, meter, ledger)
    sweep = Sweep(problem, ledger, seed=0, enumeration=Subsets(reduction.budget))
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
        result.satisfiable, result.prompt, result.loss = True, list(prompt), problem.losses[prompt]
        result.assignment = reduction.assignment(prompt)
    return result


def _problem(reduction: Reduction, meter: Meter) -> PairProblem:
    alphabet = Alphabet.private(reduction.model.vocabulary)
    context = reduction.budget + len(reduction.query) + len(reduction.answer) + 1
    model = TheorySource(reduction.model, alphabet, context=context).load(meter).model
    frame = QueryFrame(alphabet, reduction.query)
    space = PromptSpace(model, frame, rho=1, temperature=1, max_length=reduction.budget)
    return PairProblem(space, reduction.model, reduction.answer, THRESHOLD)


def _reporter(progress: Listener, meter: Meter, ledger: Ledger) -> Callable[[], None]:
    """Charges come thousands of times a second, and a report costs more than most of them."""
    due = 0.0

    def report() -> None:
        nonlocal due
        if meter.seconds >= due:
            due = meter.seconds + _REPORT_SECONDS
            progress(progress_of(meter, ledger).model_copy(update={"prompt": None}))

    return report
