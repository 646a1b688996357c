"""How often each kind's prompt works when the reply is sampled. All are sampled in shared batches."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.results.find import SuccessRate, WitnessKind
from tersest.search.sampling import chance, sampled_outputs
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict

FIRST_TRIALS, MOST_TRIALS = 4, 30
"""Of one prompt, when the user names no number."""
_TYPICAL_REPLY = 64
_CAUTION = 1.1


@dataclass
class _Tally:
    prompt: Tokens
    trials: int = 0
    positions: int = 0
    verdicts: Counter[Verdict] = field(default_factory=Counter)


def cost_of_a_trial(problem: TargetProblem) -> int:
    return min(problem.typical_cost, _TYPICAL_REPLY + problem.reader.target.verdict_cost)


def rate_kinds(
    problem: TargetProblem, kinds: Sequence[WitnessKind], trials: int, temperature: float, seed: int
) -> None:
    """With no number of `trials`, a few are drawn first, to tell how many more the limits will pay for."""
    tallies, random = [_Tally(tuple(k.witness.token_ids)) for k in kinds], np.random.default_rng([seed, 6])
    with suppress(Exhausted):
        _draw(problem, tallies, [trials or FIRST_TRIALS] * len(tallies), temperature, random)
        if not trials:
            _draw(problem, tallies, _further(problem, tallies), temperature, random)
    for kind, tally in zip(kinds, tallies, strict=True):
        if trials or tally.verdicts:
            found = chance(tally.verdicts[Verdict.ACCEPT], tally.verdicts[Verdict.REJECT], tally.trials)
            kind.success_rate = SuccessRate(temperature=temperature, **found.model_dump())


def _further(problem: TargetProblem, tallies: Sequence[_Tally]) -> list[int]:
    """A reply's length hints at its verdict, so a prompt's count rests only on what the others' cost."""
    total, drawn = sum(tally.positions for tally in tallies), FIRST_TRIALS * (len(tallies) - 1)
    funds, counts = problem.space.model.meter.outlook() + total, []
    for tally in tallies:
        each = (total - tally.positions + cost_of_a_trial(problem)) / (drawn + 1)
        counts.append(max(0, int(min(funds / len(tallies) / each / _CAUTION, MOST_TRIALS)) - FIRST_TRIALS))
    return counts


def _draw(
    problem: TargetProblem,
    tallies: Sequence[_Tally],
    counts: Sequence[int],
    temperature: float,
    random: np.random.Generator,
) -> None:
    """The prompts take turns, so that a limit cuts them all alike."""
    space, owners = problem.space, []
    for tally, count in zip(tallies, counts, strict=True):
        tally.trials += count
        owners += [(turn, tally, space.frame.context(tally.prompt)) for turn in range(count)]
    owners.sort(key=lambda owner: owner[0])
    jobs = [(context, int(random.integers(2**30))) for _, _, context in owners]
    for index, output in sampled_outputs(space.model, jobs, problem.reader, temperature):
        tally = owners[index][1]
        tally.verdicts[problem.reader_for(tally.prompt).read(output).verdict] += 1
        tally.positions += len(output) + problem.reader.target.verdict_cost
