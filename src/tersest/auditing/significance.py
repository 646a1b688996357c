"""P-values for `recall` from the controls, and what many of them say together."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from tersest.models.base import Floats
from tersest.results.audit import Compared, Reading
from tersest.results.effort import Screen

Recalls = Mapping[Reading, Floats]
_NEARLY_ALL = 0.75
"""A control with less than this share of a text's length is used only if the others are too few."""
_LEAST_SHARE = 1 / 3
"""A text is not judged by less of it than this."""
_ROUNDING = 1 + 1e-12


def recalls_of(screen: Screen | None) -> Recalls:
    stored = screen.recalls if screen else {}
    return {
        name: np.frombuffer(bytes.fromhex(digits), "<f2").astype(float) for name, digits in stored.items()
    }


def controls_needed(false_alarm: float) -> int:
    return math.ceil(1 / Fraction(str(false_alarm))) - 1


class Conformal:
    """Which controls a text meets, and over how many tokens, depends on lengths and never on scores."""

    def __init__(self, controls: Sequence[Recalls], false_alarm: float) -> None:
        self._controls, self._enough = controls, max(1, min(len(controls), controls_needed(false_alarm)))
        names = {name for control in controls for name in control}
        self._lengths = {name: sorted(len(each[name]) for each in controls if name in each) for name in names}
        self._sums: dict[tuple[Reading, int], list[float]] = {}

    def test(self, text: Recalls) -> tuple[float, Compared] | None:
        """By its first reading for which there are enough like controls. Ties count against it."""
        for name, own in text.items():
            if len(lengths := self._lengths.get(name, [])) < self._enough:
                continue
            shortest = min(_NEARLY_ALL * len(own), lengths[-self._enough])
            if (cut := min(len(own), lengths[bisect_left(lengths, shortest)])) < _LEAST_SHARE * len(own):
                continue
            if (name, cut) not in self._sums:
                alike = (each[name] for each in self._controls if len(each.get(name, ())) >= cut)
                self._sums[name, cut] = sorted(float(each[:cut].sum()) for each in alike)
            sums = self._sums[name, cut]
            as_high = len(sums) - bisect_left(sums, own[:cut].sum())
            return (1 + as_high) / (1 + len(sums)), Compared(
                reading=name,
                tokens=cut,
                controls=len(sums),
                recall=round(float(own[:cut].mean()), 6),
                best_control=round(sums[-1] / cut, 6),
                too_short=len(lengths) - len(sums),
                unlike=len(self._controls) - len(lengths),
            )
        return None


def at_most(p_value: float, rate: float) -> bool:
    return p_value <= rate * _ROUNDING


def discovery_bar(p_values: Sequence[float], rate: float) -> float:
    """The largest p-value on the list of Benjamini and Hochberg, or 0 if that is empty."""
    ranked = enumerate(sorted(p_values), 1)
    return max((p for rank, p in ranked if at_most(p, rate * rank / len(p_values))), default=0)


def simes(p_values: Sequence[float]) -> float:
    """One p-value for the claim that none of them is of a text that the model has seen."""
    return min(p * len(p_values) / rank for rank, p in enumerate(sorted(p_values), 1))


def controls_for_a_list(texts: int, listed: int, rate: float) -> int:
    """So that `listed` texts above every control would pass."""
    return max(1, math.ceil(Fraction(texts, max(1, listed)) / Fraction(str(rate))) - 1)
