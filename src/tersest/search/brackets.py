"""What follows from the lengths ruled out and the witnesses: Psi over rho and tolerance, phi, and cost."""

import math
from collections.abc import Sequence
from typing import Any

from tersest.results.base import RuledOut, Witness
from tersest.results.find import Cheapest, CurvePoint, FrontierPoint, status_of
from tersest.search.objective import Objective
from tersest.search.sweep_accounts import leading
from tersest.search.witnesses import Witnesses

BELOW_ONE = math.nextafter(1, 0)
"""Rho 1 admits every prompt, even one whose need has rounded to 1, so it is a step of its own."""


def decided(levels: Sequence[RuledOut]) -> int:
    """Every prompt shorter than this was run and got a verdict, so the best of them is a witness."""
    return leading(level.exhausted and not level.undecided for level in levels)


def lower_at(levels: Sequence[RuledOut], rho: float) -> int:
    return leading(level.complete or (rho <= level.below_rho and rho < 1) for level in levels)


def frontier(levels: Sequence[RuledOut], witnesses: Sequence[Witness], rho: float) -> list[FrontierPoint]:
    """Each point holds for every rho above the point before it, up to its own."""
    edges = {rho, *(level.below_rho for level in levels), *(witness.rho_needed for witness in witnesses)}
    edges.add(min(rho, BELOW_ONE))
    points: list[FrontierPoint] = []
    for edge in sorted(edges - {0}):
        best = next((witness for witness in witnesses if witness.rho_needed < edge or edge == 1), None)
        point = FrontierPoint(rho=edge, lower=lower_at(levels, edge), **_upper(best))
        if points and (points[-1].lower, points[-1].upper) == (point.lower, point.upper):
            points[-1].rho = edge
        else:
            points.append(point)
    return points


def curve(levels: Sequence[RuledOut], witnesses: Witnesses) -> list[CurvePoint]:
    """Each point holds from its own distance up to the next point's, or to the run's tolerance."""
    points: list[CurvePoint] = []
    for distance in sorted({0, *(witness.distance or 0 for witness in witnesses.ranked)}):
        best = witnesses.within(distance)
        lower = min(decided(levels), len(best.token_ids)) if best else decided(levels)
        point = CurvePoint(distance=distance, lower=lower, **_upper(best))
        if not points or (points[-1].lower, points[-1].upper) != (point.lower, point.upper):
            points.append(point)
    return points


def canonical(levels: Sequence[RuledOut], witnesses: Witnesses) -> Witness | None:
    """phi, the first shortest prompt by token ids, once every prompt up to its length is decided."""
    first = min(
        witnesses.ranked, key=lambda witness: (len(witness.token_ids), witness.token_ids), default=None
    )
    return first if first and (not first.token_ids or len(first.token_ids) < decided(levels)) else None


def cheapest(levels: Sequence[RuledOut], witnesses: Witnesses, objective: Objective) -> Cheapest:
    """A prompt costs at least its length, so one that was not run costs at least `decided`."""
    best, floor = witnesses.cheapest, decided(levels)
    cost = witnesses.cost(best)
    return Cheapest(
        reasoning_cost=objective.reasoning_cost,
        output_cost=objective.output_cost,
        lower=min(cost, floor),
        upper=cost if best else None,
        witness=best,
    )


def bounds(
    lower: int, levels: list[RuledOut], witnesses: Witnesses, rho: float, max_length: int, count: int = 1
) -> dict[str, Any]:
    """The fields of a result that say what is known of Psi, with up to `count` witnesses."""
    best = _upper(witnesses.ranked[0] if witnesses.ranked else None)
    return {
        "status": status_of(lower, best["upper"], max_length),
        "lower": lower,
        **best,
        "ruled_out": levels,
        "witnesses": witnesses.ranked[:count],
        "canonical": canonical(levels, witnesses),
        "frontier": frontier(levels, witnesses.ranked, rho),
    }


def readable(shortest: Witness | None, found: Witness | None) -> dict[str, Any]:
    """The fields of a result that say which witness a person might have typed."""
    if found is None:
        return {"readable": "none-found"}
    return {"readable": "witness"} if found == shortest else {"readable": "likelier", "likelier": found}


def _upper(witness: Witness | None) -> dict[str, Any]:
    return {"upper": len(witness.token_ids) if witness else None, "witness": witness}
