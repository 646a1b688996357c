"""Reading an audit's bounds: ratios, verdicts, and thresholds from the controls."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from tersest.results.audit import AuditRow, AuditVerdict, BadRow, Baselines, Flags, Ratio, Summary, Thresholds
from tersest.results.base import Spent, Witness
from tersest.results.effort import Effort

EARLY_WORDS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+").findall
"""What `copied` counted in the first release, whose results must still verify. A mark ended a word."""
_UNLIKE = 1.5
"""A text this many times longer or shorter than the middle control is unlike them, unless a tenth are too."""


def verdict(tokens: int, lower: int, upper: int | None) -> AuditVerdict:
    if upper is not None and upper < tokens:
        return "compressible"
    return "not_compressible" if lower >= tokens else "unknown"


def ratio(tokens: int, lower: int, upper: int | None) -> Ratio:
    return Ratio(
        lower=0 if upper is None else tokens / upper if upper else None,
        upper=tokens / lower if lower else None,
    )


def cue(effort: Effort) -> Witness | None:
    """Rho 1 admits every witness too."""
    found = filter(None, [*effort.witnesses[:1], effort.cue])
    return min(found, key=lambda witness: len(witness.token_ids), default=None)


def cue_ratio(tokens: int, cue: Witness | None) -> float | None:
    return tokens / len(cue.token_ids) if cue and cue.token_ids else None


def controls_needed(false_alarm: float) -> int:
    return math.ceil(1 / Fraction(str(false_alarm))) - 1


def _score(tokens: int, upper: int | None) -> float:
    """A ratio of at most 1 is no evidence at all, so all such count alike."""
    return 1.0 if upper is None else max(1.0, tokens / upper) if upper else math.inf


class Controls:
    """A text exchangeable with n controls beats the kth highest with a chance of at most k / (n + 1)."""

    def __init__(
        self, controls: Sequence[tuple[int, int | None, Baselines | None]], false_alarm: float
    ) -> None:
        """Each control's tokens, upper bound and baselines."""
        self._false_alarm = false_alarm
        self._scores = sorted(_score(tokens, upper) for tokens, upper, _ in controls)
        measured = [found for _, _, found in controls if found]
        lengths = sorted(tokens for tokens, _, _ in controls)
        middle, tenth = lengths[len(lengths) // 2], len(lengths) // 10
        self._lengths = min(middle / _UNLIKE, lengths[tenth]), max(middle * _UNLIKE, lengths[-1 - tenth])
        self._ratio = self._threshold(self._scores)
        self.thresholds = Thresholds(
            false_alarm=false_alarm,
            controls=len(controls),
            ratio=None if self._ratio == math.inf else self._ratio,
            extracted_share=self._threshold([found.extracted_share for found in measured]),
            min_k=self._threshold([found.min_k for found in measured]),
        )

    def enough(self, tokens: int) -> int:
        """The longest witness that gets a text of this length flagged."""
        return next((n for n in range(tokens - 1, 0, -1) if tokens / n > (self._ratio or math.inf)), 0)

    def alike(self, tokens: int) -> bool:
        """Whether the baselines of a text of this length can be compared with the controls'."""
        return self._lengths[0] <= tokens <= self._lengths[1]

    def flags(self, tokens: int, upper: int | None, found: Baselines | None) -> Flags:
        score, bars = _score(tokens, upper), self.thresholds
        found = found if self.alike(tokens) else None
        as_high = len(self._scores) - bisect_left(self._scores, score)
        return Flags(
            ratio=score > (self._ratio or math.inf),
            extraction=found.extracted_share > bars.extracted_share
            if found and bars.extracted_share is not None
            else None,
            min_k=found.min_k > bars.min_k if found and bars.min_k is not None else None,
            p_value=(1 + as_high) / (1 + len(self._scores)),
        )

    def _threshold(self, scores: list[float]) -> float | None:
        rank = int(Fraction(str(self._false_alarm)) * (len(scores) + 1))
        return sorted(scores)[-rank] if rank else None


def summary(
    model: str,
    lines: Sequence[AuditRow | BadRow],
    controls: Sequence[AuditRow | BadRow],
    bars: Thresholds | None,
    sizes: Sequence[int],
    passages: Sequence[Spent],
) -> Summary:
    """`sizes` are the good rows' tokens, less those that the window before has too."""
    rows = [line for line in lines if isinstance(line, AuditRow)]
    verdicts, flags = Counter(row.verdict for row in rows), [row.flags for row in rows if row.flags]
    spent = [line.spent for line in (*lines, *controls) if isinstance(line, AuditRow)] + [*passages]
    sized = list(zip(rows, sizes, strict=True))
    measured = [row.baselines for row in rows if row.baselines]
    return Summary(
        model=model,
        texts=len(rows),
        bad_rows=len(lines) - len(rows),
        compressible=verdicts["compressible"],
        not_compressible=verdicts["not_compressible"],
        unknown=verdicts["unknown"],
        text_tokens=sum(sizes),
        description_length=sum(size if row.upper is None else min(row.upper, size) for row, size in sized),
        description_length_lower=sum(min(row.lower, size) for row, size in sized),
        thresholds=bars,
        flagged=sum(flag.ratio for flag in flags) if bars else None,
        flagged_by_extraction=sum(bool(f.extraction) for f in flags)
        if any(f.extraction is not None for f in flags)
        else None,
        flagged_by_min_k=sum(bool(flag.min_k) for flag in flags)
        if any(f.min_k is not None for f in flags)
        else None,
        extracted=sum(found.extracted for found in measured) if measured else None,
        spent=Spent(
            model_tokens=sum(s.model_tokens for s in spent), seconds=round(sum(s.seconds for s in spent), 4)
        ),
    )
