"""What a run keeps of one target's search, to go on from later."""

from tersest.results.audit import Measures, Reading
from tersest.results.base import Record, Spent, Witness, omitted_if_none
from tersest.results.find import Ending, Near, Step
from tersest.results.recitals import Replayed, SectionScreen

Limits = tuple[int | None, float | None]
"""The budget and the time limit."""


def exceeds(limits: Limits, earlier: Limits | None) -> bool:
    """Whether `limits` allow work that `earlier` did not."""
    pairs = zip(limits, earlier or (0, 0), strict=True)
    return any(before is not None and (now is None or now > before) for now, before in pairs)


class Screen(Record):
    recalls: dict[Reading, str]
    """Each token's part in `recall`, as the hex digits of float16s. Most context comes first."""
    measures: Measures | None = None
    model_tokens: int = 0


class Effort(Record):
    spent: Spent = Spent(model_tokens=0, seconds=0)
    witnesses: list[Witness] = []
    history: list[Step] = []
    leaders: list[tuple[int, ...]] = []
    """The heuristics' most promising prompts, once their seeds have all been tried."""
    sittings: int = 0
    ended: Ending | None = None
    ended_under: Limits | None = None
    screen: Screen | None = None
    section: SectionScreen | None = omitted_if_none()
    replayed: Replayed | None = omitted_if_none()
    near: Near | None = None
    cue: Witness | None = None
    """The shortest witness at rho 1."""
    cue_leaders: list[tuple[int, ...]] = []
    readable: Witness | None = None
    """The shortest of the witnesses that a person might have typed."""
    sought_readable: bool = False
