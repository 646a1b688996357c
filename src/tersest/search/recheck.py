"""Testing a stored proof, a prompt at a time, on the plain path."""

from collections.abc import Sequence

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.space import PromptSpace
from tersest.prompts.walks import Walks
from tersest.results.base import RuledOut
from tersest.search.problem import Problem, Verifier
from tersest.targets.base import Verdict

_SPOT_POSITIONS = 500
"""Roughly the work of the spot checks, over all lengths."""
_MOST_SPOTS = 24


class Refuted(Exception):
    """A claim is false, for the reason in the message."""


def spot_check(problem: Problem, levels: Sequence[RuledOut], seed: int) -> int:
    """Replay random prompts that the proof covers on the plain path. Returns how many."""
    space, checked = problem.space, 0
    each = min(_MOST_SPOTS, max(2, _SPOT_POSITIONS // (problem.typical_cost * max(1, len(levels)))))
    for level in levels:
        if level.below_rho > 0:
            covered = PromptSpace(space.model, space.frame, level.below_rho, space.temperature, level.length)
            walks = Walks(covered, each, np.random.default_rng([seed, level.length])).at(level.length)
            for prompt in dict.fromkeys(walk.tokens for walk in walks if walk.weight):
                checked += _require_failure(problem, level, prompt)
    return checked


def covers(space: PromptSpace, level: RuledOut, need: float) -> bool:
    return space.admits(need) if level.complete else need < level.below_rho


def _require_failure(problem: Verifier, level: RuledOut, prompt: Tokens) -> bool:
    """Whether the proof covers `prompt`, which then must fail on the plain path."""
    text = problem.space.frame.text(prompt)
    replayed = None if text is None else problem.replay(text)
    if replayed is None or not covers(problem.space, level, replayed.plausibility.rho_needed):
        return False
    if replayed.reading.verdict is not Verdict.REJECT:
        outcome = "works" if replayed.reading.verdict is Verdict.ACCEPT else "is undecided"
        raise Refuted(f"the prompt {text!r} of length {level.length} {outcome}")
    return True
