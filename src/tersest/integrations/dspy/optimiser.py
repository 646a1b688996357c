"""The optimiser: which rows are searched and which held out, and the report."""

import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from tersest.bounds import Price
from tersest.errors import InputError
from tersest.integrations.dspy.draft import Cut, Draft
from tersest.integrations.dspy.pruning import Pruner
from tersest.integrations.dspy.scoring import Scorer
from tersest.results.base import Record
from tersest.results.tasks import Certificate, Change
from tersest.tasks import certificates
from tersest.tasks.pairs import Pair, distinct, quoted_in, unseen

_FEWEST_SEARCHED = 20
_PASSES = 8
"""The budget should pay for so many passes over the searched rows."""
_UNSEEN_BEFORE = "No earlier optimiser, such as GEPA, was given these rows, as its trainset or its valset."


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
    """In that share, on the held-out rows."""
    metric_calls: int
    candidates: int
    finished: bool
    """Every cut was tried within the budget."""
    notices: list[str]

    def __str__(self) -> str:
        lines = [
            f"Size {self.original_size:,} -> {self.size:,}. Score {self.original_score:.3f} -> "
            f"{self.score:.3f} on {self.searched_rows:,} searched rows. Metric calls: {self.metric_calls:,}."
        ]
        if self.certificate and self.change:
            lines.append(
                f"Right on {self.change.before:.1%} -> {self.change.after:.1%} of {self.change.rows:,} "
                "held-out "
                f"rows, so on at least {self.certificate.lower:.1%} of new ones, at delta "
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
        seed: int = 0,
    ) -> None:
        super().__init__()
        limits: dict[str, tuple[Any, Callable[[Any], bool]]] = {
            "max_metric_calls": (max_metric_calls, lambda value: isinstance(value, int) and value > 0),
            "perfect_score": (perfect_score, lambda value: value > 0),
            "delta": (delta, lambda value: 0 < value < 1),
            "num_threads": (1 if num_threads is None else num_threads, lambda value: value >= 1),
        }
        for name, (value, fits) in limits.items():
            if not isinstance(value, int | float) or not fits(value):
                raise InputError(f"{name} cannot be {value!r:.60}.")
        self.metric, self.max_metric_calls, self.perfect_score = metric, max_metric_calls, perfect_score
        self.keep = (keep,) if isinstance(keep, str) else tuple(keep)
        self.count, self.delta, self.num_threads, self.seed = count, delta, num_threads, seed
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
        draft, scorer = Draft(student, self.keep, self.count), Scorer(self.metric, self.num_threads)
        notices, whole = list(_frozen(student)), Cut()
        original_sizes = draft.sizes(whole)
        searched, held_out = self._divided(
            draft, _rows(trainset, "trainset"), _rows(valset or (), "valset"), notices
        )
        pruner = Pruner(
            draft, scorer, searched, self.max_metric_calls - 2 * len(held_out), self.perfect_score
        )
        if hopeless := max(pruner.original) <= 0:
            notices.append("The program scores nothing on the searched rows, so no cut can be judged.")
        elif not (finished := pruner.prune()):
            notices.append("max_metric_calls ran out before every cut was tried.")
        cut = pruner.cut
        before = self._right(scorer, draft.without(whole), held_out)
        after = self._right(scorer, draft.without(cut), held_out) if cut else before
        change, sizes = certificates.change(before, after), (original_sizes, draft.sizes(cut))
        if not cut and not hopeless:
            notices.append("Nothing smaller was shown to be as good, so this is a copy of the original.")
        if change and change.high < 0:
            notices.append("On the held-out rows the smaller program is clearly worse. Keep the original.")
        notices += [
            f"Runs that raised {name}, and so scored 0: {runs:,}." for name, runs in scorer.failures.items()
        ]
        self.report = ShrinkReport(
            original_size=sum(sizes[0].values()),
            size=sum(sizes[1].values()),
            predictors={
                name: PredictorSaving(
                    size=(sizes[0][name], sizes[1][name]),
                    sentences=(
                        len(draft.kept(name, "sentence", whole)),
                        len(draft.kept(name, "sentence", cut)),
                    ),
                    demos=(len(draft.kept(name, "demo", whole)), len(draft.kept(name, "demo", cut))),
                )
                for name in draft.predictors
            },
            searched_rows=len(searched),
            original_score=fmean(pruner.original),
            score=fmean(pruner.scores),
            certificate=self._certificate(after),
            change=change,
            metric_calls=scorer.calls,
            candidates=pruner.tried,
            finished=not hopeless and finished,
            notices=notices,
        )
        program = draft.without(cut)
        program._compiled = True
        return program

    def _divided(
        self, draft: Draft, train: list[Pair], val: list[Pair], notices: list[str]
    ) -> tuple[list[Any], list[Any]]:
        """How many rows are searched and held out is fixed here, before any is run."""
        if not train:
            raise InputError("trainset is empty.")
        shuffler = random.Random(self.seed)
        train, val = (shuffler.sample(rows, len(rows)) for rows in (train, val))
        fresh = unseen(val, [*train, *_shown(draft, val)])
        if len(fresh) < len(val):
            notices.append(
                f"Left out of valset: {len(val) - len(fresh):,} rows that are in trainset, a demo or the "
                "instructions."
            )
        held_out = fresh[: self.max_metric_calls // 4]
        left = self.max_metric_calls - 2 * len(held_out)
        # A row that is a demo needs that demo more than new rows do.
        novel = unseen(train, _shown(draft, train))
        train = novel if len(novel) >= _FEWEST_SEARCHED else train
        searched = train[: max(_FEWEST_SEARCHED, left // _PASSES)]
        if left < 2 * len(searched):
            raise InputError(
                f"max_metric_calls={self.max_metric_calls} is too few to try one cut. "
                f"Give at least {2 * len(searched) + 2 * min(len(fresh), len(searched)):,}."
            )
        for name, used, whole in (("trainset", searched, train), ("valset", held_out, fresh)):
            if len(used) < len(whole):
                notices.append(
                    f"max_metric_calls pays for only {len(used):,} of {len(whole):,} rows of {name}."
                )
        if not held_out:
            notices.append("There is no certificate. Give a valset of rows that no optimiser has seen.")
        return [pair.values["example"] for pair in searched], [pair.values["example"] for pair in held_out]

    def _right(self, scorer: Scorer, program: Any, rows: list[Any]) -> list[bool]:
        return [score >= self.perfect_score for score in scorer.scores(program, rows)] if rows else []

    def _certificate(self, right: list[bool]) -> Certificate | None:
        if not right:
            return None
        certificate = certificates.certificate(
            sum(right), len(right), self.delta, Price(), certificates.HELD_OUT
        )
        certificate.conditions += [_UNSEEN_BEFORE, certificates.DISTINCT]
        return certificate


def _rows(examples: Sequence[Any], name: str) -> list[Pair]:
    """The distinct examples, as pairs, so that overlap is found as it is in any data set."""
    pairs = []
    for number, example in enumerate(examples, 1):
        if not isinstance(example, dspy.Example) or example._input_keys is None:
            raise InputError(f"Item {number} of {name} must be a dspy.Example, marked by with_inputs().")
        inputs, labels = ("\n".join(map(str, part.values())) for part in (example.inputs(), example.labels()))
        pairs.append(Pair(inputs, labels, values={"example": example}))
    return distinct(pairs)


def _shown(draft: Draft, rows: list[Pair]) -> list[Pair]:
    """The rows that the instructions quote, or whose inputs a demo has."""

    def is_demo(row: Pair) -> bool:
        inputs = row.values["example"].inputs().items()
        shared = ([demo[key] == value for key, value in inputs if key in demo] for demo in draft.demos)
        return any(same and all(same) for same in shared)

    return [*quoted_in(draft.instructions, rows), *filter(is_demo, rows)]


def _frozen(student: Any) -> Iterator[str]:
    modules = student.named_sub_modules(dspy.Module)
    if names := [name for name, each in modules if each is not student and getattr(each, "_compiled", False)]:
        yield (
            "DSPy freezes a part that was compiled by itself, so shrink it by itself too: "
            f"{', '.join(names)}."
        )
