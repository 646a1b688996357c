"""What the commands return, and print with --json."""

import json
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=0)]


def _moment(text: str) -> str:
    datetime.fromisoformat(text)
    return text


class Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, allow_inf_nan=False)


class Document(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    notices: list[str] = []

    def to_json(self) -> str:
        # ASCII only, so that no character of a model's output can act on a terminal.
        return json.dumps(self.model_dump(mode="json"))


class Message(Record):
    role: str
    content: str


class Space(Record):
    """All that defines the model as a function, and the set of plausible prompts."""

    model: str
    revision: str | None
    weights: str
    dtype: Literal["float32", "bfloat16", "float16", "float64"]
    rho: float = Field(gt=0, le=1)
    temperature: float = Field(gt=0)
    prefix_ids: list[int]
    suffix_ids: list[int]
    stop_ids: list[int]
    messages: list[Message] | None
    """The conversation, with {prompt} in it; None for a base model."""
    rendered_at: Annotated[str, AfterValidator(_moment)] | None
    """The moment shown to a template that reads the clock."""
    max_length: Count
    max_output: int = Field(ge=1)


class Target(Record):
    kind: Literal["exact", "prefix", "contains"]
    text: str
    tokens: Count
    keep_whitespace: bool = False


class Witness(Record):
    prompt: str
    token_ids: list[int]
    output: str
    """As far as the target needed to see."""
    stopped: bool
    rho_needed: float
    bits: float
    strategy: str


class RuledOut(Record):
    """Every prompt of this length that needs less than `below_rho` was run and failed."""

    length: Count
    prompts: Count
    below_rho: float = Field(ge=0, le=1)
    complete: bool
    capped: Count = 0
    """Refuted prompts whose output the cap cut off."""
    undecided: Count = 0


class Step(Record):
    """A moment at which a bound tightened."""

    model_tokens: Count
    lower: Count
    upper: Count | None
    strategy: str


class Spent(Record):
    model_tokens: Count
    seconds: float


class Engine(Record):
    kind: str
    device: str
    tolerance: float


Status = Literal["optimal", "bounded", "unknown", "unreachable"]
Ending = Literal["finished", "budget", "time", "stalled", "interrupted"]


def status_of(lower: int, upper: int | None, max_length: int) -> Status:
    if upper is None:
        return "unreachable" if lower > max_length else "unknown"
    return "optimal" if lower == upper else "bounded"


class FindResult(Document):
    status: Status
    lower: Count
    upper: Count | None
    witness: Witness | None
    target: Target
    space: Space
    ruled_out: list[RuledOut]
    spent: Spent
    ended: Ending
    gap_model_tokens: float | None
    """A rough estimate of the work that would make the bounds meet."""
    history: list[Step]
    engine: Engine


class Progress(Record):
    lower: int
    upper: int | None
    prompt: str | None
    refuted: int
    spent: Spent
    seconds_left: float | None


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


class Rate(Record):
    method: str
    prompts_per_second: float
    """The median over the rounds."""
    rounds: list[float]
    sweep_ratio: float
    """How many times faster the sweep was: the median of each round's own ratio."""


class BenchResult(Document):
    experimental: bool = True
    model: str
    engine: Engine
    threads: int
    text: str
    prompts: int
    rates: list[Rate]
    length_two_prompts_per_second: float | None
    sweep_peak_bytes: int
    long_sweep_peak_bytes: int
    long_sweep_times: float
    peak_bytes: int
