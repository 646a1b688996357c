"""Beam search from left to right inside the nucleus. Children share their parent's cached prefix."""

import math

from tersest.models.base import Tokens
from tersest.search.strategies.workshop import Proposal, Proposals, Workshop

_WIDTH = 2
_TOPICAL_CHILDREN = 6
_LIKELY_CHILDREN = 3
_LONGEST = 12


def beam(shop: Workshop) -> Proposals:
    while True:
        parents: list[Tokens] = [()]
        while parents and len(parents[0]) < min(shop.ledger.goal, _LONGEST):
            children = []
            for parent in parents:
                likelihood = shop.likelihood(parent)
                topical = shop.topical[shop.draw(likelihood[shop.topical] / 4, _TOPICAL_CHILDREN)].tolist()
                likely = shop.draw(likelihood / 1.5, _LIKELY_CHILDREN + _TOPICAL_CHILDREN - len(topical))
                children += [(*parent, token) for token in dict.fromkeys(topical + likely)]
            bar = shop.population.loss(parents[0])
            yield Proposal(children, bar=bar, awaited=True)
            scored = [child for child in children if shop.population.loss(child) < math.inf]
            parents = sorted(scored, key=shop.population.loss)[:_WIDTH]
        yield Proposal()
