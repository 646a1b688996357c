"""How often each kind's prompt works when the reply is sampled."""

from collections.abc import Sequence

from tersest.results.find import SuccessRate, WitnessKind
from tersest.search import sampling
from tersest.search.target_problem import TargetProblem

TRIALS = range(4, 30)
"""How many samples of one prompt are worth drawing when the user names no number."""
_TYPICAL_REPLY = 64
_CAUTION = 1.2


def cost_of_a_trial(problem: TargetProblem) -> int:
    return min(problem.typical_cost, _TYPICAL_REPLY + problem.reader.target.verdict_cost)


def rate_kinds(
    problem: TargetProblem, kinds: Sequence[WitnessKind], trials: int, temperature: float, seed: int
) -> None:
    """With no number of `trials`, each gets its share of what is left of the limits."""
    meter = problem.space.model.meter
    started, drawn = meter.tokens, 0
    for left, kind in zip(range(len(kinds), 0, -1), kinds, strict=True):
        # The count rests on what other prompts' samples cost. On its own, the interval would not hold.
        each = (meter.tokens - started + TRIALS.start * cost_of_a_trial(problem)) / (drawn + TRIALS.start)
        count = trials or int(min(max(meter.outlook() / left / each / _CAUTION, TRIALS.start), TRIALS.stop))
        found = sampling.success_rate(problem, tuple(kind.witness.token_ids), count, temperature, seed)
        drawn += count
        if trials or found.undecided < count:
            kind.success_rate = SuccessRate(temperature=temperature, **found.model_dump())
