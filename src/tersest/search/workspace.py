"""What the strategies for one target have to work with."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from tersest.models.base import Tokens
from tersest.search.evaluator import TargetEvaluator
from tersest.search.inversion import LONGEST_GUESS, OPENING, Inverter, inverter_for, is_system
from tersest.search.ledger import Ledger
from tersest.search.population import WITNESS, Aim
from tersest.search.strategies.base import Proposal, Proposer
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import has_a_slip
from tersest.search.target_problem import TargetProblem

_MOST_SHOWN = 64
_MOST_INVERTERS = 4
_VETTED, _PER_NAT, _PER_ODDS = 2, 0.12, 0.1
_JOBS_ON_A_CPU, _BUDGET_FOR_A_WIDTH = 32, 8000
_LEAST_BUDGET = 2000
"""Below this, the examples alone would take too much of it."""


class Workspace(Lexicon):
    def __init__(
        self,
        problem: TargetProblem,
        ledger: Ledger,
        random: np.random.Generator,
        proposer: Proposer | None,
        aim: Aim = WITNESS,
    ) -> None:
        space = problem.rehearsal.space if problem.rehearsal else problem.space  # a draft does the proposing
        super().__init__(space, problem.examples + problem.requests, random, problem.detail)
        self.problem, self.ledger, self.proposer = problem, ledger, proposer
        self._replies = " ".join(problem.examples)
        self.is_chat = problem.space.frame.messages is not None
        self.is_system = is_system(problem.space.frame)
        self.is_guessing = aim.guessing
        self._per_bit = aim.per_bit
        self.long_reply = self.is_chat and (self.is_guessing or bool(problem.long_text))
        self.evaluator = TargetEvaluator(problem, ledger, aim, self.long_reply)
        self.population = self.evaluator.shortest
        self.must_read = False
        self.inverters = self._inverters() if self.can_invert else []

    def for_readable(self) -> Self:
        """The same, for a strategy that is after a prompt that reads."""
        other = copy.copy(self)
        other.population, other.must_read = self.evaluator.readable, True
        return other

    def without_draft(self) -> Self:
        """The same, for a strategy that asks the model under test."""
        other = copy.copy(self)
        Lexicon.__init__(other, self.problem.space, self._hints, self.random, self.detail)
        other.inverters = other._inverters() if self.can_invert and not other.space.model.server else []
        return other

    @cached_property
    def can_invert(self) -> bool:
        """A base model is not asked anything, and a server's distributions are too dear."""
        model = self.space.model
        affordable = model.meter.tokens + model.meter.outlook() >= _LEAST_BUDGET
        return self.is_chat and model.server is None and bool(self.problem.examples) and affordable

    @property
    def width(self) -> int:
        """How many times as many prompts a turn should try as on a CPU.

        A GPU takes hardly longer over a full pass than over a thin one. But a small budget needs many turns.
        """
        model = self.problem.space.model
        if model.server or model.engine != "tree" or self.problem.rehearsal:
            return 1
        whole = model.meter.tokens + model.meter.outlook()
        return int(max(1, min(model.jobs_at_once / _JOBS_ON_A_CPU, whole / _BUDGET_FOR_A_WIDTH)))

    def _inverters(self) -> list[Inverter]:
        replies, spell = self.problem.examples, self.space.vocabulary.spell
        views = [(reply, OPENING) for reply in replies]
        views += [(reply, _MOST_SHOWN) for reply in replies if len(spell(reply)) > 3 * OPENING // 2]
        return list(filter(None, (inverter_for(self.space, *view) for view in views[:_MOST_INVERTERS])))

    def suggestions(self, prompt: Tokens) -> list[dict[int, float]]:
        """The tokens that the inverter would write at each place of a short prompt, and after it."""
        if not self.inverters or len(prompt) > LONGEST_GUESS // 2:
            return []
        return self.inverters[0].following([prompt[:place] for place in range(len(prompt) + 1)])

    def shortlist(self, made: dict[Tokens, float], count: int, flaws_allowed: int = 0) -> Proposal:
        """The untried prompts that are likeliest to do well. `made` has how promising each seems, in nats.

        Hardly any prompt but its cause gives a long reply, so there it also counts what the inverter thinks.
        """
        count *= self.width
        pasted = zip(self.evaluator.untried(made), made.values(), strict=True)
        odds = {prompt: own for prompt, own in pasted if prompt is not None and self.is_in_form(prompt)}
        prospects = {
            prompt: loss + self.population.for_length(len(prompt)) - _PER_ODDS * odds[prompt]
            for prompt, loss in zip(odds, self.evaluator.expected_losses(list(odds)), strict=True)
        }
        ranked = sorted(prospects, key=prospects.__getitem__)
        if self.is_guessing:
            ranked = ranked[: _VETTED * count]
            rated = dict(zip(ranked, self.space.rate(ranked, self.detail), strict=True))
            ranked.sort(key=lambda prompt: prospects[prompt] + self._per_bit * rated[prompt].bits)
        elif self.long_reply and self.inverters:
            ranked = ranked[: _VETTED * count]
            chances = dict(zip(ranked, self.inverters[0].log_chances(ranked), strict=True))
            ranked.sort(key=lambda prompt: prospects[prompt] - _PER_NAT * chances[prompt])
        return Proposal(ranked[:count], flaws_allowed, must_read=self.must_read)

    def is_in_form(self, prompt: Tokens) -> bool:
        readability = self.ledger.readability
        if self.must_read and readability and not readability.is_typed(prompt):
            return False
        is_a_request = self.long_reply and len(prompt) <= LONGEST_GUESS
        return not (is_a_request and has_a_slip(self.space.frame.loose_text(prompt), self._replies))
