"""Every option, defined once. The functions validate against these, and the flags are made from them."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tersest.errors import InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_SECONDS = 60.0
MAX_TEXT_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, where its type does not say."""

    metavar: str | None = None
    short: str | None = None
    hidden: bool = False
    repeats: bool = False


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
    given: str | None = None
    """Text that stands on a line before the prompt, free of charge."""
    rho: Annotated[float | None, Flag("MASS")] = None
    """The nucleus that prompt tokens must lie in; 1 admits all. Default: 0.9999 (base models: 0.99)."""
    rho_temperature: Annotated[float, Field(ge=1e-3, le=1e3), Flag("T")] = 1.0
    """The temperature of the nucleus test."""
    max_output: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The output cap in tokens. Default: 256, or the target's bytes plus 16 if that is more."""
    reasoning: Annotated[str | None, Flag("OPEN,CLOSE")] = None
    """The markers around a reasoning trace, or none. Default: <think>,</think> if the model knows them."""
    max_reasoning: Annotated[int, Field(ge=1), Flag("N")] = 1024
    """The cap on a reasoning trace, in tokens."""

    @model_validator(mode="after")
    def _coherent_space(self) -> Self:
        if self.rho is not None and not 0 < self.rho <= 1:
            guess = f" Did you mean {self.rho / 100:g}?" if 1 < self.rho <= 100 else ""
            raise ValueError(f"--rho is a probability above 0 and at most 1, not {self.rho:g}.{guess}")
        if self.system is not None and self.messages is not None:
            raise ValueError("--system and --messages conflict. Put the system turn in the conversation.")
        if self.reasoning not in (None, "none") and not re.fullmatch(r"[^,\s]+,[^,\s]+", self.reasoning):
            raise ValueError("--reasoning takes two markers, such as '<think>,</think>', or none.")
        for name in ("system", "given"):
            checked_text(getattr(self, name) or "", f"{name} text")
        return self


class TargetOptions(Options):
    match: Literal["exact", "prefix", "contains"] | None = None
    """How the output must match the text. Default: exact, or prefix for a base model."""
    within: Annotated[str | None, Flag("edit:N|semantic:X")] = None
    """Accept an output at most N character edits from the text, or at a cosine distance under X."""
    embedder: Annotated[Any, Flag("NAME")] = None
    """The sentence-transformers model of semantic distance. Default: all-MiniLM-L6-v2."""
    keep_whitespace: bool = False
    """Compare outer whitespace too."""

    @property
    def nearness(self) -> tuple[Literal["edit", "semantic"], float] | None:
        if self.within is None:
            return None
        if edits := re.fullmatch(r"edit:([0-9]{1,6})", self.within):
            return "edit", int(edits[1])
        cosine = re.fullmatch(r"semantic:([0-9]*\.?[0-9]+(?:e-[0-9]+)?)", self.within)
        if cosine and 0 < float(cosine[1]) <= 2:
            return "semantic", float(cosine[1])
        raise ValueError(
            "--within takes edit:N, with a whole number of edits, or semantic:X, with a cosine distance "
            f"above 0 and at most 2. It cannot be {self.within!r:.60}."
        )

    @model_validator(mode="after")
    def _coherent_target(self) -> Self:
        if self.nearness and self.match not in (None, "exact"):
            raise ValueError(
                f"--within compares the whole output, so it conflicts with --match {self.match}."
            )
        return self


