"""The results of `check`, `verify`, `bench`, `atlas` and `report`."""

from tersest.results.base import Document, Engine, Record, Space


class RatedToken(Record):
    id: int
    text: str
    need: float
    bits: float
    plausible: bool


class CheckResult(Document):
    prompt: str
    token_ids: list[int]
    tokens: list[RatedToken]
    rho_needed: float
    bits: float
    plausible: bool
    output: str
    stopped: bool
    reasoning_tokens: int
    space: Space


class Finding(Record):
    name: str
    passed: bool
    detail: str


class VerifyResult(Document):
    passed: bool
    model: str
    transfers: bool | None
    """Whether the witness works on another model; None on the result's own."""
    checks: list[Finding]
    prompts_run: int = 0
    unchecked: list[str] = []
    """The result's fields that could have been changed unnoticed, each with all that lies under it."""
    taken_as_stated: list[str] = []
    """What the main ones are about, in words."""
    dtype: str | None = None
    """The number format in which a search's or a task's local model ran."""


class Rate(Record):
    method: str
    prompts_per_second: float
    """The median over the rounds."""
    rounds: list[float]
    sweep_ratio: float
    """How many times faster the sweep was: the median of each round's own ratio."""


class Limit(Record):
    """The sweep's rate if it did nothing but its prompts' matrix products, at the machine's best rate."""

    matrix_rate: float
    """In floating-point operations a second."""
    operations_per_position: int
    positions_per_prompt: int
    prompts_per_second: float
    share_reached: float
    """A sweep that screens in 16 bits can pass 1."""


class BenchResult(Document):
    experimental: bool = True
    model: str
    engine: Engine
    threads: int
    text: str
    prompts: int
    rates: list[Rate]
    limit: Limit
    length_two_prompts_per_second: float | None
    sweep_peak_bytes: int
    long_sweep_peak_bytes: int
    long_sweep_times: float
    peak_bytes: int


class AtlasEntry(Record):
    model: str
    dtype: str
    frame_tokens: int
    prompts: int
    last_used: str
    """In UTC."""


class AtlasResult(Document):
    path: str
    bytes: int
    limit_bytes: int
    entries: list[AtlasEntry]


class ReportResult(Document):
    page: str
    csv: str | None
