"""The options of the commands that work on a data set of pairs."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tersest.options.base import Flag, Options, checked_text, flag_name
from tersest.options.commands import (
    DraftOptions,
    LimitOptions,
    ReadingOptions,
    RunOptions,
    ScaleOptions,
    SearchOptions,
    SeedOptions,
    TableFormat,
    WorkerOptions,
)
from tersest.options.kinds import CommaList, HelperSource, PromptSource, RowSource
from tersest.options.models import SpaceOptions
from tersest.options.targets import BehaviourOptions
from tersest.results.against import DEFAULT_MARGIN

Objective = Literal["exact", "nll", "nnll"]
MAX_COUNT = 10**12
_GREEDY = ("match", "within", "regex", "json_schema", "function", "command", "judge")


class TaskOptions(BehaviourOptions, SpaceOptions):
    """The rows, and how one is graded."""

    query_column: Annotated[str | None, Flag("NAME")] = None
    """The column of queries. Default: one with a usual name, such as query, input or question."""
    answer_column: Annotated[str | None, Flag("NAME")] = None
    """The column of answers. Default: one with a usual name, such as answer, output or label."""
    context_columns: Annotated[CommaList | None, Flag("A,B")] = None
    """Columns to show before the query, or none. Default: those with a usual name, such as passage."""
    choice_columns: Annotated[CommaList | None, Flag("A,B")] = None
    """The columns of each row's choices. Default: those with usual names, such as choices, or A to D."""
    answers_are: Literal["text", "letter", "index0", "index1"] | None = None
    """How an answer names one of its row's choices. Default: the one way that fits every row."""
    format: TableFormat | None = None
    """The table's format. Default: by its extension."""
    objective: Objective | None = None
    """Exact greedy answers (the default), the answer's loss in nats, or that loss per token."""
    alpha: Annotated[float | None, Field(gt=0), Flag("LOSS")] = None
    """With nll or nnll, a row is right if its loss is at most this. Default: if greedy decoding gives it."""
    choices: Annotated[CommaList | None, Flag("A,B")] = None
    """Grade by the likeliest of these labels; from Python, also a list."""
    generated: bool = False
    """With --choices, grade by the reply that the model really writes, and not by the likeliest label."""
    role: Literal["user", "system"] | None = None
    """The prompt's turn. With system, the query is the user's turn. Default: user, before the query."""

    @property
    def has_an_original(self) -> bool:
        """Whether the command compares with a shipped prompt, whose replies can stand in for answers."""
        return False

    @property
    def names_a_grading(self) -> bool:
        return any(getattr(self, name) for name in ("objective", "choices", "generated", *_GREEDY))

    @field_validator("context_columns", "choice_columns")
    @classmethod
    def _column_names(cls, value: CommaList | None) -> tuple[str, ...] | None:
        if value is None:
            return None
        parts = value.split(",") if isinstance(value, str) else value
        names = tuple(checked_text(part, "column's name").strip().casefold() for part in parts)
        return () if names == ("none",) else tuple(filter(None, names))

    @field_validator("choices")
    @classmethod
    def _labels(cls, value: CommaList | None) -> tuple[str, ...] | None:
        if value is None:
            return None
        parts = value.split(",") if isinstance(value, str) else value
        labels = tuple(checked_text(part, "label").strip() for part in parts)
        if len(labels) < 2 or not all(labels) or len({label.casefold() for label in labels}) < len(labels):
            raise ValueError("--choices takes two or more different labels, such as yes,no.")
        return labels

    @model_validator(mode="after")
    def _one_way_to_grade(self) -> Self:
        ways = {
            "greedy": [name for name in _GREEDY if getattr(self, name) is not None],
            "choices": ["choices"] if self.choices else [],
        }
        if self.objective:
            ways.setdefault("greedy" if self.objective == "exact" else "loss", []).append("objective")
        if len(chosen := [names[0] for names in ways.values() if names]) > 1:
            raise ValueError(f"{flag_name(chosen[0])} and {flag_name(chosen[1])} conflict. Choose one.")
        if self.generated and chosen not in ([], ["choices"]):  # with none, rows may have their own choices
            raise ValueError(f"--generated goes with --choices, and conflicts with {flag_name(chosen[0])}.")
        if self.role == "system" and self.system is not None:
            flag = "--system" if self.system_file is None else "--system-file"
            raise ValueError(f"--role system and {flag} conflict. For text that must stay, use --given.")
        if self.alpha and self.objective not in ("nll", "nnll"):
            raise ValueError("--alpha is a limit on the loss. Add --objective nll or nnll.")
        return self


