"""Runs each theorem of the paper on seeded instances of its construction."""

from collections.abc import Callable, Iterator

import numpy as np

from tersest.errors import InputError
from tersest.research.theory import claims_bounds, claims_built, claims_length
from tersest.research.theory.evidence import Claim, Curve, Evidence

Check = Callable[[np.random.Generator, int], Iterator[Claim | Curve]]

CHECKS: dict[str, Check] = {
    "repeats": claims_length.repeats,
    "reduction": claims_built.reduction,
    "reachable": claims_built.reachable,
    "unreachable": claims_length.unreachable,
    "fading": claims_length.fading,
    "domination": claims_length.domination,
    "drowning": claims_built.drowning,
    "lasting": claims_built.lasting,
    "discerning": claims_built.discerning,
    "counting": claims_bounds.counting,
    "generalisation": claims_bounds.generalisation,
    "overfitting": claims_bounds.overfitting,
    "passing": claims_bounds.passing,
}


def run_check(name: str, seed: int, size: int) -> Evidence:
    """One of `CHECKS`. Each has its own random stream, so none depends on which others ran."""
    if size < 1:
        raise InputError("A claim needs at least one instance.")
    found = list(CHECKS[name](np.random.default_rng([seed, *name.encode()]), size))
    return Evidence(
        [each for each in found if isinstance(each, Claim)],
        [each for each in found if isinstance(each, Curve)],
    )
