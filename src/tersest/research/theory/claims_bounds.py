"""The claims that follow from counting prompts."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tersest.bounds import (
    Price,
    log_count,
    overfitting_length,
    pass_from_loss,
    rows_needed,
    spread,
    unreachable_length,
)
from tersest.research.theory.evidence import Claim, Curve
from tersest.research.theory.limits import answers_within
from tersest.research.theory.memoriser import Overfitter
from tersest.research.theory.samples import random_model, random_tokens, token_lists
from tersest.research.theory.transformer import STOP, Transformer, length_budget, log_softmax

_DELTA = 0.05
_SAMPLES = 400


def counting(random: np.random.Generator, size: int) -> Iterator[Claim]:
    spare = [_spare_answers(random, random.uniform(0.2, 3), random.uniform(0.1, 0.8)) for _ in range(size)]
    yield Claim.of(
        "Prop 5.6",
        "Past a given length, short prompts are too few to reach every answer.",
        f"Just past it, the answers were at least {math.exp(min(spare)):.3g} times what prompts could reach.",
        (each > 0 for each in spare),
    )
    scale, loss, reached, most = 0.5, 2, [], []
    length = math.floor(unreachable_length(3, scale, 1, loss)) + 1
    for _ in range(size):
        model, prompts = _decisive(random), token_lists(length_budget(length, scale, 1))
        answers = [list(answers_within(model, (*prompt, 1), loss, length)) for prompt in prompts]
        most.append(max(map(len, answers)))
        reached.append(len({answer for each in answers for answer in each}))
    yield Claim.of(
        "Cor 5.12",
        "So are linear prompts, if their scale is small.",
        f"One prompt reached at most {max(most)} answers of up to {length} tokens, of {math.exp(loss):.1f} "
        f"allowed, and all together {max(reached)}. There are {3**length} of that length.",
        (one <= math.exp(loss) and total < 3**length for one, total in zip(most, reached, strict=True)),
    )


def _spare_answers(random: np.random.Generator, scale: float, power: float) -> float:
    """The log of the number of answers over the most that all prompts could reach."""
    vocabulary, loss = int(random.integers(3, 10)), random.uniform(0.1, 3)
    length = math.floor(unreachable_length(vocabulary, scale, power, loss)) + 1
    return length * math.log(vocabulary) - loss - log_count(length_budget(length, scale, power), vocabulary)


def _decisive(random: np.random.Generator) -> Transformer:
    """A random model that is sure enough of itself for some answers to have a small loss."""
    model = random_model(random)
    return replace(model, readout=4 * model.readout)


def generalisation(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    longest, gap = 2, 0.1
    price = Price(log_count(longest, 3), longest, 3)
    counts = [10, 100, 1000, rows_needed("paper", gap, 1, _DELTA, price) or 0]
    worst = np.empty((len(counts), size, _SAMPLES))  # the largest gap of any prompt on each sample
    for index in range(size):
        model = _decisive(random)
        population = [(random_tokens(random, 2), random_tokens(random, 1)) for _ in range(20)]
        losses = np.array([[model.nll(p + x, y) for p in token_lists(longest)] for x, y in population])
        passes = losses <= np.median(losses)  # [pairs, prompts]
        for row, count in enumerate(counts):
            drawn = random.multinomial(count, np.full(len(population), 1 / len(population)), _SAMPLES)
            worst[row, index] = np.abs(drawn @ passes / count - passes.mean(0)).max(1)
    paper, hoeffding = (spread(name, _DELTA, price) / np.sqrt(counts) for name in ("paper", "hoeffding"))
    missed = [(worst > bound[:, None, None]).mean(2).max(0) for bound in (paper, hoeffding)]
    yield Claim.of(
        "Thm 6.1",
        "Accuracy on a sample is near the true one for every short prompt at once.",
        f"In {_SAMPLES} samples, the paper's bound failed at most {missed[0].max():.1%} of the time, and "
        f"Hoeffding's {missed[1].max():.1%}, of {_DELTA:.0%} allowed.",
        np.maximum(*missed) <= _DELTA,
    )
    yield Claim.of(
        "Cor 6.2",
        "Enough rows bring that gap under any epsilon.",
        f"With the {counts[-1]:,} rows asked for a gap of {gap}, the largest was {worst[-1].max():.3f}.",
        (worst[-1] > gap).mean(1) <= _DELTA,
    )
    series = {
        "measured, 95th percentile": np.quantile(worst, 1 - _DELTA, axis=2).tolist(),
        "Hoeffding": np.minimum(hoeffding, 1)[:, None].tolist(),
        "Thm 6.1": np.minimum(paper, 1)[:, None].tolist(),
    }
    yield Curve("Thm 6.1", "Largest gap between sample and true accuracy", "Rows", counts, series)


def overfitting(random: np.random.Generator, size: int) -> Iterator[Claim]:
    gaps, outcomes = [], []
    for _ in range(size):
        epsilon = random.uniform(0.5, 0.9)
        built = Overfitter(3, epsilon, random)
        prompt = built.prompt_for(sample := built.draw(random))
        gaps.append(built.accuracy(prompt, sample) - built.accuracy(prompt, built.population))
        outcomes.append(gaps[-1] >= 1 - epsilon)
    yield Claim.of(
        "Thm 6.3",
        "On some model, a prompt about as long as the sample overfits it by 1 - epsilon.",
        f"On 3 rows, for epsilon from 0.5 to 0.9, the gap was {min(gaps):.2f} to {max(gaps):.2f}.",
        outcomes,
    )
    growths = []
    for _ in range(size):
        vocabulary, length = int(random.integers(3, 50_000)), int(random.integers(100, 1000))
        short, long = (Price(0, tokens, vocabulary) for tokens in (length, 10 * length))
        enough = (spread("paper", _DELTA, long) / spread("paper", _DELTA, short)) ** 2
        overfitted = overfitting_length(10 * length, vocabulary, 0.1) / overfitting_length(
            length, vocabulary, 0.1
        )
        growths.append((enough, overfitted))
    yield Claim.of(
        "Cor 6.4",
        "Rows must grow about as fast as the prompt, and that is enough.",
        f"From the formulas alone: both thresholds grew {np.min(growths):.1f} to {np.max(growths):.1f} "
        "times when the size grew 10 times. They pass from 9 to 11.",
        (9 < min(growth) <= max(growth) < 11 for growth in growths),
    )


def passing(random: np.random.Generator, size: int) -> Iterator[Claim]:
    attempts, trials, errors = 10, 20_000, []
    for _ in range(size):
        model, query, answer = random_model(random), random_tokens(random, 3), random_tokens(random, 1)
        steps = np.exp(log_softmax(model.logits(query + answer, len(answer) + 1)))
        # A sample that leaves the answer has failed, so only the distributions along it are needed.
        drawn = np.stack([random.choice(len(step), (trials, attempts), p=step) for step in steps], axis=-1)
        rate = (drawn == (*answer, STOP)).all(-1).any(-1).mean()
        errors.append(abs(rate - pass_from_loss(model.nll(query, answer), attempts)))
    yield Claim.of(
        "Appendix I",
        "For one pair, the nll fixes pass@k.",
        f"Over {trials:,} trials, pass@{attempts} was within {max(errors):.4f} of the formula. "
        "It passes within 0.02.",
        (error < 0.02 for error in errors),
    )
