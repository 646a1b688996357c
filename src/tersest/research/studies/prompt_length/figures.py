"""The experiment's figures and plots, from each problem's graded attempts."""

from collections import defaultdict
from statistics import fmean

from tersest.bounds import pass_from_samples
from tersest.page.blocks import Block, Plot, Point
from tersest.research.studies.kit.lab import Row
from tersest.research.studies.kit.statistics import in_turn, mean, points, ratio_of_sums
from tersest.research.studies.prompt_length.problems import CONDITIONS, SAMPLES
from tersest.results.study import Figure

_CONTRASTS = (
    *((name, "none") for name in CONDITIONS[1:]),
    ("swapped", "linear"),
    ("padded", "linear"),
    ("long", "padded"),
)
_CURVES = CONDITIONS[:4]


def passing(row: Row, condition: str, attempts: int) -> float:
    return pass_from_samples(SAMPLES, sum(row[condition]["right"]), attempts)


def _sound(graded: Row) -> float:
    return fmean(
        right and not error for right, error in zip(graded["right"], graded["first error"], strict=True)
    )


def pass_figures(rows: list[Row]) -> tuple[list[Figure], list[Block]]:
    def rate(name: str, attempts: int) -> Figure:
        return mean(f"{name}: pass@{attempts}", (passing(row, name, attempts) for row in rows), "share")

    ends = {f"pass@{k}": [rate(name, k) for name in CONDITIONS] for k in (1, SAMPLES)}
    changes = []
    for new, old in _CONTRASTS:
        gains = (passing(row, new, 1) - passing(row, old, 1) for row in rows)
        changes.append(mean(f"{new} against {old}: pass@1", gains, "change of share"))
    lengths = [
        mean(f"{name}: prompt tokens", (row[name]["prompt tokens"] for row in rows))
        for name in CONDITIONS[1:]
    ]
    lengths.append(mean("Solution tokens", (row["solution tokens"] for row in rows)))
    cut = [
        mean(f"{name}: outputs that were cut off", (fmean(row[name]["cut off"]) for row in rows), "share")
        for name in CONDITIONS
    ]
    finished = [
        ratio_of_sums(
            f"{name}: right among the outputs that finished",
            ((sum(row[name]["right"]), row[name]["cut off"].count(False)) for row in rows),
        )
        for name in CONDITIONS
    ]
    sound = [
        mean(f"{name}: right in every step", (_sound(row[name]) for row in rows), "share")
        for name in CONDITIONS
    ]
    tries = (1, 2, 5, SAMPLES)
    curves = {name: points(tries, [rate(name, k) for k in tries]) for name in _CURVES}
    return [*ends["pass@1"], *ends[f"pass@{SAMPLES}"], *changes, *sound, *cut, *finished, *lengths], [
        Plot(
            "Problems solved",
            "prompt",
            {k: in_turn(rates) for k, rates in ends.items()},
            True,
            names=CONDITIONS,
        ),
        Plot("pass@k", "attempts", curves, percent=True, x_scale="linear"),
    ]


def error_figures(rows: list[Row]) -> tuple[list[Figure], list[Block]]:
    """Attempts under none and short are paired by their seed."""
    marks, delays, flawless = [], [], []
    fixed: dict[int, list[list[bool]]] = defaultdict(lambda: [[] for _ in rows])
    for index, row in enumerate(rows):
        none, short = row["none"], row["short"]
        wrong = [n for n in range(SAMPLES) if not none["right"][n]]
        erring = [n for n in wrong if none["first error"][n]]
        flawless.append((len(wrong) - len(erring), len(wrong)))
        for n in erring:
            fixed[none["first error"][n]][index].append(short["right"][n])
        if both := [n for n in erring if not short["right"][n] and short["first error"][n]]:
            marks.append(Point(*(fmean(side["first error"][n] for n in both) for side in (none, short))))
            delays.append(marks[-1].y - marks[-1].x)
    places = sorted(fixed)
    repairs = [
        ratio_of_sums(
            f"First errors at step {place} that short fixes", ((sum(f), len(f)) for f in fixed[place])
        )
        for place in places
    ]
    figures = [
        mean("Steps by which short delays the first error", delays),
        *repairs,
        ratio_of_sums("Failures under none with no wrong step", flawless),
    ]
    return figures, [
        Plot(
            "Step of the first error under short",
            "under none",
            {"a problem's mean": marks},
            x_scale="linear",
            scatter=True,
            diagonal=True,
        ),
        Plot(
            "Failures that short fixes",
            "step of the first error",
            {"same seed": points(places, repairs)},
            True,
            "linear",
        ),
    ]
