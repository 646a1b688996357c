"""The parts that several results share."""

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


class Reasoning(Record):
    markers: tuple[str, str]
    max_tokens: int = Field(ge=1)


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
    given: str | None = None
    reasoning: Reasoning | None = None


TargetKind = Literal[
    "exact", "prefix", "contains", "edit", "semantic", "regex", "json-schema", "function", "command", "judge"
]


class Target(Record):
    kind: TargetKind
    text: str
    """The text, pattern, schema, function's name, command or rubric."""
    tokens: Count | None = None
    """The text's length; None for a behaviour."""
    keep_whitespace: bool = False
    tolerance: float | None = Field(default=None, ge=0)
    model: str | None = None
    """The embedding model or the judge."""
    weights: str | None = None
    dtype: Literal["float32", "bfloat16", "float16", "float64"] | None = None
    timeout: float | None = Field(default=None, gt=0)


class Witness(Record):
    prompt: str
    token_ids: list[int]
    output: str
    """As far as the target needed to see."""
    stopped: bool
    capped: bool = False
    rho_needed: float
    bits: float
    strategy: str
    pieces: list[str] = []
    """Each token's text, with half characters as escapes."""
    needs: list[float] = []
    output_tokens: Count = 0
    reasoning_tokens: Count = 0
    distance: float | None = None
    """For a near match, how far the output is from the text."""


class RuledOut(Record):
    """Every prompt of this length that needs less than `below_rho` was run and failed."""

    length: Count
    prompts: Count
    below_rho: float = Field(ge=0, le=1)
    complete: bool
    exhausted: bool = False
    """Every prompt of this length was run, though some may have worked."""
    capped: Count = 0
    """Refuted prompts whose output the cap cut off."""
    undecided: Count = 0


class Spent(Record):
    model_tokens: Count
    seconds: float


class Engine(Record):
    kind: str
    device: str
    tolerance: float


class Progress(Record):
    lower: int
    upper: int | None
    prompt: str | None
    refuted: int
    spent: Spent
    seconds_left: float | None
    advice: str | None = None
    """Set once it is clear that a required proof does not fit the budget."""
