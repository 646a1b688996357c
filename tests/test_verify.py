"""`verify` on true results, forged ones and other models."""

import copy
import json
import re
from pathlib import Path

import brute
import pytest
import tiny
from searching import text_with_psi
from test_formats import DATA, restored

import tersest


@pytest.fixture(scope="module")
def true_result(folder):
    options = {"match": "prefix", "rho": 0.99, "max_output": brute.MAX_OUTPUT, "budget": 10**5}
    return json.loads(tersest.find(text_with_psi(2), model=folder, **options).to_json())


@pytest.fixture
def verified(run, tmp_path, true_result):
    def verify(*flags, change=lambda result: None):
        result = copy.deepcopy(true_result)
        change(result)
        (tmp_path / "result.json").write_text(json.dumps(result))
        return run("verify", tmp_path / "result.json", *flags)

    return verify


@pytest.mark.parametrize("flags", [(), ("--full",)])
def test_a_true_result_passes(verified, flags):
    outcome = verified(*flags, "--json")
    assert (outcome.exit_code, outcome.data["passed"], outcome.data["transfers"]) == (0, True, None)
    assert [check["name"] for check in outcome.data["checks"]] == ["bounds", "space", "witness", "proof"]


@pytest.mark.parametrize("budget", [1, 40, 150, 400, 900])
def test_a_partial_proof_passes_in_full(budget):
    options = brute.world().options
    result = tersest.find(
        text_with_psi(3), **options, match="prefix", rho=0.99, sweep_only=True, budget=budget
    )
    assert tersest.verify(result, model=options["model"], tokenizer=options["tokenizer"], full=True).passed


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("witness", {"prompt": "b b"}),
        ("witness", {"prompt": "bb", "token_ids": [4, 4]}),
        ("witness", {"prompt": "a</s>"}),
        ("witness", {"prompt": "a " * 200}),
        ("witness", {"output": "other"}),
        ("witness", {"bits": 0.5}),
        ("witness", {"rho_needed": 0.001}),
        ("target", {"text": "bbbb"}),
        ("target", {"text": "bbbb", "tokens": 4}),
        ("target", {"kind": "exact"}),
        ("space", {"rho": 0.01}),
        ("space", {"prefix_ids": [1, 3]}),
        ("space", {"weights": "0" * 32}),
        (None, {"upper": 1}),
        (None, {"lower": 3}),
        (None, {"status": "unreachable"}),
    ],
)
def test_a_changed_result_exits_1(verified, part, changes):
    outcome = verified(change=lambda result: (result[part] if part else result).update(changes))
    assert outcome.exit_code == 1
    assert "FAILED" in outcome.stdout


def test_full_catches_a_raised_lower_bound_with_a_forged_proof(verified):
    def forge(result):
        count = sum(len(run.ids) == 2 for run in brute.world().plausible(0.99))
        result.update(
            lower=3, upper=None, witness=None, status="unknown", witnesses=[], canonical=None, frontier=[]
        )
        result.update(copied=None, uncopied=None)
        result["ruled_out"][2:] = [{"length": 2, "prompts": count, "below_rho": 0.99, "complete": True}]

    outcome = verified("--full", change=forge)
    assert outcome.exit_code == 1
    assert "of length 2 works" in outcome.stdout


@pytest.mark.parametrize("error", [-1, 1])
def test_full_catches_a_false_count(verified, error):
    def forge(result):
        result["ruled_out"][1]["prompts"] += error

    assert verified("--full", change=forge).exit_code == 1


def test_another_model_is_asked_whether_the_witness_transfers(verified, tmp_path, folder):
    near = tiny.network()
    near.lm_head.weight.data *= 1.0001
    for name, network in {"near": near, "far": tiny.network(seed=1)}.items():
        network.save_pretrained(tmp_path / name)
        tiny.byte_tokenizer().save_pretrained(tmp_path / name)
    outcomes = [verified("-m", model, "--json") for model in (tmp_path / "near", tmp_path / "far", folder)]
    assert [(o.exit_code, o.data["transfers"]) for o in outcomes] == [(0, True), (1, False), (0, None)]
    assert "does not transfer" in verified("-m", tmp_path / "far").stdout


def test_a_transfer_names_its_format_and_each_prompt_that_it_tried(verified, true_result):
    def with_one_that_reads(result):
        result.update(readable="likelier", likelier=result["witness"] | {"prompt": "no"})

    assert " in float32." in verified().stdout
    outcome = verified("--dtype", "bfloat16", change=with_one_that_reads)
    assert " in bfloat16." in outcome.stdout
    assert f"for {true_result['witness']['prompt']!r}, the target" in outcome.stdout
    assert "The prompt that reads, 'no', does not transfer." in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not one JSON value"),
        ("[" * 10**5, "nested too deeply"),
        ("{}", "not a result"),
        ('{"schema": 9}', "newer"),
    ],
    ids=["empty", "deep", "other", "newer"],
)
def test_a_file_that_is_no_result_exits_2(run, content, cause):
    outcome = run("verify", "-", stdin=content)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


@pytest.mark.real
def test_a_stored_result_of_schema_1_opens_whole_and_passes():
    path = Path(__file__).parent / "data" / "result-1.json"
    stored = json.loads(path.read_text())
    assert tersest.FindResult.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored
    assert tersest.verify(path, full=True).passed


def test_counting_replays_does_not_excuse_a_false_output(verified):
    def forge(result):
        result["witness"].update(output="other", replays={"trials": 8, "successes": 8})

    assert verified("--full", change=forge).exit_code == 1


def test_what_was_not_checked_is_said(verified):
    unchecked = verified("--json", change=lambda result: result["witness"].update(later=1)).data["unchecked"]
    assert [path for path in unchecked if path.startswith("witness.")] == [
        "witness.strategy",
        "witness.later",
    ]
    said = " ".join(verified().stdout.split())
    assert "taken as stated: details of the target; details of the model's settings;" in said
    assert "the run's cost and history" in said and "sampled replies" not in said and "_" not in said
    assert re.search(r"passed, with \d+ prompts run", said)


@pytest.mark.parametrize(
    "sample", ["results-1.jsonl", "run-1.sql", "run-1-find.sql", "run-1-fit.sql", "run-1-shrink.sql"]
)
def test_the_releases_samples_pass_or_are_refused_by_kind(sample, tmp_path):
    if sample.endswith("sql"):
        results = [json.loads(line) for (line,) in restored(sample, tmp_path / "run.sqlite")]
    else:
        results = [json.loads(line)["result"] for line in (DATA / sample).read_text().splitlines()]
    passed = 0
    for result in results:
        try:
            verified = tersest.verify(result, model=(brute.world().model, brute.world().tokenizer), full=True)
        except tersest.InputError as refusal:
            assert re.match("This is .*(Give one|as --json prints it.$|claims nothing)", str(refusal))
        else:
            assert [check for check in verified.checks if not check.passed] == []
            passed += 1
    assert passed
