"""A result of `study`, in words."""

from collections.abc import Iterator, Sequence

from tersest.page.blocks import Block, Facts, Gist, Plot, Prose, Table
from tersest.page.words import percent, points, rounded, spending
from tersest.results.study import Figure, StudyResult


def study_blocks(result: StudyResult, exhibits: Sequence[Block] = ()) -> Iterator[Block]:
    budget = f", {result.budget:,} model tokens a search" if result.budget else ""
    yield Facts(
        [
            ("Question", Gist(result.question)),
            ("Model", result.model + (f", with {result.helper}" if result.helper else "")),
            ("Size", f"{result.size:,}, seed {result.seed}{budget}"),
            ("Spent", Gist(spending(result.spent))),
        ]
    )
    yield from (plot for plot in exhibits if isinstance(plot, Plot) and any(plot.series.values()))
    header = ["value", "95% interval", "items", "figure"]
    yield Table("Figures", header, list(map(_figure, result.figures)))
    yield from (block for block in exhibits if not isinstance(block, Plot))
    yield Prose("Method", result.method)
    yield Prose("Limits", result.limits)


def _figure(figure: Figure) -> list[str]:
    def shown(value: float) -> str:
        if figure.unit == "number":
            return rounded(value, 3)
        return percent(value) if figure.unit == "share" else f"{points(value)} pts"

    value = "unknown" if figure.value is None else shown(figure.value)
    low, high = figure.low, figure.high
    interval = "" if low is None or high is None else f"{shown(low).removesuffix(' pts')} to {shown(high)}"
    return [value, interval, f"{figure.count:,}", figure.name]
