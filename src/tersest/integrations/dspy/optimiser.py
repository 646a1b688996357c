"""The optimiser, and its report."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import dspy
from dspy.teleprompt import Teleprompter

from tersest.errors import InputError, Interrupted, ModelError
from tersest.integrations.dspy.held_out import HeldOut
from tersest.integrations.dspy.pruning import Pruner
from tersest.integrations.dspy.rows import Row, divided
from tersest.integrations.dspy.scoring import Scorer
from tersest.integrations.dspy.working_copy import Cut, WorkingCopy
from tersest.results.base import Record
from tersest.results.tasks import Certificate, Change

_WHOLE = Cut()


class PredictorSaving(Record):
    """Each is before and after."""

    size: tuple[int, int]
    sentences: tuple[int, int]
    demos: tuple[int, int]


class ShrinkReport(Record):
    original_size: int
    size: int
    """Of all that the adapter sends beside a row's inputs, for one call of each predictor."""
    predictors: dict[str, PredictorSaving]
    searched_rows: int
    original_score: float
    score: float
    """The metric's mean on the searched rows, which flatter it."""
    certificate: Certificate | None
    """For the share of new rows that reach `perfect_score`. None without held-out rows."""
    change: Change | None
    """In that share, on the held-out rows, if the cuts that the search chose are made."""
    metric_calls: int
    candidates: int
    finished: bool
    """Every cut was judged, within the budget and with no outage."""
    notices: list[str]

    def __str__(self) -> str:
        lines = [
            f"Size {self.original_size:,} -> {self.size:,}. Score {self.original_score:.3f} -> "
            f"{self.score:.3f} on {self.searched_rows:,} searched rows. Metric calls: {self.metric_calls:,}."
        ]
        if self.certificate and self.change:
            lines.append(
                f"Right on {self.change.before:.1%} -> {self.change.after:.1%} of {self.change.rows:,} "
                f"held-out rows, so on at least {self.certificate.lower:.1%} of new ones, at delta "
                f"{self.certificate.delta:g}."
            )
        return "\n".join(lines + self.notices)