class MarginOptions(Options):
    """What it takes for a new prompt to be recommended, and where the evidence goes."""

    margin: Annotated[float | None, Flag("SHARE")] = None
    """Exit 1 unless the new prompt is shown to be no worse by this much. 0.05 is five points. Default:
    recommend at 0.05, and exit 0 either way."""
    delta: Annotated[float, Field(gt=0, lt=1), Flag("CHANCE")] = 0.05
    """The chance that a bound is wrong."""
    evidence: Annotated[str | Path | None, Flag("FOLDER")] = None
    """Write summary.md for a pull request here, and every row's two replies as rows.csv and page.html."""

    @property
    def accepted_margin(self) -> float:
        return DEFAULT_MARGIN if self.margin is None else self.margin

    @field_validator("margin")
    @classmethod
    def _a_share(cls, value: float | None) -> float | None:
        if value is not None and not 0 <= value < 1:
            guess = f" Did you mean {value / 100:g}?" if 1 <= value < 100 else ""
            raise ValueError(f"--margin is a share of the rows, from 0 to below 1, not {value:g}.{guess}")
        return value


class PromptSearchOptions(MarginOptions, ScaleOptions, DraftOptions, SearchOptions, TaskOptions):
    without: ClassVar[tuple[str, ...]] = ("no_cache",)

    goal: Annotated[str | None, Flag("loss:A|accuracy:A")] = None
    """Ask for the shortest prompt whose mean loss is at most A, or whose accuracy is at least A."""
    must_pass: Annotated[RowSource | None, Flag("FILE")] = None
    """Rows that the prompt may never fail."""
    holdout: Annotated[float | None, Field(ge=0), Flag("N|SHARE")] = None
    """The rows kept from the search, to certify on. Default: 30%, at most 1,000, and none of under 30."""
    test: Annotated[RowSource | None, Flag("FILE")] = None
    """Certify on these rows, and search on all the others."""
    output: Annotated[str | Path | None, Flag("FILE", short="-o")] = None
    """Write the prompt to this file."""

    @property
    def level(self) -> tuple[Literal["loss", "accuracy"], float] | None:
        if self.goal is None:
            return None
        asked = re.fullmatch(r"(loss|accuracy):([0-9]{0,9}\.?[0-9]+(?:e-[0-9]+)?)", self.goal)
        if asked and asked[1] == "loss":
            return "loss", float(asked[2])
        if asked and float(asked[2]) <= 1:
            return "accuracy", float(asked[2])
        raise ValueError(f"--goal takes loss:A, or accuracy:A with A from 0 to 1, not {self.goal!r:.60}.")

    @model_validator(mode="before")
    @classmethod
    def _loss_for_a_goal(cls, values: dict[str, Any]) -> dict[str, Any]:
        grading_given = any(values.get(name) for name in ("objective", "choices", "generated", *_GREEDY))
        by_loss = not grading_given and str(values.get("goal")).startswith("loss:")
        return values | {"objective": "nll"} if by_loss else values

    @model_validator(mode="after")
    def _coherent_task(self) -> Self:
        if self.generated and self.level and self.level[0] == "loss":
            raise ValueError("--generated grades a reply, which has no loss. Use --goal accuracy:A.")
        if self.level and self.level[0] == "loss" and not self.choices and self.objective in (None, "exact"):
            raise ValueError("--goal loss:A needs a loss: --objective nll or nnll, or --choices.")
        if self.holdout is not None and self.test is not None:
            raise ValueError("--holdout and --test both choose the held-out rows. Choose one.")
        if self.holdout and self.holdout > 1 and not self.holdout.is_integer():
            raise ValueError("--holdout takes a whole number of rows, or a share below 1.")
        return self


