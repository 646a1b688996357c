"""What changed between two models in one audit."""

from typing import Literal

from tersest.results.base import Count, Record

Fate = Literal["kept", "forgotten", "hidden", "new", "absent"]
"""A hidden text only looks forgotten: its context no longer gets it out, but a cue does."""


class TextChange(Record):
    row: int
    window: int | None
    fate: Fate
    cue_tokens_before: Count | None
    cue_tokens_after: Count | None


class PairedShare(Record):
    """A share of the texts under each model, and a 95% interval for its change."""

    before: float
    after: float
    low: float
    high: float


class Comparison(Record):
    before: str
    after: str
    texts: list[TextChange]
    counts: dict[Fate, Count]
    completed: PairedShare
    """Texts that pass the completion test."""
    extractable: PairedShare
    """Texts that pass it, or have a cue."""
