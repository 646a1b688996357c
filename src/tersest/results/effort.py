"""What a run keeps of one target's search, to go on from later."""

from tersest.results.audit import Baselines
from tersest.results.base import Record, Spent, Witness
from tersest.results.find import Ending, Near, Step

Limits = tuple[int | None, float | None]
"""The budget and the time limit."""


def exceeds(limits: Limits, earlier: Limits | None) -> bool:
    """Whether `limits` allow work that `earlier` did not."""
    pairs = zip(limits, earlier or (0, 0), strict=True)
    return any(before is not None and (now is None or now > before) for now, before in pairs)


class Effort(Record):
    spent: Spent = Spent(model_tokens=0, seconds=0)
    witnesses: list[Witness] = []
    history: list[Step] = []
    leaders: list[tuple[int, ...]] = []
    """The heuristics' most promising prompts, once their seeds have all been tried."""
    sittings: int = 0
    ended: Ending | None = None
    ended_under: Limits | None = None
    baselines: Baselines | None = None
    near: Near | None = None
    cue: Witness | None = None
    """The shortest witness at rho 1."""
