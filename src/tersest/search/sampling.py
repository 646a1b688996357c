"""Chances measured by sampling, each with an exact binomial interval. None of them is a proof."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tersest.models.base import Model, Remote, Tokens
from tersest.models.meter import Exhausted
from tersest.models.reductions import samples
from tersest.prompts.space import PromptSpace
from tersest.results.find import Chance, Estimate
from tersest.search.ledger import Ledger
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict
from tersest.targets.reader import Reader

CONFIDENCE = 0.95
_TRIALS_AT_ONCE = 64


@dataclass
class _Sample:
    index: int
    random: np.random.Generator
    output: Tokens
    state: Any


def chance(successes: int, failures: int, trials: int) -> Chance:
    """A trial with no verdict, or one that the budget cut off, could have gone either way."""
    from scipy.stats import binomtest

    return Chance(
        trials=trials,
        successes=successes,
        undecided=trials - successes - failures,
        low=binomtest(successes, trials).proportion_ci(CONFIDENCE).low,
        high=binomtest(trials - failures, trials).proportion_ci(CONFIDENCE).high,
    )


def estimate(problem: TargetProblem, ledger: Ledger, length: int, count: int, seed: int) -> Estimate | None:
    """The chance that a prompt works if the model itself writes it, sampling inside the nucleus."""
    verdicts: Counter[Verdict] = Counter()
    drawn: Counter[Tokens] = Counter()
    with suppress(Exhausted):
        drawn.update(_draw(problem.space, length, count, np.random.default_rng([seed, 2, length])))
        for decisions in problem.decide(drawn):
            for decision in decisions:
                prompt, output = decision.prompt, decision.output
                verdicts[decision.verdict] += drawn[prompt]
                if decision.verdict is Verdict.ACCEPT and ledger.wants(
                    prompt, problem.space.rate([prompt])[0], output
                ):
                    ledger.offer(prompt, output, "sample")
    if not verdicts:
        return None
    found = chance(verdicts[Verdict.ACCEPT], verdicts[Verdict.REJECT], drawn.total())
    return Estimate(length=length, **found.model_dump())


def _draw(space: PromptSpace, length: int, count: int, random: np.random.Generator) -> list[Tokens]:
    """Lists that reach a dead end or cannot be pasted are dropped."""
    lists: Counter[Tokens] = Counter({(): count})
    for _ in range(length):
        parents, lists = lists, Counter()
        for parent, inside in zip(parents, space.nuclei(list(parents)), strict=True):
            lists.update((*parent, token) for token in inside.draw(random.random(parents[parent]).tolist()))
    return [prompt for prompt in lists.elements() if space.frame.text(prompt) is not None]


def success_rate(
    problem: TargetProblem, prompt: Tokens, trials: int, temperature: float, seed: int
) -> Chance:
    """How often the target accepts the prompt's output when it is sampled rather than greedy."""
    verdicts: Counter[Verdict] = Counter()
    random = np.random.default_rng([seed, 3])
    with suppress(Exhausted):
        context = problem.space.frame.context(prompt)
        verdicts.update(
            sampled_verdicts(
                problem.space.model, context, problem.reader_for(prompt), trials, temperature, random
            )
        )
    return chance(verdicts[Verdict.ACCEPT], verdicts[Verdict.REJECT], trials)


def sampled_verdicts(
    model: Model, context: Tokens, reader: Reader, count: int, temperature: float, random: np.random.Generator
) -> Iterator[Verdict]:
    jobs = [(context, seed) for seed in random.integers(2**30, size=count).tolist()]
    for _, output in sampled_outputs(model, jobs, reader, temperature):
        yield reader.read(output).verdict


def sampled_outputs(
    model: Model, jobs: Sequence[tuple[Tokens, int]], reader: Reader, temperature: float
) -> Iterator[tuple[int, Tokens]]:
    """A job is a context and a seed. Each output comes with its job's index, as soon as it ends."""
    if isinstance(model, Remote):
        yield from enumerate(map(tuple, model.samples(jobs, reader, temperature)))
        return
    waiting = (
        _Sample(index, np.random.default_rng(seed), (), reader.start(context))
        for index, (context, seed) in enumerate(jobs)
    )
    live: list[_Sample] = []
    while live := live + list(islice(waiting, _TRIALS_AT_ONCE - len(live))):
        sequences = [jobs[sample.index][0] + sample.output for sample in live]
        reduce = samples([sample.random.random() for sample in live], temperature)
        for sample, tokens in zip(live, model.read(sequences, [1] * len(live), reduce), strict=True):
            sample.output += tuple(tokens)
            sample.state = reader.step(sample.state, sample.output[-1])
            if sample.state is None:
                yield sample.index, sample.output
        live = [sample for sample in live if sample.state is not None]
