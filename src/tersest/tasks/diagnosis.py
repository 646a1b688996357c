"""From a diagnosis's measurements to its curves, and to a plain reading of them."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from tersest.bounds import mean_interval, share_interval
from tersest.page.words import percent, points
from tersest.results.tasks import DiagnoseResult, FadePoint, LengthPoint, Mean
from tersest.tasks.certificates import change
from tersest.tasks.probes import Measurement

Measured = dict[str, dict[int, Measurement]]
"""By prompt, and then by row."""
_FEWEST_FOR_A_TREND = 3


def length_point(
    series: Literal["content", "padding"], prompt: str, tokens: int, column: Sequence[Measurement]
) -> LengthPoint:
    correct = sum(row.passed for row in column)
    low, high = share_interval(correct, len(column))
    return LengthPoint(
        series=series,
        prompt=prompt,
        tokens=tokens,
        accuracy=Mean(value=correct / len(column), low=low, high=high, rows=len(column)),
        nll=_mean([row.nll for row in column]),
        nnll=_mean([row.nnll for row in column]),
        pass_at_k=_mean([row.pass_at_k for row in column], most=1),
        query_gap=_mean(gaps) if (gaps := _gaps(column)) else None,
    )


def fading(column: Sequence[Measurement]) -> list[FadePoint]:
    """At the first token, the second, and then over stretches that double."""
    found, first, last = [], 1, 1
    while reached := [row.effects[first - 1 : last] for row in column if len(row.effects) >= first]:
        effect = _mean(list(map(fmean, reached)), most=1)
        found.append(FadePoint(first=first, last=first + max(map(len, reached)) - 1, effect=effect))
        first, last = last + 1, 2 * last
    return found


def reading(result: DiagnoseResult, columns: dict[str, list[Measurement]], what: str) -> list[str]:
    content = [point for point in result.points if point.series == "content"]
    bare, whole, longest = content[0], content[-1], result.points[-1]
    lines = []
    if whole is not bare:
        lines.append(f"With {what} ({whole.tokens:,} tokens) against none: {_compared(bare, whole, columns)}")
    if (best := max(content, key=lambda point: point.accuracy.value)) not in (bare, whole):
        lines.append(
            f"The highest accuracy, {percent(best.accuracy.value)}, came at {best.tokens:,} tokens. "
            "It is the best of several on the same rows, so expect less on new ones."
        )
    if longest is not whole:
        lines.append(
            f"With neutral text added, to {longest.tokens:,} tokens: {_compared(whole, longest, columns)}"
        )
        lines += _drowning(whole, longest, columns)
    lines += _fading(result.fading)
    return [
        *lines,
        "These are measurements of this model on these rows. The theory gives no threshold for it.",
    ]


def _compared(before: LengthPoint, after: LengthPoint, columns: dict[str, list[Measurement]]) -> str:
    found = change(*([row.passed for row in columns[point.prompt]] for point in (before, after)))
    assert found is not None
    verdict = "a gain" if found.low > 0 else "a loss" if found.high < 0 else "no clear change"
    return (
        f"accuracy goes from {percent(found.before)} to {percent(found.after)}, {verdict} (95% interval "
        f"{points(found.low)} to {points(found.high)} points). The loss goes from {before.nll.value:.2f} to "
        f"{after.nll.value:.2f} nats."
    )


def _drowning(
    whole: LengthPoint, longest: LengthPoint, columns: dict[str, list[Measurement]]
) -> Iterator[str]:
    if whole.query_gap and longest.query_gap:
        before, after = (_gaps(columns[point.prompt]) for point in (whole, longest))
        shifts = [new - old for old, new in zip(before, after, strict=True)]
        low, high = mean_interval(shifts) if len(shifts) > 1 else (0, 0)
        verdict = "less" if high < 0 else "more" if low > 0 else "about as much, as far as these rows show"
        yield (
            f"Swapping in another row's query moves an answer's loss by {whole.query_gap.value:.2f} nats, "
            f"and by {longest.query_gap.value:.2f} under the padding: the query then matters {verdict}."
        )


def _fading(curve: list[FadePoint]) -> Iterator[str]:
    curve = [point for point in curve if point.effect.rows >= _FEWEST_FOR_A_TREND]
    if len(curve) > 1:
        first, last = curve[0], curve[-1]
        place = f"token {last.first}" if last.first == last.last else f"tokens {last.first} to {last.last}"
        yield (
            f"The prompt moves {percent(first.effect.value)} of the probability at the answer's first token, "
            f"and {percent(last.effect.value)} at {place} ({last.effect.rows:,} rows reach that far)."
            + " These answers are too short to show fading."
            * (len(curve) <= _FEWEST_FOR_A_TREND)
        )


def _gaps(column: Sequence[Measurement]) -> list[float]:
    """One for each couple, since its two swaps are not independent."""
    couples = zip(column[::2], column[1::2], strict=True)
    return [
        (a.query_gap + b.query_gap) / 2
        for a, b in couples
        if a.query_gap is not None and b.query_gap is not None
    ]


def _mean(values: Sequence[float], most: float = float("inf")) -> Mean:
    """Of values that lie between 0 and `most`."""
    if len(values) < 2:
        return Mean(value=fmean(values), low=None, high=None, rows=len(values))
    low, high = mean_interval(values)
    return Mean(value=fmean(values), low=max(0, low), high=min(most, high), rows=len(values))