class BehaviourOptions(TargetOptions):
    regex: Annotated[str | None, Flag("PATTERN")] = None
    """Accept an output in which this Python pattern matches anywhere."""
    json_schema: Annotated[Any, Flag("FILE|JSON")] = None
    """Accept an output that is one JSON value, valid under this schema."""
    function: Annotated[Any, Flag("MODULE:NAME")] = None
    """Accept an output for which this function returns a true value; from Python, also a callable."""
    command: Annotated[str | None, Flag("COMMAND")] = None
    """Accept an output if this command, given it on stdin, exits 0. Exit 1 and a silent stderr reject."""
    judge: Annotated[str | None, Flag("RUBRIC")] = None
    """Accept an output if a judge model says that this is true of it."""
    judge_model: Annotated[Any, Flag("NAME")] = None
    """The judge, a chat model. Default: the model itself."""
    check_timeout: Annotated[float, Field(gt=0, le=86400), Flag("SECONDS")] = 10.0
    """A pattern, schema, function or command that takes longer on one output leaves it undecided."""

    @property
    def behaviours(self) -> dict[str, Any]:
        names = ("regex", "json_schema", "function", "command", "judge")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @model_validator(mode="after")
    def _coherent_behaviour(self) -> Self:
        chosen = [*self.behaviours, *(name for name in ("within", "match") if getattr(self, name))]
        if self.behaviours and len(chosen) > 1:
            raise ValueError(f"{flag_name(chosen[0])} and {flag_name(chosen[1])} conflict. Choose one.")
        if self.judge_model is not None and self.judge is None:
            raise ValueError("--judge-model needs a rubric. Add --judge.")
        return self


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
    """Neither read nor write the atlas."""
    proposer: Annotated[Any, Flag("NAME")] = None
    """Another model that guesses and revises prompts."""
    hint: str | None = None
    """A prompt, or a description of what is wanted, for the heuristics to start from."""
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
    def limits(self) -> tuple[int | None, float | None]:
        return self.budget, DEFAULT_SECONDS if self.time is None and self.budget is None else self.time


class ScaleOptions(Options):
    run: Annotated[str | Path | None, Flag("DIR")] = None
    """Save the work in this folder as it goes. Repeating the command resumes it."""
    workers: Annotated[int | None, Field(ge=1, le=4096), Flag("N")] = None
    """Processes that each load the model. Default: 1, or with --ray one for each GPU or node."""
    ray: Annotated[str | None, Flag("ADDRESS")] = None
    """Run the workers on this Ray cluster: HOST:PORT, or auto."""


class InquiryOptions(SearchOptions, TargetOptions, SpaceOptions):
    """What every search for a text takes."""


class FindOptions(ScaleOptions, BehaviourOptions, InquiryOptions):
    require_lower: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """Exit 1 unless it is proved that no prompt under N tokens works."""
    fail_if_found: bool = False
    """Exit 1 if any prompt is found."""
    witnesses: Annotated[int, Field(ge=1, le=1000), Flag("K")] = 1
    """Look for the K shortest different prompts."""
    canonical: bool = False
    """Go on until the first shortest prompt by token ids is proved, even if that is dear."""
    curve: bool = False
    """With --within, go on until every smaller tolerance is settled too."""
    second_order: bool = False
    """Then search for the shortest prompt for the prompt found, with limits of its own."""
    reasoning_cost: Annotated[float, Field(ge=0, le=1e6), Flag("A")] = 0.0
    """Also minimise length + A * reasoning tokens + B * output tokens."""
    output_cost: Annotated[float, Field(ge=0, le=1e6), Flag("B")] = 0.0
    """See --reasoning-cost."""
    samples: Annotated[int | None, Field(ge=0, le=10**6), Flag("N")] = None
    """Prompts to sample at each of two lengths past the proof. Default: what 4% of the limit pays for."""
    trials: Annotated[int, Field(ge=0, le=10**6), Flag("N")] = 0
    """Sample N outputs of the witness, and report how often they succeed."""
    trial_temperature: Annotated[float, Field(ge=1e-3, le=1e3), Flag("T")] = 1.0
    """The temperature of those outputs."""

    @model_validator(mode="after")
    def _coherent_find(self) -> Self:
        if self.require_lower and self.no_sweep:
            raise ValueError("--require-lower needs the sweep, which --no-sweep turns off.")
        if self.curve and not self.within:
            raise ValueError("--curve needs a tolerance. Add --within.")
        return self


class DistanceOptions(InquiryOptions):
    metric: Literal["edit", "token-edit", "semantic"] = "edit"
    """The distance between prompts: edits of characters, edits of tokens, or cosine distance."""


class ProbabilityOptions(BehaviourOptions, InquiryOptions):
    pass


TableFormat = Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"]


class TableOptions(Options):
    column: Annotated[str | None, Flag("NAME")] = None
    """The file's column to read. Default: the only one, or one with a usual name such as text."""
    format: TableFormat | None = None
    """The file's format. Default: by its extension."""


