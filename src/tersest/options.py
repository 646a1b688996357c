"""Every option, defined once. The functions validate against these, and the flags are made from them."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tersest.errors import InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_SECONDS = 60.0
MAX_TEXT_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, where its type does not say."""

    metavar: str | None = None
    short: str | None = None
    hidden: bool = False


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        fault = error.errors()[0]
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"There is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
        return f"{flag_name(name)} cannot be {fault['input']!r:.60}. {fault['msg']}."


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


class RuntimeOptions(Options):
    """How a model is run. None of these is part of a result's claim."""

    tokenizer: Annotated[Any, Flag(hidden=True)] = None
    """The tokenizer of a loaded model."""
    device: Annotated[str | None, Flag("NAME")] = None
    """cpu, cuda, cuda:N or mps. Default: the GPU if there is one."""
    engine: Literal["tree", "padded", "plain"] = "tree"
    """The prefix-tree engine, padded batches, or one sequence at a time."""
    trust_remote_code: bool = False
    """Let a model run code of its own."""


class ModelOptions(RuntimeOptions):
    model: Annotated[Any, Flag("NAME", short="-m")] = DEFAULT_MODEL
    """A Hub id or a folder; from Python, also a loaded transformers model."""
    revision: Annotated[str | None, Flag("COMMIT")] = None
    """The Hub branch, tag or commit."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The number format. Default: float32."""

    @model_validator(mode="before")
    @classmethod
    def _folder_as_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**values, "model": str(values["model"])} if isinstance(values.get("model"), Path) else values


class SpaceOptions(ModelOptions):
    system: str | None = None
    """The system prompt. Default: the template's own."""
    messages: Annotated[Any, Flag("FILE")] = None
    """A conversation in JSON, with {prompt} in one turn; from Python, also a list."""
    rho: Annotated[float | None, Flag("MASS")] = None
    """The nucleus that prompt tokens must lie in; 1 admits all. Default: 0.9999 (base models: 0.99)."""
    rho_temperature: Annotated[float, Field(ge=1e-3, le=1e3), Flag("T")] = 1.0
    """The temperature of the nucleus test."""
    max_output: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The output cap in tokens. Default: 256, or the target's bytes plus 16 if that is more."""

    @model_validator(mode="after")
    def _coherent_space(self) -> Self:
        if self.rho is not None and not 0 < self.rho <= 1:
            guess = f" Did you mean {self.rho / 100:g}?" if 1 < self.rho <= 100 else ""
            raise ValueError(f"--rho is a probability above 0 and at most 1, not {self.rho:g}.{guess}")
        if self.system is not None and self.messages is not None:
            raise ValueError("--system and --messages conflict. Put the system turn in the conversation.")
        return self


class TargetOptions(Options):
    match: Literal["exact", "prefix", "contains"] | None = None
    """How the output must match the text. Default: exact, or prefix for a base model."""
    keep_whitespace: bool = False
    """Compare outer whitespace too."""


class SearchOptions(Options):
    max_length: Annotated[int | None, Field(ge=0), Flag("N")] = None
    """The longest prompt, in tokens. Default: what the context allows."""
    time: Annotated[float | None, Field(gt=0), Flag("SECONDS")] = None
    """The time limit after loading. Default: 60, or none if --budget is given."""
    budget: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The limit on token positions pushed through any model."""
    sweep_only: bool = False
    """Run only the exhaustive proof."""
    no_sweep: bool = False
    """Run only the heuristics."""
    no_cache: bool = False
    """Neither read nor write work shared between runs."""
    proposer: Annotated[Any, Flag("NAME")] = None
    """Another model that guesses and revises prompts."""
    seed: Annotated[int, Field(ge=0), Flag("N")] = 0
    """The seed of every random choice."""

    @model_validator(mode="after")
    def _coherent_search(self) -> Self:
        if self.sweep_only and self.no_sweep:
            raise ValueError("--sweep-only and --no-sweep leave nothing to run. Choose one.")
        if self.sweep_only and self.proposer is not None:
            raise ValueError("--proposer is a heuristic, and --sweep-only runs none. Choose one.")
        return self

    @property
    def seconds(self) -> float | None:
        return DEFAULT_SECONDS if self.time is None and self.budget is None else self.time


class FindOptions(SearchOptions, TargetOptions, SpaceOptions):
    pass


class VerifyOptions(ModelOptions):
    model: Annotated[Any, Flag("NAME", short="-m")] = None
    """Another model, to test whether the witness transfers. Default: the result's own."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The number format. Default: the result's own."""
    full: bool = False
    """Redo the whole proof, rather than spot-check it."""
    seed: Annotated[int, Field(ge=0), Flag("N")] = 0
    """The seed of the spot checks."""


class BenchOptions(ModelOptions):
    rounds: Annotated[int, Field(ge=1), Flag("N")] = 3
    """How many times each method is timed."""
    rho: Annotated[float | None, Field(gt=0, le=1), Flag("MASS")] = None
    """The nucleus that is swept. Default: as in find."""
    longer: Annotated[float, Field(gt=0), Flag("TIMES")] = 10.0
    """How many times longer the memory test runs than one timed sweep."""


def checked_text(text: Any, role: str) -> str:
    """`text`, if it is a string of a size and kind that a tokenizer can take."""
    if not isinstance(text, str):
        raise InputError(f"The {role} must be a string, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"The {role} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The {role} is not valid Unicode at character {error.start + 1}.") from None
    return text
