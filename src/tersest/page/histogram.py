"""The ratios of an audit's texts and controls, counted in bins that all the models share."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tersest.page.entries import Panel
from tersest.results.audit import AuditRow
from tersest.results.find import FindResult

_BINS_PER_DOUBLING = 4
_LEAST_RANGE = (0.5, 4.0)


def histograms(panels: Sequence[Panel]) -> dict[str, Any]:
    """A group's counts are: no witness, one for each pair of edges, unbounded."""
    audits = [(number, panel) for number, panel in enumerate(panels) if panel.source is not None]
    groups = {
        number: (_ratios(panel.searches(control=False)), _ratios(panel.searches(control=True)))
        for number, panel in audits
    }
    limits = {number: panel.summary.thresholds if panel.summary else None for number, panel in audits}
    thresholds = {number: limit.ratio if limit else None for number, limit in limits.items()}
    ratios = [ratio for pair in groups.values() for group in pair for ratio in group]
    used = [_bin(ratio) for ratio in (*ratios, *thresholds.values()) if ratio]
    first = min([_bin(_LEAST_RANGE[0]) + 1, *used])
    bins = range(first, max([_bin(_LEAST_RANGE[1]), *used]) + 1)
    return {
        "edges": [2 ** (edge / _BINS_PER_DOUBLING) for edge in (first - 1, *bins)],
        "models": [
            {
                "panel": number,
                "texts": _counts(texts, bins),
                "controls": _counts(controls, bins),
                "threshold": thresholds[number],
            }
            for number, (texts, controls) in groups.items()
            if texts or controls
        ],
    }


def _ratios(rows: Iterable[FindResult]) -> Counter[float | None]:
    return Counter(row.ratio.lower for row in rows if isinstance(row, AuditRow))


def _bin(ratio: float) -> int:
    """A bin holds its upper edge, so that a ratio of exactly 1 is not drawn on the compressible side."""
    return math.ceil(math.log2(ratio) * _BINS_PER_DOUBLING)


def _counts(ratios: Counter[float | None], bins: range) -> list[int]:
    binned = Counter(_bin(ratio) for ratio in ratios.elements() if ratio)
    return [ratios[0], *(binned[number] for number in bins), ratios[None]]
