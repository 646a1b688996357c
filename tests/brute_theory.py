"""The theory's transformer, written again in torch from its equations, in the shape that `brute` runs."""

from types import SimpleNamespace

import numpy as np
import torch

from tersest.research.theory.transformer import AttentionHead, Layer, Transformer

_LONGEST = 96


def random_weights(seed, size, width=6, hidden=9):
    random = np.random.default_rng(seed)

    def drawn(*shape, scale=0.4):
        return random.normal(0, scale, shape)

    layers = [
        SimpleNamespace(
            heads=[{name: drawn(width, width) for name in ("query", "key", "value")} for _ in range(2)],
            expand=drawn(width, hidden),
            bias=drawn(hidden),
            contract=drawn(hidden, width),
        )
        for _ in range(2)
    ]
    return SimpleNamespace(
        embedding=drawn(size, width, scale=1),
        layers=layers,
        readout=drawn(width, size),
        offset=drawn(size),
        relative=random.uniform(-1, 1, (_LONGEST, width, width)),
    )


def transformer(weights):
    """The code under test, on the same weights. `Network` uses none of it."""
    layers = [
        Layer([AttentionHead(**head) for head in layer.heads], layer.expand, layer.bias, layer.contract)
        for layer in weights.layers
    ]
    return Transformer(
        weights.embedding, layers, weights.readout, weights.offset, weights.relative.__getitem__
    )


class Network:
    generation_config = SimpleNamespace(eos_token_id=0)

    def __init__(self, weights):
        self.weights = weights

    def __call__(self, ids, use_cache=False):
        weights, tensor = self.weights, torch.from_numpy
        x = tensor(weights.embedding)[ids]
        places = torch.arange(ids.shape[1])
        apart = places[:, None] - places
        for layer in weights.layers:
            y = x
            for head in layer.heads:
                middle = tensor(head["query"]) @ tensor(weights.relative)[apart.abs()] @ tensor(head["key"])
                score = torch.einsum("bui,uvij,bvj->buv", x, middle, x).masked_fill(apart < 0, -torch.inf)
                y = y + score.softmax(-1) @ x @ tensor(head["value"])
            x = y + torch.relu(y @ tensor(layer.expand) + tensor(layer.bias)) @ tensor(layer.contract)
        return SimpleNamespace(logits=x @ tensor(weights.readout) + tensor(weights.offset))