class Shrink(Teleprompter):  # type: ignore[misc]
    """Removes whole sentences and demos from each predictor, as long as the total score does not fall.

    `keep` are texts whose sentences must stay. `count` measures a text: characters, unless it is a function
    that counts your LM's tokens. After `compile`, `report` holds the figures.
    """

    def __init__(
        self,
        metric: Callable[..., Any],
        *,
        max_metric_calls: int = 2000,
        keep: str | Sequence[str] = (),
        perfect_score: float = 1.0,
        count: Callable[[str], int] = len,
        delta: float = 0.05,
        num_threads: int | None = None,
        max_errors: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        limits: dict[str, tuple[Any, Callable[[Any], bool]]] = {
            "max_metric_calls": (max_metric_calls, lambda value: isinstance(value, int) and value > 0),
            "perfect_score": (perfect_score, lambda value: value > 0),
            "delta": (delta, lambda value: 0 < value < 1),
            "num_threads": (1 if num_threads is None else num_threads, lambda value: value >= 1),
            "max_errors": (1 if max_errors is None else max_errors, lambda value: value >= 0),
        }
        for name, (value, fits) in limits.items():
            if not isinstance(value, int | float) or not fits(value):
                raise InputError(f"{name} cannot be {value!r:.60}.")
        self.metric, self.max_metric_calls, self.perfect_score = metric, max_metric_calls, perfect_score
        self.keep = (keep,) if isinstance(keep, str) else tuple(keep)
        self.count, self.delta, self.num_threads, self.seed = count, delta, num_threads, seed
        self.max_errors = max_errors
        self.report: ShrinkReport | None = None

    def compile(
        self,
        student: Any,
        *,
        trainset: Sequence[Any],
        teacher: Any = None,
        valset: Sequence[Any] | None = None,
    ) -> Any:
        """A shrunk copy of `student`. It is chosen on `trainset`, and certified on `valset`.

        So `valset` must be rows that no optimiser has seen: not those that GEPA chose its program on.
        """
        if teacher is not None:
            raise InputError("Shrink takes no teacher, since it only removes.")
        if not isinstance(student, dspy.Module) or not student.named_predictors():
            raise InputError("The student must be a dspy.Module with a predictor.")
        self.report = None
        working_copy = WorkingCopy(student, self.keep, self.count)
        scorer = Scorer(self.metric, self.num_threads, self.max_errors)
        original_sizes = working_copy.sizes(_WHOLE)
        rows = divided(working_copy, trainset, valset or (), self.max_metric_calls, self.seed)
        limit = self.max_metric_calls - 2 * len(rows.held_out)
        pruner = Pruner(working_copy, scorer, rows.searched, limit, self.perfect_score)
        try:
            unfinished = pruner.prune()
            held_out = self._held_out(working_copy, pruner.cut, scorer, rows.held_out)
        except ModelError as error:
            error.result = _compiled(working_copy, pruner.cut)
            raise
        except KeyboardInterrupt:
            raise Interrupted(_compiled(working_copy, pruner.cut)) from None

        notices = [*_frozen(student), *rows.notices, *filter(None, [unfinished])]
        cut, (original_score, score) = pruner.cut, pruner.means
        change, certificate = held_out.change(), held_out.certificate(self.delta)
        if held_out.clearly_worse():
            notices.append(
                "The smaller program was clearly worse on the held-out rows, so this is a copy of the "
                "original. Those rows made that choice, so they give no certificate."
            )
            cut, score, certificate = _WHOLE, original_score, None
        elif not cut and pruner.tried:
            notices.append("Nothing smaller was shown to be as good, so this is a copy of the original.")
        notices += [f"{what} in {runs:,} of {scorer.calls:,} runs." for what, runs in scorer.failures.items()]
        sizes = working_copy.sizes(cut)
        self.report = ShrinkReport(
            original_size=sum(original_sizes.values()),
            size=sum(sizes.values()),
            predictors={
                name: PredictorSaving(
                    size=(original_sizes[name], sizes[name]),
                    sentences=_counts(working_copy, name, "sentence", cut),
                    demos=_counts(working_copy, name, "demo", cut),
                )
                for name in working_copy.predictors
            },
            searched_rows=len(rows.searched),
            original_score=original_score,
            score=score,
            certificate=certificate,
            change=change,
            metric_calls=scorer.calls,
            candidates=pruner.tried,
            finished=unfinished is None,
            notices=notices,
        )
        return _compiled(working_copy, cut)

    def _held_out(self, working_copy: WorkingCopy, cut: Cut, scorer: Scorer, rows: list[Row]) -> HeldOut:
        def right(cut: Cut, limit: int) -> list[bool | None]:
            scorer.new_evaluation()
            scores = scorer.scores(working_copy.without(cut), [row.example for row in rows], limit)
            return [None if score is None else score >= self.perfect_score for score in scores]

        before = right(_WHOLE, self.max_metric_calls - len(rows))
        return HeldOut(rows, before, right(cut, self.max_metric_calls) if cut else before)


def _compiled(working_copy: WorkingCopy, cut: Cut) -> Any:
    program = working_copy.without(cut)
    program._compiled = True
    return program


def _counts(
    working_copy: WorkingCopy, predictor: str, kind: Literal["sentence", "demo"], cut: Cut
) -> tuple[int, int]:
    return len(working_copy.kept(predictor, kind, _WHOLE)), len(working_copy.kept(predictor, kind, cut))


def _frozen(student: Any) -> Iterator[str]:
    modules = student.named_sub_modules(dspy.Module)
    if names := [name for name, each in modules if each is not student and getattr(each, "_compiled", False)]:
        yield (
            "DSPy freezes a part that was compiled by itself, so shrink it by itself too: "
            f"{', '.join(names)}."
        )
