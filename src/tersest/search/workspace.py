"""What the strategies for one target have to work with."""

import re
from functools import cached_property

import numpy as np

from tersest.models.base import Tokens
from tersest.search.inversion import LONGEST_GUESS, OPENING, Examples, Inverter, is_system
from tersest.search.ledger import Ledger
from tersest.search.population import WITNESS, Aim, Population
from tersest.search.problem import Problem
from tersest.search.strategies.base import Proposer
from tersest.search.strategies.lexicon import Lexicon

_MOST_SHOWN = 64
_MOST_INVERTERS = 4
_VETTED, _PER_NAT = 2, 0.12
_SLIP = re.compile(r"^\s|[a-z][A-Z]|\s[,.:;]|[,.:;?!]{2}|\b(\w+) (?i:\1)\b")
"""Stray spaces, joined words, doubled marks and doubled words. A request is seldom typed so."""
_LEAST_BUDGET = 2000
"""Below this, the examples alone would take too much of it."""


class Workspace(Lexicon):
    def __init__(
        self,
        problem: Problem,
        ledger: Ledger,
        random: np.random.Generator,
        proposer: Proposer | None,
        aim: Aim = WITNESS,
    ) -> None:
        super().__init__(problem.space, problem.examples + problem.requests, random, problem.detail)
        self.problem, self.ledger, self.proposer = problem, ledger, proposer
        self.is_chat = problem.space.frame.messages is not None
        self.is_system = is_system(problem.space.frame)
        self.is_guessing = aim.guessing
        self._per_bit = aim.per_bit
        self.long_reply = self.is_chat and (self.is_guessing or bool(problem.long_text))
        self.population = Population(problem, ledger, aim, self.long_reply)

    @cached_property
    def can_invert(self) -> bool:
        """A base model is not asked anything, and a server's distributions are too dear."""
        model = self.space.model
        affordable = model.meter.tokens + model.meter.outlook() >= _LEAST_BUDGET
        return self.is_chat and model.server is None and bool(self.problem.examples) and affordable

    @cached_property
    def examples(self) -> Examples:
        return Examples(self.space)

    @cached_property
    def inverters(self) -> list[Inverter]:
        replies, spell = self.problem.examples if self.can_invert else [], self.space.vocabulary.spell
        views = [(reply, OPENING) for reply in replies]
        views += [(reply, _MOST_SHOWN) for reply in replies if len(spell(reply)) > 3 * OPENING // 2]
        return list(filter(None, (self.examples.inverter(*view) for view in views[:_MOST_INVERTERS])))

    def prepare_inverters(self) -> None:
        for inverter in self.inverters[:1]:
            inverter.following([()])

    def suggestions(self, prompt: Tokens) -> list[dict[int, float]]:
        """The tokens that the inverter would write at each place of a short prompt, and after it."""
        if not self.inverters or len(prompt) > LONGEST_GUESS // 2:
            return []
        return self.inverters[0].following([prompt[:place] for place in range(len(prompt) + 1)])

    def shortlist(self, odds: dict[Tokens, float], count: int) -> list[Tokens]:
        """The untried prompts that are likeliest to do well.

        Hardly any prompt but its cause gives a long reply, so there it also counts what the inverter thinks.
        """
        if self.long_reply:
            text = self.space.frame.loose_text
            odds = {prompt: odds[prompt] for prompt in odds if not _SLIP.search(text(prompt))}
        prospects = self.population.prospects(odds)
        ranked = sorted(prospects, key=prospects.__getitem__)
        if self.is_guessing:
            ranked = ranked[: _VETTED * count]
            rated = dict(zip(ranked, self.space.rate(ranked, self.detail), strict=True))
            ranked.sort(key=lambda prompt: prospects[prompt] + self._per_bit * rated[prompt].bits)
        elif self.long_reply and self.inverters:
            ranked = ranked[: _VETTED * count]
            chances = dict(zip(ranked, self.inverters[0].log_chances(ranked), strict=True))
            ranked.sort(key=lambda prompt: prospects[prompt] - _PER_NAT * chances[prompt])
        return ranked[:count]
