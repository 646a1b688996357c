"""What running a claim leaves: plain data, for a study to show."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    label: str
    statement: str
    measured: str
    instances: int
    passed: int
    held: bool
    """On every instance."""

    @classmethod
    def of(cls, label: str, statement: str, measured: str, outcomes: Iterable[bool]) -> "Claim":
        passes = [bool(outcome) for outcome in outcomes]
        return cls(label, statement, measured, len(passes), sum(passes), all(passes))


@dataclass(frozen=True)
class Curve:
    label: str
    """That of the claim which it shows."""
    title: str
    x_label: str
    xs: list[int]
    series: dict[str, list[list[float]]]
    """For each x, one value an instance."""


@dataclass(frozen=True)
class Evidence:
    claims: list[Claim]
    curves: list[Curve]
