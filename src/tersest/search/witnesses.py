"""The verified witnesses, and whether another would add anything to them."""

import math
from bisect import insort
from dataclasses import dataclass

from tersest.models.base import Tokens
from tersest.prompts.space import Plausibility
from tersest.results.base import Witness
from tersest.search.kinds import alike, oddness, representatives
from tersest.search.objective import Objective
from tersest.targets.reader import Reading


@dataclass(frozen=True)
class Accepted:
    """What is known of an accepted prompt before its replay."""

    prompt: Tokens
    bits: float
    need: float
    cost: float
    distance: float | None
    text: str = ""

    @classmethod
    def of(
        cls, prompt: Tokens, rated: Plausibility, reading: Reading, objective: Objective, text: str
    ) -> "Accepted":
        cost = len(prompt) + objective.surcharge(reading)
        return cls(prompt, rated.bits, rated.rho_needed, cost, reading.distance, text)


class Witnesses:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._held: set[Tokens] = set()
        self.ranked: list[Witness] = []
        """Shortest first, and fewest bits among equals."""
        self.readable: Witness | None = None
        """The shortest that a person might have typed."""
        self._kinds: list[Witness] | None = None

    def __contains__(self, prompt: Tokens) -> bool:
        return prompt in self._held

    def add(self, witness: Witness) -> None:
        if (prompt := tuple(witness.token_ids)) not in self._held:
            insort(self.ranked, witness, key=lambda held: (len(held.token_ids), held.bits))
            self._held.add(prompt)
            if witness is self.ranked[0] or (
                self._kinds and self.adds_a_kind(witness.prompt, oddness(witness))
            ):
                self._kinds = None

    @property
    def kinds(self) -> list[Witness]:
        """The witness that stands for each kind, for as many kinds as are asked for."""
        if self._kinds is None:
            self._kinds = representatives(self.ranked, self._objective.witnesses)
        return self._kinds

    def adds_a_kind(self, text: str, bits_a_token: float) -> bool:
        """Whether such a prompt would stand for a kind, though it were not the shortest of all."""
        ahead = self.kinds[:1] + [first for first in self.kinds[1:] if oddness(first) <= bits_a_token]
        return len(ahead) < self._objective.witnesses and not any(alike(text, each.prompt) for each in ahead)

    def wants(self, accepted: Accepted, thorough: bool = False) -> bool:
        """`thorough` also counts a gain for the frontier or the canonical prompt, as the sweep can afford."""
        objective, length = self._objective, len(accepted.prompt)
        if accepted.prompt in self._held:
            return False
        if len(self.ranked) < objective.witnesses or (thorough and objective.every):
            return True
        last = self.ranked[objective.witnesses - 1]
        if (length, accepted.bits) < (len(last.token_ids), last.bits):
            return True
        if objective.witnesses > 1 and self.adds_a_kind(accepted.text, accepted.bits / max(1, length)):
            return True
        if objective.weighs_cost and accepted.cost < self.cost(self.cheapest):
            return True
        rivals = [held for held in self.ranked if len(held.token_ids) <= length]
        if accepted.distance is not None and all(accepted.distance < (held.distance or 0) for held in rivals):
            return True
        return thorough and (
            all(accepted.need < held.rho_needed for held in rivals)
            or all((length, list(accepted.prompt)) < (len(held.token_ids), held.token_ids) for held in rivals)
        )

    def cost(self, witness: Witness | None) -> float:
        return math.inf if witness is None else len(witness.token_ids) + self._objective.surcharge(witness)

    @property
    def cheapest(self) -> Witness | None:
        return min(self.ranked, key=self.cost, default=None)

    def within(self, distance: float) -> Witness | None:
        """The shortest near match that is at least this close."""
        return next((w for w in self.ranked if w.distance is not None and w.distance <= distance), None)
