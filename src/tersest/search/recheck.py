"""Testing a stored proof. Its lower bound is checked with none of the ledger's accounting."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.enumeration import Enumeration
from tersest.prompts.space import PromptSpace
from tersest.prompts.walks import Walks
from tersest.results.base import RuledOut
from tersest.search.ledger import Ledger
from tersest.search.objective import Objective
from tersest.search.problem import Problem
from tersest.search.sweep import Sweep
from tersest.targets.base import Verdict

_SPOT_POSITIONS = 500
"""Roughly the work of the spot checks, over all lengths."""
_MOST_SPOTS = 24
# Rounding may carry a prompt across the nucleus's edge, and so into or out of a count.
_COUNT_SLACK = 0.002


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


def redo(problem: Problem, levels: Sequence[RuledOut]) -> list[tuple[int, int]]:
    """Run every prompt that the proof covers. For each length: how many, and how many the cap cut off."""
    enumeration, counts = Enumeration(problem.space.children), []
    for level in levels:
        counts.append(_redo_level(problem, enumeration, level))
        enumeration.advance()
    return counts


def _redo_level(problem: Problem, enumeration: Enumeration, level: RuledOut) -> tuple[int, int]:
    space, count, capped = problem.space, 0, 0

    def prompts() -> Iterator[Tokens]:
        nonlocal count
        while enumeration.frontier < (math.inf if level.complete else level.below_rho):
            entry = enumeration.pop()
            if entry is not None and space.frame.text(entry.tokens) is not None:
                count += _covers(space, level, entry.need)
                if count > level.prompts * (1 + _COUNT_SLACK):
                    raise Refuted(
                        f"length {level.length} has more than the {level.prompts:,} prompts claimed"
                    )
                yield entry.tokens

    for decisions in problem.decide(prompts()):
        for decision in decisions:
            capped += decision.capped
            if decision.verdict is not Verdict.REJECT:
                _require_failure(problem, level, decision.prompt)
    if level.complete and count < level.prompts * (1 - _COUNT_SLACK):
        raise Refuted(f"length {level.length} has {count:,} prompts, not {level.prompts:,}")
    return count, capped


def _covers(space: PromptSpace, level: RuledOut, need: float) -> bool:
    return space.admits(need) if level.complete else need < level.below_rho


def _require_failure(problem: Problem, level: RuledOut, prompt: Tokens) -> bool:
    """Whether the proof covers `prompt`, which then must fail on the plain path."""
    text = problem.space.frame.text(prompt)
    replayed = None if text is None else problem.replay(text)
    if replayed is None or not _covers(problem.space, level, replayed.plausibility.rho_needed):
        return False
    if replayed.reading.verdict is not Verdict.REJECT:
        outcome = "works" if replayed.reading.verdict is Verdict.ACCEPT else "is undecided"
        raise Refuted(f"the prompt {text!r} of length {level.length} {outcome}")
    return True


def witnesses_below(problem: Problem, length: int, objective: Objective) -> Ledger:
    """A fresh sweep of every prompt shorter than `length`, for the claims that rest on its witnesses."""
    ledger = Ledger(problem, objective)
    steps = Sweep(problem, ledger, seed=0).steps()
    while ledger.swept < length:
        next(steps, None)
    return ledger