class FitOptions(ReadingOptions, PromptSearchOptions):
    without = ("no_cache", "evidence")

    prompt: Annotated[PromptSource | None, Flag("TEXT")] = None
    """Your own prompt, to start from and to beat; from Python, also a Path or a list of turns."""
    prompt_file: Annotated[str | Path | None, Flag("FILE")] = None
    """Read that prompt from a file, or from standard input with -."""
    second_model: Annotated[HelperSource | None, Flag("NAME")] = None
    """A local model that says which instruction is true of the rows, or none. Default: the default model, or
    for that one SmolLM2-360M-Instruct."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt is not None and self.prompt_file is not None:
            raise ValueError("--prompt and --prompt-file conflict. Choose one.")
        return self


class CertifyOptions(MarginOptions, RunOptions, WorkerOptions, LimitOptions, TaskOptions):
    without = ("rho", "replays")

    time: Annotated[float | None, Field(gt=0), Flag("SECONDS")] = None
    """Stop after this long, not counting the model's loading. Default: none. Rows left count as wrong."""
    data: Annotated[RowSource | None, Flag("PAIRS")] = None
    """A table of queries and their answers, to grade the prompt on; from Python, also a list. With --against
    it needs no answers."""
    against: Annotated[PromptSource | None, Flag("OLD")] = None
    """The prompt that this one would replace, as a file or as text. Their replies are compared row by row."""
    against_model: Annotated[HelperSource | None, Flag("NAME")] = None
    """The model that --model would replace. Default: the same model."""
    seen: Annotated[RowSource | None, Flag("FILE")] = None
    """Rows that the prompt was written or chosen on. With --cost none, they are left out of the data."""
    correct: Annotated[int | None, Field(ge=0, le=MAX_COUNT), Flag("K")] = None
    """The rows that were right, in place of a prompt and data."""
    total: Annotated[int | None, Field(ge=1, le=MAX_COUNT), Flag("N")] = None
    """The rows that were graded."""
    length: Annotated[int | None, Field(ge=0, le=10**9), Flag("L")] = None
    """A cap on the prompt's tokens that was fixed before the rows were seen."""
    vocab: Annotated[int | None, Field(ge=2, le=10**9), Flag("T")] = None
    """The size of the vocabulary, with counts."""
    prior_nats: Annotated[float | None, Field(ge=0, le=1e12), Flag("C")] = None
    """Minus the log of the prompt's probability, under a prior that does not depend on the rows."""
    cost: Literal["length", "model", "none", "best"] | None = None
    """How a PROMPT pays for having been tuned on the data: by its length (the default), by the model's
    probability of it, not at all (held-out data), or the better of the first two with delta split."""
    method: Literal["paper", "hoeffding", "kl", "binomial", "best"] = "binomial"
    """The bound that the certificate uses. best takes the highest, and splits delta between them."""
    gap: Annotated[float | None, Field(gt=0, lt=1), Flag("EPS")] = None
    """Also say how many rows would certify the accuracy to within this."""

    @property
    def limits(self) -> tuple[int | None, float | None]:
        return self.budget, self.time

    @property
    def has_an_original(self) -> bool:
        return self.against is not None or self.against_model is not None

    @model_validator(mode="after")
    def _coherent_comparison(self) -> Self:
        if not self.has_an_original:
            self._require("against", by=("margin", "evidence", "run"))
            return self
        if self.data is None:
            raise ValueError("Name the queries to compare the two on, with --data.")
        for name in ("length", "prior_nats", "cost", "gap", "method", "workers", "ray"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{flag_name(name)} is for one prompt's certificate, so not for --against.")
        return self

    @model_validator(mode="after")
    def _coherent_certify(self) -> Self:
        self._require("data", by=TaskOptions.offered() | LimitOptions.offered() | WorkerOptions.offered())
        if (self.correct is None) != (self.total is None):
            raise ValueError("--correct and --total go together.")
        if self.total and (self.correct or 0) > self.total:
            raise ValueError(f"--correct {self.correct} is more than --total {self.total}.")
        if self.data is not None:
            if given := [name for name in ("correct", "vocab") if getattr(self, name) is not None]:
                raise ValueError(f"{flag_name(given[0])} and --data conflict: the model gives that number.")
        elif (self.length is None) != (self.vocab is None):
            raise ValueError("--length and --vocab go together.")
        elif self.cost or self.seen is not None:
            raise ValueError("--cost and --seen need a prompt and --data.")
        if self.prior_nats is not None and (self.length is not None or self.cost):
            raise ValueError("--prior-nats is the whole cost, so it conflicts with --length and --cost.")
        if self.length is not None and self.cost in ("model", "none"):
            raise ValueError(f"--length and --cost {self.cost} conflict. Choose one.")
        return self


class DiagnoseOptions(RunOptions, SeedOptions, LimitOptions, TaskOptions):
    without = ("rho", "rho_temperature", "replays")

    prompt: Annotated[str | Path | None, Flag("TEXT")] = None
    """The prompt to cut and to pad. Default: worked examples from the data."""
    prompt_file: Annotated[str | Path | None, Flag("FILE")] = None
    """Read the prompt from a file, or from standard input with -."""
    max_length: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The longest prompt to try, padding included. Default: 512, or twice the prompt."""
    rows: Annotated[int, Field(ge=2, le=10**5), Flag("N")] = 100
    """The rows to measure, as far as the limits allow."""
    attempts: Annotated[int, Field(ge=1, le=10**6), Flag("K")] = 10
    """The k of pass@k."""
    samples: Annotated[int, Field(ge=0, le=10**4), Flag("N")] = 0
    """Estimate pass@k from N sampled outputs a row, or with 0 from the answer's probability."""
    output: Annotated[str | Path | None, Flag("FILE", short="-o")] = None
    """Write the page with the plots here. On the command line, the default is diagnosis.html."""

    @model_validator(mode="after")
    def _coherent_diagnose(self) -> Self:
        if self.prompt is not None and self.prompt_file is not None:
            raise ValueError("--prompt and --prompt-file conflict. Choose one.")
        if 0 < self.samples < self.attempts:
            raise ValueError(f"pass@{self.attempts} needs at least {self.attempts} --samples.")
        if self.samples and (self.choices or self.objective in ("nll", "nnll")):
            raise ValueError("--samples grades sampled outputs, so it needs exact answers or a check.")
        return self
