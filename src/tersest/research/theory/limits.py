"""What no model can do: short prompts fade, long ones drown the query, and some answers are out of reach."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.research.theory.samples import filler, token_lists
from tersest.research.theory.transformer import STOP, AttentionHead, Layer, Pair, Transformer, log_softmax

DROWNED_TASK: Sequence[Pair] = (((1, 3), (1,)), ((2, 3), (2,)))


def logit_shift(model: Transformer, length: int) -> float:
    """M1, for Lemma D.3: how far four tokens move the logits after `length` more."""
    text = filler(length)
    return float(np.linalg.norm(model.logits((3,) * 4 + text) - model.logits(text)))


def short_prompt_effect(model: Transformer, length: int) -> Floats:
    """For Cor 5.5: what sqrt(length) tokens add to the nnll, by answer token. M2 is the size of the sum."""
    answer, prompt = filler(length), (3,) * math.isqrt(length)
    return (model.surprises((*prompt, 2), answer) - model.surprises((2,), answer)) / (length + 1)


def query_effect(model: Transformer, length: int, answer_length: int = 4) -> Floats:
    """For Thm 5.7: what the query adds to the nll after a long prompt, likewise. The sum's size is M3."""
    prompt, answer = filler(length), filler(answer_length)
    return model.surprises((*prompt, 1, 1, 3), answer) - model.surprises((*prompt, 2, 2, 3), answer)


def forked_task(length: int) -> tuple[Pair, Pair]:
    """Two queries whose answers part only after `length` tokens."""
    return ((1,), (*filler(length), 1)), ((2,), (*filler(length), 2))


def fork_floor(model: Transformer, prompt: Tokens, length: int) -> float:
    """The loss that telling the ends of `forked_task` apart must cost this prompt."""
    first, second = (model.logits(prompt + query + answer[:-1]) for query, answer in forked_task(length))
    return float(np.logaddexp(0, -np.abs(first - second).max()))


def least_fork_floor(model: Transformer, length: int) -> float:
    """M4, for Thm 5.2: the least over all prompts of up to two tokens. It tends to ln 2."""
    return min(fork_floor(model, prompt, length) for prompt in token_lists(2, model.vocabulary))


def drowned_floor(queries: Sequence[Tokens]) -> float:
    """Prop 5.10: the loss that long prompts approach at best, if all queries end in the same token."""
    groups = Counter(map(len, queries)).values()
    return sum(size * math.log(size) for size in groups) / len(queries)


def drowned_model() -> Transformer:
    """It solves `DROWNED_TASK` unprompted, and less well the longer the prompt."""
    embedding = np.array([[0.0, 0], [1, 1], [-1, 1], [0, 0]])
    readout = np.array([[0.0, 20, -20, 0], [200, 0, 0, 0]])
    layer = Layer.attending(AttentionHead(np.diag([1.0, 0])))
    return Transformer(embedding, [layer], readout, np.array([-100.0, 0, 0, -100]))


def answers_within(model: Transformer, context: Tokens, loss: float, longest: int) -> Iterator[Tokens]:
    """Every answer of up to `longest` tokens whose nll is at most `loss`: at most exp(loss) of them."""
    waiting: list[tuple[Tokens, float]] = [((), 0.0)]
    while waiting:
        answer, spent = waiting.pop()
        totals = spent - log_softmax(model.logits(context + answer)[0])
        for token in np.flatnonzero(totals <= loss).tolist():
            if token == STOP:
                yield answer
            elif len(answer) < longest:
                waiting.append(((*answer, token), totals[token]))
