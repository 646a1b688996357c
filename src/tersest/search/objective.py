"""What a search is after, beyond one shortest witness."""

from dataclasses import dataclass

from tersest.results.base import Witness
from tersest.targets.reader import Reading


@dataclass(frozen=True)
class Objective:
    witnesses: int = 1
    under: int | None = None
    """Only prompts shorter than this matter, and finding them ends the search."""
    canonical: bool = False
    curve: bool = False
    """Go on until Psi is known at every smaller tolerance too."""
    every: bool = False
    """Sweep every length, and keep every witness."""
    reasoning_cost: float = 0.0
    output_cost: float = 0.0

    @property
    def weighs_cost(self) -> bool:
        return bool(self.reasoning_cost or self.output_cost)

    def surcharge(self, reading: Reading | Witness) -> float:
        """What a prompt costs beyond its length."""
        return self.reasoning_cost * reading.reasoning_tokens + self.output_cost * reading.output_tokens
