"""The claims that some model does something, on the models built for them."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tersest.models.base import Tokens
from tersest.research.theory import limits, memoriser
from tersest.research.theory.evidence import Claim, Curve
from tersest.research.theory.formula import random_formula
from tersest.research.theory.linear import Discerning, Lasting
from tersest.research.theory.reduction import THRESHOLD, Reduction
from tersest.research.theory.samples import random_tokens
from tersest.research.theory.transformer import length_budget

_VARIABLES = 4


def reduction(random: np.random.Generator, size: int) -> Iterator[Claim]:
    by_loss, by_output, by_least, satisfiable = [], [], [], 0
    for _ in range(size):
        formula = random_formula(random, _VARIABLES, int(random.integers(10, 36)))
        built = Reduction(formula, budget=3 * _VARIABLES)
        prompts = [
            _disguised(true, built, random)
            for count in range(_VARIABLES + 1)
            for true in combinations(range(1, _VARIABLES + 1), count)
        ]
        truths = [formula.satisfied_by(built.assignment(prompt)) for prompt in prompts]
        losses = [built.loss(prompt) for prompt in prompts]
        outputs = [built.model.greedy(prompt + built.query, len(built.answer) + 1) for prompt in prompts]
        by_loss.append(truths == [loss <= THRESHOLD for loss in losses])
        by_output.append(truths == [output == built.answer for output in outputs])
        by_least.append(truths[int(np.argmin(losses))] == any(truths))
        satisfiable += any(truths)
    measured = (
        f"All {2**_VARIABLES} assignments of each formula, shuffled among repeats and clause tokens. "
        f"{satisfiable} of {size} formulas were satisfiable."
    )
    yield Claim.of(
        "Thm 4.2, Cor 4.3",
        "A prompt's loss is at most ln 2 just if it satisfies the formula.",
        measured,
        by_loss,
    )
    yield Claim.of(
        "Cor 4.5", "The prompt of least loss satisfies the formula if any does.", measured, by_least
    )
    yield Claim.of(
        "Props 4.6, B.2, Cor B.4",
        "Greedy decoding gives the answer just if the prompt satisfies the formula.",
        measured,
        by_output,
    )


def _disguised(true: Tokens, built: Reduction, random: np.random.Generator) -> Tokens:
    extra = random.choice([*true, *built.answer], random.integers(built.budget - len(true) + 1))
    return tuple(random.permutation([*true, *extra]).astype(int).tolist())


def reachable(random: np.random.Generator, size: int) -> Iterator[Claim]:
    longest, shares, fits = 2, [], []
    budget = length_budget(longest, memoriser.reachable_scale(2, longest, 3), 1)
    for _ in range(size):
        loss = 10 ** random.uniform(-3, 0)
        queries = [(first, *random_tokens(random, int(random.integers(2)))) for first in (1, 2)]
        tasks = memoriser.every_task(queries, longest, 3)
        lead = memoriser.lead_for(loss, longest, 3)
        model = memoriser.memoriser(memoriser.answering_table(tasks), 3, random, lead)
        shares.append(max(model.loss(prompt, task) for prompt, task in tasks.items()) / loss)
        fits.append(max(map(len, tasks)) <= budget)
    yield Claim.of(
        "Prop 5.1",
        "One model reaches any loss on every choice of bounded answers, with a prompt for each.",
        f"Over all {len(tasks)} ways to answer two queries, the worst loss was "
        f"{max(shares):.5f} of that asked.",
        (share <= 1 and fit for share, fit in zip(shares, fits, strict=True)),
    )


def drowning(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    model, lengths = limits.drowned_model(), [4, 16, 64, 256, 1024, 4096]
    floor = limits.drowned_floor([query for query, _ in limits.DROWNED_TASK])
    losses = [
        [model.loss(random_tokens(random, length), limits.DROWNED_TASK) for _ in range(size)]
        for length in lengths
    ]
    best = [[model.loss((3,) * length, limits.DROWNED_TASK)] for length in lengths]
    yield Claim.of(
        "Prop 5.10",
        "After a long prompt, the loss is no better than guessing among queries of one length.",
        f"A loss of {model.loss((), limits.DROWNED_TASK):.1e} unprompted was at least "
        f"{min(losses[-1] + best[-1]):.4f} after {lengths[-1]:,} tokens. "
        f"The floor is {floor:.4f}, less 0.01.",
        (min(loss, best[-1][0]) >= floor - 0.01 for loss in losses[-1]),
    )
    series = {"random prompts": losses, "neutral prompt": best}
    yield Curve("Prop 5.10", "Loss on two queries", "Prompt tokens", lengths, series)


def lasting(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    prompted, unprompted = [], []
    for _ in range(size):
        built = Lasting(int(random.integers(1, 9)) / 4, random.uniform(0.05, 0.5), random.uniform(1, 5))
        prompt, query, answer = built.instance(
            4 * math.ceil(built.shortest_answer / 4 * random.uniform(1, 2))
        )
        prompted.append(built.model().nnll(prompt + query, answer) / built.low)
        unprompted.append(built.model().nnll(query, answer) / built.high)
    yield Claim.of(
        "Prop 5.11",
        "On some model, a linear prompt takes the nnll of any long answer from above a2 to below a1.",
        f"The nnll was at least {min(unprompted):.3g} a2 unprompted, "
        f"and at most {max(prompted):.3g} a1 prompted.",
        (low <= 1 <= high for low, high in zip(prompted, unprompted, strict=True)),
    )
    built, lengths = Lasting(1, 0.1, 1), [16, 64, 256, 1024]
    nnlls = [[built.model().nnll(p + query, answer)] for p, query, answer in map(built.instance, lengths)]
    yield Curve(
        "Prop 5.11", "nnll with a linear prompt, for a1 = 0.1", "Answer tokens", lengths, {"nnll": nnlls}
    )


def discerning(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    thirds, shares = [4, 16, 64, 256], np.empty((4, size))
    for index in range(size):
        built = Discerning(random.uniform(0.05, 0.5), random.uniform(1, 5))
        for row, (prompt, cheap, dear, answer) in enumerate(map(built.instance, thirds)):
            gap = built.model().nnll(prompt + dear, answer) - built.model().nnll(prompt + cheap, answer)
            shares[row, index] = gap / (built.high - built.low)
    lengths = [3 * third for third in thirds]
    yield Claim.of(
        "Props 5.13, 5.14",
        "On some model, two queries keep any gap in nll and nnll after a prompt as long as the answer.",
        f"At {lengths[-1]} tokens, the gap in nnll was {shares[-1].min():.4f} to {shares[-1].max():.4f} "
        "of that asked. It passes within 1%.",
        abs(shares[-1] - 1) < 0.01,
    )
    series = {"random gaps": shares.tolist()}
    yield Curve("Props 5.13, 5.14", "Gap in nnll, as a share of that asked", "Answer tokens", lengths, series)