class SizeOptions(TableOptions, SpaceOptions):
    max_length: Annotated[int, Field(ge=1, le=32), Flag("N")] = 4
    """The longest prompts to count."""
    walks: Annotated[int, Field(ge=10, le=10**5), Flag("N")] = 400
    """The random walks behind each estimate."""
    prompts: Annotated[Any, Flag("FILE")] = None
    """Real prompts, to see what share of them each rho admits; from Python, also a list."""
    seed: Annotated[int, Field(ge=0), Flag("N")] = 0
    """The seed of the walks."""


class AuditOptions(ScaleOptions, TableOptions, SearchOptions, SpaceOptions):
    model: Annotated[Any, Flag("NAME", short="-m", repeats=True)] = DEFAULT_MODEL
    """A Hub id or a folder. Repeat it to compare models."""
    match: Literal["exact", "prefix", "contains"] | None = None
    """How an output must match a text. Default: prefix."""
    keep_whitespace: bool = False
    """Compare outer whitespace too."""
    controls: Annotated[Any, Flag("FILE")] = None
    """Like texts that the model cannot have seen. They set the threshold for flagging a text."""
    false_alarm: Annotated[float, Field(gt=0, lt=1), Flag("RATE")] = 0.05
    """The chance that an unseen text like the controls is flagged."""
    window: Annotated[int, Field(ge=8), Flag("N")] = 128
    """Longer texts are cut into windows of about this many tokens at most."""
    thorough: bool = False
    """Spend a text's whole limit even once its verdict is closed."""
    export_pairs: Annotated[str | Path | None, Flag("FILE")] = None
    """Write (prompt, text) pairs as chat JSONL, each marked exact or near."""
    summary: Annotated[str | Path | None, Flag("FILE")] = None
    """Write the summary as JSON."""

    @property
    def models(self) -> list[Any]:
        models = self.model if isinstance(self.model, list | tuple) else [self.model]
        return [str(model) if isinstance(model, Path) else model for model in models]

    @model_validator(mode="after")
    def _coherent_audit(self) -> Self:
        if not self.models or len(set(self.models)) < len(self.models):
            raise ValueError("Name each model once.")
        if len(self.models) > 1 and self.revision:
            raise ValueError(
                "--revision belongs to one model. Audit each in a --run of its own, and report on both."
            )
        return self


class AtlasOptions(Options):
    clear: bool = False
    """Remove everything from it."""
    limit: Annotated[float | None, Field(ge=0, le=1e9), Flag("MB")] = None
    """Set its size limit, which starts at 1024. Past it, what was used longest ago goes first."""


class VerifyOptions(ModelOptions):
    model: Annotated[Any, Flag("NAME", short="-m")] = None
    """Another model, to test whether the witness transfers. Default: the result's own."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The number format. Default: the result's own."""
    full: bool = False
    """Redo the whole proof, rather than spot-check it."""
    allow_code: bool = False
    """Run the function or command that the result names."""
    function: Annotated[Any, Flag(hidden=True)] = None
    """The result's function, if it cannot be imported by its name."""
    helper: Annotated[Any, Flag(hidden=True)] = None
    """The result's judge or embedding model, if it cannot be loaded by its name."""
    seed: Annotated[int, Field(ge=0), Flag("N")] = 0
    """The seed of the spot checks."""


class BenchOptions(ModelOptions):
    rounds: Annotated[int, Field(ge=1), Flag("N")] = 3
    """How many times each method is timed."""
    rho: Annotated[float | None, Field(gt=0, le=1), Flag("MASS")] = None
    """The nucleus that is swept. Default: as in find."""
    longer: Annotated[float, Field(gt=0), Flag("TIMES")] = 10.0
    """How many times longer the memory test runs than one timed sweep."""


def checked_text(text: Any, role: str, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """`text`, if it is a string of a size and kind that a tokenizer can take."""
    if not isinstance(text, str):
        raise InputError(f"The {role} must be a string, not {type(text).__name__}.")
    if len(text) > limit:
        raise InputError(f"The {role} is longer than the limit of {limit:,} characters.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The {role} is not valid Unicode at character {error.start + 1}.") from None
    return text
