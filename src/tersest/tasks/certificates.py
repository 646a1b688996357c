"""A bound on accuracy with the conditions under which it holds."""

from collections.abc import Iterable, Sequence

from tersest.bounds import Method, Price, lower_bound, paired_interval, rows_needed
from tersest.results.tasks import Certificate, Change, PairedCounts, Repeats

HELD_OUT = "Nothing about the prompt was chosen on these rows, and no other prompt was preferred after them."
BY_LENGTH = "The prompt may have been tuned on these rows, since its length is paid for."
BY_CAP = "The prompt may have been tuned on these rows, but the cap on its length was fixed before them."
BY_PRIOR = (
    "The prompt may have been tuned on these rows. The prior sums to at most 1, with the end of the prompt "
    "counted, and owes nothing to the rows: it was not fitted to them, shown them, or chosen on them."
)
_INDEPENDENT = "The rows are independent draws from the same distribution as the new data."
_EITHER_WAY = (
    "The rows as they come, or else the distinct rows, are independent draws from the same distribution as "
    "the new data."
)
_FIXED = (
    "The model, the text around the prompt, the grading rule, delta and the method were fixed beforehand."
)
_WORTH_HAVING = 0.5


def repeats(traffic: Sequence[bool], distinct: Sequence[bool]) -> Repeats:
    """From whether each row passed."""
    return Repeats(
        rows=len(traffic), correct=sum(traffic), distinct_rows=len(distinct), distinct_correct=sum(distinct)
    )


def certificate(
    correct: int,
    total: int,
    delta: float,
    price: Price,
    condition: str,
    method: Method | str = "binomial",
    repeats: Repeats | None = None,
) -> Certificate:
    """With the method `best`, the highest bound, each at an equal share of `delta`."""
    methods = [name for name in price.methods if method in (name, "best")]
    share = delta / len(methods)
    lower, name = max((lower_bound(name, correct, total, share, price), name) for name in methods)
    conditions = [_EITHER_WAY if repeats else _INDEPENDENT, condition, _FIXED]
    if len(methods) > 1:
        conditions.append(
            f"The best of {len(methods)} methods was taken, so each had a delta of {share:.3g}."
        )
    return Certificate(
        lower=lower,
        method=name,
        delta=delta,
        correct=correct,
        total=total,
        cost=price.cost,
        conditions=conditions,
        repeats=repeats,
    )


def too_few(total: int, delta: float, price: Price) -> list[str]:
    """A notice, if not even a perfect score on so many rows would certify much."""
    most = lower_bound("binomial", total, total, delta, price)
    if most >= _WORTH_HAVING:
        return []
    needed = rows_needed("binomial", 1 - _WORTH_HAVING, 1, delta, price)
    return [
        f"Too few rows to certify: {total:,} would give at most {most:.2f} even if all were right"
        + (f", at a cost of {price.cost:.1f} nats" if price.cost else "")
        + (f". A bound of {_WORTH_HAVING} takes at least {needed:,}." if needed else ".")
    ]


def change(
    before: Iterable[bool | None], after: Iterable[bool | None], distinct: Change | None = None
) -> Change | None:
    """From whether each row passed, on the rows that both have. `distinct` is the change without repeats."""
    rows = [(bool(old), bool(new)) for old, new in zip(before, after, strict=False)]
    if not rows:
        return None
    gained, lost, both = (rows.count(kind) for kind in ((False, True), (True, False), (True, True)))
    low, high = paired_interval(gained, lost, len(rows), distinct.rows if distinct else None)
    return Change(
        rows=len(rows),
        before=(both + lost) / len(rows),
        after=(both + gained) / len(rows),
        gained=gained,
        lost=lost,
        change=(gained - lost) / len(rows),
        low=low,
        high=high,
        distinct=PairedCounts(**distinct.model_dump(include={*PairedCounts.model_fields}))
        if distinct
        else None,
    )
