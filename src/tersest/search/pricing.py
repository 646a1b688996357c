"""What a proof would cost before it is begun, and what would make it affordable."""

import time
from dataclasses import dataclass

import numpy as np

from tersest.models.base import Rollout
from tersest.models.reductions import winners
from tersest.prompts.space import PromptSpace
from tersest.prompts.walks import Walks
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Anything
from tersest.targets.reader import Reader

RHO_LADDER = (0.5, 0.9, 0.95, 0.99, 0.999, 0.9999)
_WALKS = 16
_PILOT_PROMPTS = 8
_TIMED_PROMPTS = 40
_SAFETY = 0.7
"""The share of the budget that advice plans to use, since counts are estimates."""


@dataclass(frozen=True)
class Quote:
    model_tokens: float
    """At least this, if the count was given up on."""
    affordable: bool
    max_output: int | None = None
    rho: float | None = None


def positions_per_second(space: PromptSpace) -> float:
    """From one full batch of one-token prompts."""
    contexts = [
        space.frame.context((int(token),))
        for token in np.flatnonzero(space.vocabulary.usable)[:_TIMED_PROMPTS]
    ]
    meter = space.model.meter
    tokens, started = meter.tokens, time.perf_counter()
    if space.model.server:  # it is the server's pace that counts, and it may give no logits
        glimpse = Reader(Anything(), space.vocabulary, space.model.info, max_output=1)
        list(space.model.rollouts((Rollout(0, context) for context in contexts), glimpse))
    else:
        list(space.model.read(contexts, [1] * len(contexts), winners))
    return max(1, meter.tokens - tokens) / (time.perf_counter() - started)


def quote(problem: TargetProblem, below: int, seed: int, workers: int) -> Quote:
    """The price of running every plausible prompt shorter than `below`."""
    space, meter = problem.space, problem.space.model.meter
    random = np.random.default_rng([seed, 4])
    fixed = len(space.frame.suffix) + 1 + problem.reader.target.verdict_cost

    def count(rho: float) -> tuple[float, Walks]:
        walks = Walks(
            PromptSpace(space.model, space.frame, rho, space.temperature, below), _WALKS, random, detail="top"
        )
        total = float(space.frame.takes_empty)
        for length in range(1, below):
            total += (counted := walks.count(length))
            if not counted or total > 1e15:
                break
        return total, walks

    prompts, walks = count(space.rho)
    funds = meter.left
    if meter.time_limit < float("inf"):
        funds = min(funds, workers * positions_per_second(space) * (meter.time_limit - meter.seconds))
    each = _pilot(problem, walks, funds) if prompts * (fixed + problem.reader.longest) > funds else None
    each = each or problem.typical_cost + 1
    if prompts * each <= funds:
        return Quote(prompts * each, affordable=True)
    cap = int(_SAFETY * funds / prompts) - fixed + 1
    rhos = (rho for rho in reversed(RHO_LADDER) if rho < space.rho)
    return Quote(
        prompts * each,
        affordable=False,
        max_output=cap if 1 <= cap < problem.reader.max_output and not problem.reader.trace else None,
        rho=next((rho for rho in rhos if count(rho)[0] * each <= _SAFETY * funds), None),
    )


def _pilot(problem: TargetProblem, walks: Walks, funds: float) -> float | None:
    """The positions that a few real prompts take each, if a tenth of the funds pays for them."""
    meter = problem.space.model.meter
    count = min(_PILOT_PROMPTS, int(funds / 10 / problem.typical_cost))
    prompts = list(dict.fromkeys(walk.tokens for walk in walks.at(walks.depth) if walk.weight))[-count:]
    if not count or not prompts:
        return None
    list(problem.space.next_rows([()], winners, "top"))  # the shared prefix is paid for once
    before = meter.tokens
    list(problem.decide(prompts))
    return max(len(problem.space.frame.suffix) + 1, (meter.tokens - before) / len(prompts))
