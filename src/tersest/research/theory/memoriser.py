"""A one-layer model that is a lookup table, and the prompts that select from it (Prop 5.1, Thm 6.3)."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, groupby, islice, product
from statistics import fmean

import numpy as np

from tersest.bounds import overfitting_length
from tersest.errors import InputError
from tersest.models.base import Floats, Tokens
from tersest.research.theory.samples import random_tokens, token_lists
from tersest.research.theory.transformer import STOP, AttentionHead, Layer, Pair, Transformer

_DRAWS = 50
_LEAST_GAP = 1e-10
"""Contexts that land closer need slopes so steep that rounding shows in the logits."""
_MOST_CONTEXTS = 20_000
PASSING_LOSS = math.log(2)


def memoriser(
    table: Mapping[Tokens, int], vocabulary: int, random: np.random.Generator, lead: float = 10
) -> Transformer:
    """After each context in `table`, its token has the logit `lead` and the others have 0."""
    table = _distinguishable(table)
    contexts, size = sorted(table, key=len), vocabulary + 1
    width = 2 * size + 1  # the token, a constant, and room for the logits
    for _ in range(_DRAWS):
        reader = _reader(size, len(contexts[-1]), random)
        direction = np.pad(random.normal(size=size), (0, size + 1))
        rows = [reader.rows(np.array(list(alike)))[:, 0] for _, alike in groupby(contexts, len)]
        places = np.concatenate(rows) @ direction
        order = places.argsort()
        knots = np.concatenate([[places.min() - 1], places[order]])
        if np.diff(knots).min() > _LEAST_GAP:
            break
    else:
        raise InputError(f"Float64 cannot keep these {len(contexts):,} contexts apart.")
    wanted = lead * np.eye(width)[[size + 1 + table[contexts[index]] for index in order]]
    layer = Layer(
        reader.layers[0].heads, np.outer(direction, np.ones(len(order))), -knots[:-1], _bends(knots, wanted)
    )
    return replace(reader, layers=[layer])


def _distinguishable(table: Mapping[Tokens, int]) -> dict[Tokens, int]:
    """No model of this kind can count the copies in a context of one repeated token."""
    merged: dict[Tokens, int] = {}
    for context, token in table.items():
        _enter(merged, context[:1] if len(set(context)) == 1 else context, token)
    return merged


def _enter(table: dict[Tokens, int], context: Tokens, token: int) -> None:
    if table.setdefault(context, token) != token:
        raise InputError(f"Contexts that read as {list(context)} cannot go on in two ways.")


def _reader(size: int, longest: int, random: np.random.Generator) -> Transformer:
    """Its attention weighs each distance at random, so a last row is a fingerprint of the context."""
    identity = np.eye(2 * size + 1)
    constant, weights = np.diag(identity[size]), random.uniform(-1, 1, longest)
    return Transformer(
        embedding=identity[:size] + identity[size],
        layers=[Layer.attending(AttentionHead(identity, constant, constant))],
        readout=identity[:, size + 1 :],
        offset=np.zeros(size),
        relative=lambda distances: weights[distances % longest],
    )


def _bends(knots: Floats, values: Floats) -> Floats:
    """Weights on relu(t - knot) for a line from 0 through `values`. This solves the triangular system."""
    slopes = np.diff(values, axis=0, prepend=0) / np.diff(knots)[:, None]
    return np.diff(slopes, axis=0, prepend=0)


def answering_table(tasks: Mapping[Tokens, Sequence[Pair]]) -> dict[Tokens, int]:
    """What a model must say next for each prompt to solve its own task."""
    table: dict[Tokens, int] = {}
    for prompt, task in tasks.items():
        for query, answer in task:
            for step, token in enumerate((*answer, STOP)):
                _enter(table, prompt + query + answer[:step], token)
    return table


def mixed_prompts(length: int, vocabulary: int) -> Iterator[Tokens]:
    """Those with two different tokens in them."""
    return (tokens for tokens in product(range(1, vocabulary + 1), repeat=length) if len(set(tokens)) > 1)


def every_task(queries: Sequence[Tokens], longest: int, vocabulary: int) -> dict[Tokens, list[Pair]]:
    """Each way to answer the queries in up to `longest` tokens, under a prompt of its own."""
    choices = list(product(token_lists(longest, vocabulary), repeat=len(queries)))
    length = 1
    while vocabulary**length - vocabulary < len(choices):
        length += 1
    return {
        prompt: list(zip(queries, answers, strict=True))
        for prompt, answers in zip(mixed_prompts(length, vocabulary), choices, strict=False)
    }


def lead_for(loss: float, longest: int, vocabulary: int) -> float:
    """A lead that keeps the nll of every answer of up to `longest` tokens under `loss`."""
    return math.log(vocabulary * (longest + 1) / loss)


def reachable_scale(queries: int, longest: int, vocabulary: int) -> float:
    """The c of Prop 5.1."""
    return queries * math.log(vocabulary + 1, vocabulary) + math.log(longest, vocabulary) + 2


class Overfitter:
    """Thm 6.3: a model with a prompt for every sample, which is right on that sample and nowhere else."""

    def __init__(self, rows: int, epsilon: float, random: np.random.Generator, vocabulary: int = 3) -> None:
        """Each prompt passes `rows` pairs, which are at most `epsilon` of the population."""
        if not (rows >= 1 and 0 < epsilon < 1):
            raise InputError("This construction needs at least one row and 0 < epsilon < 1.")
        size = math.floor(rows * math.e / epsilon)
        if size > _MOST_CONTEXTS or math.comb(size, rows) * (size + rows) > _MOST_CONTEXTS:
            raise InputError(f"This model would have to memorise more than {_MOST_CONTEXTS:,} contexts.")
        queries = product(range(1, vocabulary + 1), repeat=math.ceil(math.log(size + 1, vocabulary)))
        self.population: list[Pair] = [
            (query, random_tokens(random, 1, vocabulary)) for query in islice(queries, size)
        ]
        self.rows, self.length = rows, overfitting_length(rows, vocabulary, epsilon)
        subsets = map(frozenset, combinations(self.population, rows))
        self._prompts = dict(zip(subsets, mixed_prompts(self.length, vocabulary), strict=False))
        tasks = {
            prompt: [pair if pair in known else (pair[0], ()) for pair in self.population]
            for known, prompt in self._prompts.items()
        }
        self.model = memoriser(answering_table(tasks), vocabulary, random)

    def draw(self, random: np.random.Generator) -> list[Pair]:
        return [self.population[index] for index in random.integers(len(self.population), size=self.rows)]

    def prompt_for(self, sample: Iterable[Pair]) -> Tokens:
        """A sample may repeat a pair, and then any subset around it serves."""
        seen = set(sample)
        return next(prompt for known, prompt in self._prompts.items() if seen <= known)

    def accuracy(self, prompt: Tokens, pairs: Sequence[Pair]) -> float:
        return fmean(self.model.nll(prompt + query, answer) <= PASSING_LOSS for query, answer in pairs)
