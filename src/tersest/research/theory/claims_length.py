"""The claims about every model, on random ones. They are limits, so a run can only show their trend."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tersest.models.base import Floats
from tersest.research.theory import limits
from tersest.research.theory.evidence import Claim, Curve
from tersest.research.theory.samples import random_model, random_tokens
from tersest.research.theory.transformer import Transformer, length_budget

LENGTHS = (16, 64, 256, 1024)
_ANSWER = "Answer tokens"


def repeats(random: np.random.Generator, size: int) -> Iterator[Claim]:
    drifts = []
    for model in _models(random, size):
        copies = random_tokens(random, 1) * int(random.integers(2, 100))
        drifts.append(np.abs(model.logits(copies) - model.logits(copies[:1])).max())
    yield Claim.of(
        "Section 3.1",
        "No model can count the copies of one repeated token.",
        f"The logits moved by at most {max(drifts):.1e}.",
        (drift < 1e-9 for drift in drifts),
    )


def unreachable(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    models = _models(random, size)
    floors = _measured(limits.least_fork_floor, models, LENGTHS)
    gaps, prompts = np.log(2) - floors, [random_tokens(random, 2) for _ in models]
    above = [
        model.loss(prompt, limits.forked_task(LENGTHS[0])) >= limits.fork_floor(model, prompt, LENGTHS[0])
        for model, prompt in zip(models, prompts, strict=True)
    ]
    yield Claim.of(
        "Thm 5.2",
        "Two long answers that differ only at the end cost every prompt nearly ln 2.",
        f"Over prompts of up to 2 tokens, ln 2 less the floor on the loss: {_trend(gaps, LENGTHS)}",
        _halved(gaps) & above,
    )
    yield Curve("Thm 5.2", "M4: floor on the loss", _ANSWER, list(LENGTHS), {"floor": floors.tolist()})


def fading(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    models, label = _models(random, size), "Lemma D.3"
    shifts, title = _measured(limits.logit_shift, models, LENGTHS), "M1: shift of the logits by 4 tokens"
    statement = "A prompt's pull on the logits vanishes as text follows it."
    yield Claim.of(label, statement, f"{title}: {_trend(shifts, LENGTHS)}", _halved(shifts))
    yield Curve(label, title, "Tokens after the prompt", list(LENGTHS), {"shift": shifts.tolist()})
    yield from _vanishing(
        "Cor 5.5",
        "A short prompt hardly changes the nnll of a long answer.",
        ("M2: change in nnll by sqrt(n) tokens", _ANSWER),
        limits.short_prompt_effect,
        models,
        further=(4096, 16384),  # this one falls no faster than 1 / sqrt(n)
    )
    yield from _vanishing(
        "Thm 5.4",
        "If every answer is long, a short prompt moves the task's loss by little for each token.",
        ("Change in a task's loss a token, by n^0.25 tokens", _ANSWER),
        _task_effect,
        models,
    )


def _task_effect(model: Transformer, length: int) -> Floats:
    task, prompt = limits.forked_task(length - 1), (3,) * length_budget(length, 1, 0.25)
    changes = [model.surprises(prompt + x, y) - model.surprises(x, y) for x, y in task]
    return np.concatenate(changes) / len(task) / (length + 1)


def domination(random: np.random.Generator, size: int) -> Iterator[Claim | Curve]:
    models = _models(random, size)
    yield from _vanishing(
        "Thm 5.7",
        "After a long prompt, queries of one length and last token give an answer the same nll.",
        ("M3: gap in nll between two queries", "Prompt tokens"),
        limits.query_effect,
        models,
    )
    yield from _vanishing(
        "Prop 5.8",
        "That holds for any prompt that grows faster than the answer's square.",
        ("Gap in nll, with a prompt of n^3 / 4 tokens", _ANSWER),
        lambda model, n: limits.query_effect(model, length_budget(n, 0.25, 3), n),
        models,
        (4, 8, 20),
    )
    yield from _vanishing(
        "Cor 5.9",
        "In nnll, it holds for any prompt that grows faster than the answer.",
        ("Gap in nnll, with a prompt of n^1.5 tokens", _ANSWER),
        lambda model, n: limits.query_effect(model, length_budget(n, 1, 1.5), n) / (n + 1),
        models,
        (4, 16, 100),
    )


def _models(random: np.random.Generator, size: int) -> list[Transformer]:
    return [random_model(random) for _ in range(size)]


def _measured(
    measure: Callable[[Transformer, int], float], models: Sequence[Transformer], lengths: Sequence[int]
) -> Floats:
    """[lengths, models]"""
    return np.array([[measure(model, length) for model in models] for length in lengths])


def _vanishing(
    label: str,
    statement: str,
    titles: tuple[str, str],
    effect: Callable[[Transformer, int], Floats],
    models: Sequence[Transformer],
    lengths: Sequence[int] = LENGTHS,
    further: Sequence[int] = (),
) -> Iterator[Claim | Curve]:
    """Tokens' effects may cancel by chance at any length, so the test is on the sum of their sizes."""
    effects = [np.array([effect(model, length) for model in models]) for length in lengths]
    net = np.array([np.abs(each.sum(1)) for each in effects])
    gross = np.array([np.abs(each).sum(1) for each in effects])
    measured = f"{titles[0]}, with no token cancelling another: {_trend(gross, lengths)}"
    passes = _halved(gross)
    if further and len(slow := np.flatnonzero(~passes).tolist()):
        measured += f" The slowest {len(slow)} were followed for up to {further[-1]:,} tokens."
        for index in slow:
            later = (np.abs(effect(models[index], length)).sum() for length in further)
            passes[index] = any(value < gross[:, index].max() / 2 for value in later)
    yield Claim.of(label, statement, measured, passes)
    yield Curve(label, *titles, list(lengths), {"net": net.tolist(), "with no cancelling": gross.tolist()})


def _halved(values: Floats) -> NDArray[np.bool_]:
    halved: NDArray[np.bool_] = values[-1] < values[:-1].max(0) / 2
    return halved


def _trend(values: Floats, lengths: Sequence[int]) -> str:
    first, last = np.median(values[[0, -1]], axis=1)
    return (
        f"the median went from {first:.2g} at {lengths[0]} to {last:.2g} at {lengths[-1]:,}. "
        "A model passes if it ends under half its peak."
    )
