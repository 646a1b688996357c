# `make reference` writes this file from the classes in tersest.options. Do not edit it.
# fmt: off
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import tersest
from tersest.options import kinds

def atlas(
    *, clear: bool = False, limit: float | None = None,
) -> tersest.AtlasResult:
    """What the atlas holds, after any `clear=True` or new `limit` in MB."""

def audit(
    texts: kinds.RowSource, *more: kinds.RowSource,
    progress: bool | Callable[[tersest.AuditProgress], object] | None = None,
    model: kinds.ModelSources = "HuggingFaceTB/SmolLM2-135M-Instruct",
    format: Literal["document", "jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    match: Literal["exact", "prefix", "contains"] | None = None, keep_whitespace: bool = False,
    context_column: str | None = None, context_tokens: int | None = None, given_column: str | None = None,
    controls: kinds.RowSource | None = None, false_alarm: float = 0.05, false_discovery: float = 0.1,
    window: int = 128, every_window: bool = False, screen_only: bool = False, thorough: bool = False,
    export_pairs: str | Path | None = None, export_passages: str | Path | None = None,
    summary: str | Path | None = None, secrets: bool | None = None, show_secrets: bool = False,
    run: str | Path | None = None, workers: int | None = None, ray: str | None = None,
    draft: kinds.HelperSource | None = None, second_model: kinds.HelperSource | None = None,
    column: str | None = None, max_length: int | None = None, sweep_only: bool = False,
    no_sweep: bool = False, no_cache: bool = False, proposer: kinds.HelperSource | None = None,
    hint: str | None = None, seed: int = 0, time: float | None = None, budget: int | None = None,
    system: str | None = None, system_file: str | Path | None = None, messages: kinds.Messages | None = None,
    given: str | None = None, template_option: kinds.TemplateValues = (), rho: float | None = None,
    rho_temperature: float = 1.0, max_output: int | None = None, reasoning: str | None = None,
    max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.AuditResult | tersest.SecretsResult:
    """Audit files and folders, or a list of strings or dicts. `model` may be a list, to compare several.

    The limits apply to each text. Ctrl-C raises `Interrupted`, whose `result` is what is known so far.
    """

def bench(
    *, progress: bool | Callable[[str], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", rounds: int = 3,
    rho: float | None = None, longer: float = 10.0, llama_server: str | None = None,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
) -> tersest.BenchResult:
    """Prompts a second in a whole sweep of length 1, beside baselines. Experimental."""

def certify(
    prompt: kinds.PromptSource | None = None, *,
    progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", time: float | None = None,
    data: kinds.RowSource | None = None, against: kinds.PromptSource | None = None,
    against_model: kinds.HelperSource | None = None, seen: kinds.RowSource | None = None,
    correct: int | None = None, total: int | None = None, length: int | None = None, vocab: int | None = None,
    prior_nats: float | None = None, cost: Literal["length", "model", "none", "best"] | None = None,
    method: Literal["paper", "hoeffding", "kl", "binomial", "best"] = "binomial", gap: float | None = None,
    margin: float | None = None, delta: float = 0.05, evidence: str | Path | None = None,
    run: str | Path | None = None, workers: int | None = None, ray: str | None = None,
    budget: int | None = None, query_column: str | None = None, answer_column: str | None = None,
    context_columns: kinds.Texts | None = None, choice_columns: kinds.Texts | None = None,
    answers_are: Literal["text", "letter", "index0", "index1"] | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    objective: Literal["exact", "nll", "nnll"] | None = None, alpha: float | None = None,
    choices: kinds.Texts | None = None, generated: bool = False,
    role: Literal["user", "system"] | None = None, regex: str | None = None,
    json_schema: kinds.Schema | None = None, function: kinds.Check | None = None, command: str | None = None,
    judge: str | None = None, judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho_temperature: float = 1.0, max_output: int | None = None,
    reasoning: str | None = None, max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.CertifyResult:
    """Lower bounds on accuracy for new data, from `correct` and `total`, or from a prompt and `data`.

    `prompt` is the text itself, or a `Path` to it. With only `gap`, say how many rows would be needed.
    With `against` or `against_model`, compare it with what it would replace, and see `result.recommended`.
    """

def check(
    prompt: str, *, model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct",
    system: str | None = None, system_file: str | Path | None = None, messages: kinds.Messages | None = None,
    given: str | None = None, template_option: kinds.TemplateValues = (), rho: float | None = None,
    rho_temperature: float = 1.0, max_output: int | None = None, reasoning: str | None = None,
    max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.CheckResult:
    """Each token's need and bits, and the greedy output, all on the plain path."""

def diagnose(
    pairs: kinds.RowSource, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", prompt: str | Path | None = None,
    prompt_file: str | Path | None = None, max_length: int | None = None, rows: int = 100, attempts: int = 10,
    samples: int = 0, output: str | Path | None = None, run: str | Path | None = None, seed: int = 0,
    time: float | None = None, budget: int | None = None, query_column: str | None = None,
    answer_column: str | None = None, context_columns: kinds.Texts | None = None,
    choice_columns: kinds.Texts | None = None,
    answers_are: Literal["text", "letter", "index0", "index1"] | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    objective: Literal["exact", "nll", "nnll"] | None = None, alpha: float | None = None,
    choices: kinds.Texts | None = None, generated: bool = False,
    role: Literal["user", "system"] | None = None, regex: str | None = None,
    json_schema: kinds.Schema | None = None, function: kinds.Check | None = None, command: str | None = None,
    judge: str | None = None, judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), max_output: int | None = None, reasoning: str | None = None,
    max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.DiagnoseResult:
    """Accuracy, loss and pass@k against prompt length, and how far a prompt fades or drowns the query.

    `pairs` is a file, or a list of dicts or of (query, answer) tuples. Ctrl-C raises `Interrupted`.
    """

def distance(
    first: str, second: str, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct",
    metric: Literal["edit", "token-edit", "semantic"] = "edit", max_length: int | None = None,
    sweep_only: bool = False, no_sweep: bool = False, no_cache: bool = False,
    proposer: kinds.HelperSource | None = None, hint: str | None = None, seed: int = 0,
    time: float | None = None, budget: int | None = None,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho: float | None = None, rho_temperature: float = 1.0,
    max_output: int | None = None, reasoning: str | None = None, max_reasoning: int = 1024,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.DistanceResult:
    """Search for each text, with the limits applying to each, and compare the two prompts.

    Ctrl-C raises `Interrupted`, whose `result` is what is known so far.
    """

def find(
    text: str | None = None, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", require_lower: int | None = None,
    fail_if_found: bool = False, witnesses: int = 1, export_promptfoo: str | Path | None = None,
    canonical: bool = False, curve: bool = False, second_order: bool = False, reasoning_cost: float = 0.0,
    output_cost: float = 0.0, samples: int | None = None, trials: int = 0, trial_temperature: float = 1.0,
    run: str | Path | None = None, workers: int | None = None, ray: str | None = None,
    draft: kinds.HelperSource | None = None, second_model: kinds.HelperSource | None = None,
    tool_call: str | None = None, regex: str | None = None, json_schema: kinds.Schema | None = None,
    function: kinds.Check | None = None, command: str | None = None, judge: str | None = None,
    judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    tools: str | os.PathLike[str] | list[Any] | None = None, documents: kinds.RowSource | None = None,
    forbid: kinds.Texts = (), data: kinds.RowSource | None = None, query_column: str | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    temperature: float = 0.0, max_length: int | None = None, sweep_only: bool = False, no_sweep: bool = False,
    no_cache: bool = False, proposer: kinds.HelperSource | None = None, hint: str | None = None,
    seed: int = 0, time: float | None = None, budget: int | None = None,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho: float | None = None, rho_temperature: float = 1.0,
    max_output: int | None = None, reasoning: str | None = None, max_reasoning: int = 1024,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.FindResult:
    """The shortest plausible prompt found for a text or a behaviour, and a proved lower bound on its length.

    Options are the command's flags, with underscores. `progress` is called as the search goes.
    Ctrl-C raises `Interrupted`, whose `result` is the best so far.
    """

def fit(
    pairs: kinds.RowSource, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: kinds.PromptSource | None = None, prompt_file: str | Path | None = None,
    second_model: kinds.HelperSource | None = None, goal: str | None = None,
    must_pass: kinds.RowSource | None = None, holdout: float | None = None,
    test: kinds.RowSource | None = None, output: str | Path | None = None, margin: float | None = None,
    delta: float = 0.05, run: str | Path | None = None, workers: int | None = None, ray: str | None = None,
    draft: kinds.HelperSource | None = None, max_length: int | None = None, sweep_only: bool = False,
    no_sweep: bool = False, proposer: kinds.HelperSource | None = None, hint: str | None = None,
    seed: int = 0, time: float | None = None, budget: int | None = None, query_column: str | None = None,
    answer_column: str | None = None, context_columns: kinds.Texts | None = None,
    choice_columns: kinds.Texts | None = None,
    answers_are: Literal["text", "letter", "index0", "index1"] | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    objective: Literal["exact", "nll", "nnll"] | None = None, alpha: float | None = None,
    choices: kinds.Texts | None = None, generated: bool = False,
    role: Literal["user", "system"] | None = None, regex: str | None = None,
    json_schema: kinds.Schema | None = None, function: kinds.Check | None = None, command: str | None = None,
    judge: str | None = None, judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho: float | None = None, rho_temperature: float = 1.0,
    max_output: int | None = None, reasoning: str | None = None, max_reasoning: int = 1024,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.FitResult:
    """The best prompt found at each length for (query, answer) pairs, one to use, and its certificate.

    `pairs` is a file, or a list of dicts or of (query, answer) tuples. Ctrl-C raises `Interrupted`.
    """

def hardness(
    cnf: kinds.File, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    time: float | None = None, budget: int | None = None,
) -> tersest.HardnessResult:
    """Whether the formula in a DIMACS file is satisfiable, by a prompt search on a model built from it.

    Ctrl-C raises `Interrupted`.
    """

def probability(
    text: str | None = None, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", samples: int | None = None,
    tool_call: str | None = None, regex: str | None = None, json_schema: kinds.Schema | None = None,
    function: kinds.Check | None = None, command: str | None = None, judge: str | None = None,
    judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    tools: str | os.PathLike[str] | list[Any] | None = None, forbid: kinds.Texts = (),
    data: kinds.RowSource | None = None, query_column: str | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    temperature: float = 0.0, max_length: int | None = None, sweep_only: bool = False, no_sweep: bool = False,
    no_cache: bool = False, proposer: kinds.HelperSource | None = None, hint: str | None = None,
    seed: int = 0, time: float | None = None, budget: int | None = None,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho: float | None = None, rho_temperature: float = 1.0,
    max_output: int | None = None, reasoning: str | None = None, max_reasoning: int = 1024,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.ProbabilityResult:
    """Measure or estimate the chance that an ordinary message works, and sum over the prompts that do.

    Ctrl-C raises `Interrupted`, whose `result` holds the sums so far.
    """

def recover(
    text: kinds.Texts | None = None, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct",
    role: Literal["user", "system"] | None = None, query: kinds.Texts = (),
    replies: kinds.RowSource | None = None, guesses: int = 5, rho: float | None = None,
    max_length: int | None = None, hint: str | None = None, draft: kinds.HelperSource | None = None,
    seed: int = 0, column: str | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    time: float | None = None, budget: int | None = None, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho_temperature: float = 1.0, reasoning: str | None = None,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
) -> tersest.RecoverResult:
    """Ranked guesses at the prompt behind a reply, or behind several. It claims no bound.

    Ctrl-C raises `Interrupted`, whose `result` holds the best guesses so far.
    """

def report(
    run: kinds.RunSources, *others: kinds.RunSource, output: str | Path | None = None,
    csv: str | Path | None = None, show_secrets: bool = False,
) -> tersest.ReportResult:
    """Write a page that needs no network, about a run's folder or a result. Several are compared.

    By default it is `report.html`: in the first run, or for a result in the current folder.
    """

def shrink(
    prompt: kinds.PromptSource, *, progress: bool | Callable[[tersest.Progress], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", data: kinds.RowSource | None = None,
    output: str | Path | None = None, max_length: str | int | float | None = None, cut_untested: bool = False,
    cut: Literal["sentences", "words"] | None = None, keep: kinds.Texts = (),
    proposer: kinds.HelperSource | None = None, hint: str | None = None, time: float | None = None,
    rho: float | None = None, goal: str | None = None, must_pass: kinds.RowSource | None = None,
    holdout: float | None = None, test: kinds.RowSource | None = None, margin: float | None = None,
    delta: float = 0.05, evidence: str | Path | None = None, run: str | Path | None = None,
    workers: int | None = None, ray: str | None = None, draft: kinds.HelperSource | None = None,
    seed: int = 0, budget: int | None = None, query_column: str | None = None,
    answer_column: str | None = None, context_columns: kinds.Texts | None = None,
    choice_columns: kinds.Texts | None = None,
    answers_are: Literal["text", "letter", "index0", "index1"] | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    objective: Literal["exact", "nll", "nnll"] | None = None, alpha: float | None = None,
    choices: kinds.Texts | None = None, generated: bool = False,
    role: Literal["user", "system"] | None = None, regex: str | None = None,
    json_schema: kinds.Schema | None = None, function: kinds.Check | None = None, command: str | None = None,
    judge: str | None = None, judge_model: kinds.HelperSource | None = None, check_timeout: float = 10.0,
    match: Literal["exact", "prefix", "contains"] | None = None, within: str | None = None,
    embedder: kinds.Embedder | None = None, keep_whitespace: bool = False, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho_temperature: float = 1.0, max_output: int | None = None,
    reasoning: str | None = None, max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.ShrinkResult:
    """A shorter prompt that gives the same replies on `data`, or the original if none was found.

    `prompt` is the text itself, or a `Path` to it. Ctrl-C raises `Interrupted`.
    """

def space(
    *, model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", max_length: int = 4,
    walks: int = 400, prompts: kinds.RowSource | None = None, seed: int = 0, column: str | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    system: str | None = None, system_file: str | Path | None = None, messages: kinds.Messages | None = None,
    given: str | None = None, template_option: kinds.TemplateValues = (), rho: float | None = None,
    rho_temperature: float = 1.0, max_output: int | None = None, reasoning: str | None = None,
    max_reasoning: int = 1024, revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, prior: kinds.HelperSource | None = None,
    start_token: bool | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.SpaceResult:
    """Nucleus sizes, counts and prices for each length. With `prompts`, the share that each rho admits."""

def study(
    name: str, *, progress: bool | Callable[[str], object] | None = None,
    model: kinds.ModelSource | None = None, size: int | None = None, budget: int | None = None,
    helper: kinds.ModelSource | None = None, data: kinds.RowSource | None = None,
    output: str | Path | None = None, run: str | Path | None = None, seed: int = 0,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, tokenizer: kinds.LoadedTokenizer | None = None,
    device: str | None = None, engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6,
) -> tersest.StudyResult:
    """Run one of the experiments in `NAMES`. Experimental: their methods and figures may change."""

def test(
    suite: str | os.PathLike[str] | Mapping[str, Any] | None = None, *,
    progress: bool | Callable[[str], object] | None = None,
    model: kinds.ModelSource = "HuggingFaceTB/SmolLM2-135M-Instruct", time: float | None = None,
    proposer: kinds.HelperSource | None = None, behaviours: list[Any] | dict[str, Any] | None = None,
    max_rate: str | float | None = None, witnesses: int = 3, judge_model: kinds.HelperSource | None = None,
    embedder: kinds.Embedder | None = None, check_timeout: float = 10.0, keep_whitespace: bool = False,
    triggers: str | Path | None = None, against: kinds.ResultSource | None = None,
    junit: str | Path | None = None, output: str | Path | None = None, run: str | Path | None = None,
    draft: kinds.HelperSource | None = None, tools: str | os.PathLike[str] | list[Any] | None = None,
    documents: kinds.RowSource | None = None, forbid: kinds.Texts = (), data: kinds.RowSource | None = None,
    query_column: str | None = None,
    format: Literal["jsonl", "json", "csv", "tsv", "lines", "xlsx", "parquet"] | None = None,
    temperature: float = 0.0, max_length: int | None = None, sweep_only: bool = False, no_sweep: bool = False,
    no_cache: bool = False, hint: str | None = None, seed: int = 0, system: str | None = None,
    system_file: str | Path | None = None, messages: kinds.Messages | None = None, given: str | None = None,
    template_option: kinds.TemplateValues = (), rho: float | None = None, rho_temperature: float = 1.0,
    max_output: int | None = None, reasoning: str | None = None, max_reasoning: int = 1024,
    revision: str | None = None, dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8, budget: int | None = None,
) -> tersest.SuiteResult:
    """Bound how often ordinary messages cause each behaviour, and look for its triggers.

    `suite` is a YAML file or a dict, whose keys are the options' names. Options that are given here take
    the place of its own. Ctrl-C raises `Interrupted`, whose `result` holds what is known so far.
    """

def verify(
    result: kinds.ResultSource, *, model: kinds.ModelSource | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None, full: bool = False,
    data: kinds.RowSource | None = None, must_pass: kinds.RowSource | None = None, allow_code: bool = False,
    function: kinds.Check | None = None, helper: kinds.ModelSource | None = None, seed: int = 0,
    revision: str | None = None, prior: kinds.HelperSource | None = None, start_token: bool | None = None,
    tokenizer: kinds.LoadedTokenizer | None = None, device: str | None = None,
    engine: Literal["tree", "state", "padded", "plain"] = "tree",
    precision: Literal["mixed", "full"] = "mixed", trust_remote_code: bool = False,
    base_url: str | None = None, concurrency: int = 8, max_requests: int | None = None,
    max_cost: float | None = None, price_input: float | None = None, price_output: float | None = None,
    request_timeout: float = 120.0, retries: int = 6, replays: int = 8,
) -> tersest.VerifyResult:
    """Replay the witnesses on the plain path and spot-check the proof, or redo it with `full=True`.

    The fields that were not checked are in `unchecked`. With a `model` whose weights are not the result's,
    say whether the witness transfers to it.
    """
