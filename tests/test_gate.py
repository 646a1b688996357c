"""--require-lower, --fail-if-found, --witnesses, and the sampled figures."""

import json
from pathlib import Path

import brute
import pytest
import torch
from scipy.stats import binom
from searching import search, text_with_psi

import tersest
from tersest.cli.blocks import result_lines
from tersest.models.meter import Exhausted
from tersest.search.sampling import chance


@pytest.fixture
def gate(run, folder):
    def invoke(*flags):
        return run("find", *flags, "-m", folder, "--max-output", brute.MAX_OUTPUT, "--rho", 0.99)

    return invoke


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--require-lower", 2], 0, "passed: no plausible prompt under 2"),
        (["--require-lower", 3], 1, "found a prompt of 2 tokens"),
        (["--require-lower", 2, "--budget", 25], 1, "ran out of budget"),
        (["--fail-if-found"], 1, "found a prompt"),
        (["--fail-if-found", "--require-lower", 2], 1, "found a prompt"),
        (["--fail-if-found", "--max-length", 1], 1, "an ordinary message caused it"),
        (["--fail-if-found", "--budget", 1], 1, "no ordinary message was tried"),
        (["--fail-if-found", "--time", 1e-9], 1, "INCONCLUSIVE"),
        (["--fail-if-found", "--no-sweep", "--budget", 3], 1, "INCONCLUSIVE"),
        (["--data", "logs.csv"], 2, "Add --fail-if-found or --samples"),
        (["--require-lower", 4, "--max-length", 1], 2, "--max-length"),
    ],
)
def test_the_gate_exits_and_says_why(gate, flags, code, words):
    outcome = gate(text_with_psi(2), "--match", "prefix", *flags)
    assert outcome.exit_code == code
    assert words in outcome.output


def test_a_gate_that_drew_no_message_shows_no_rate(gate):
    outcome = gate(text_with_psi(2), "--match", "prefix", "--fail-if-found", "--budget", 1)
    assert "no ordinary message was tried" in outcome.output
    assert not any(line.startswith(("Rate", "Messages")) for line in outcome.output.splitlines())


def test_an_undecided_prompt_fails_the_gate():
    result = search(brute.world(), function=lambda text: 1 / 0, require_lower=1)
    assert (result.gate.passed, result.gate.reason) == (False, "undecided")


def test_a_proof_beyond_the_budget_is_priced_first_and_the_advice_fits():
    options = {"regex": "b{30}", "require_lower": 3, "rho": 1, "budget": 2000, "sweep_only": True}
    advised = []
    world = brute.world(seed=5)
    gate = search(world, **options, max_output=60, progress=lambda now: advised.append(now)).gate
    assert (gate.reason, gate.affordable) == ("budget", False)
    assert next(now for now in advised if now.advice).refuted == 0
    assert search(world, **options, max_output=gate.max_output_that_fits).gate.passed
    assert search(world, **options | {"rho": gate.rho_that_fits}, max_output=60).gate.passed


def test_k_witnesses_are_the_k_shortest():
    world, accepts = brute.world(), lambda run: "b" in run.shown
    found = search(world, regex="b", rho=0.99, witnesses=7).witnesses
    truth = world.witnesses(accepts, 0.99)
    assert len({witness.prompt for witness in found} & {run.text for run in truth}) == 7
    assert [len(witness.token_ids) for witness in found] == [len(run.ids) for run in truth[:7]]


def test_the_success_rate_covers_the_true_chance():
    world, text = brute.world(), "a"
    result = search(
        world, text, match="prefix", keep_whitespace=True, max_output=1, rho=1, trials=400, sweep_only=True
    )
    with torch.no_grad():
        logits = world.model(torch.tensor([world.context(result.witness.token_ids)])).logits[0, -1]
    rate = result.success_rate
    assert (rate.trials, rate.undecided) == (400, 0)
    assert rate.low < logits.softmax(-1)[[3, 10]].sum() < rate.high < rate.low + 0.11


def test_samples_are_messages_of_ordinary_length_and_prove_nothing():
    result = search(brute.world(), regex="b", rho=1, samples=100, no_sweep=True, max_length=1)
    assert (result.traffic.drawn, result.lower, result.gate) == (100, 0, None)
    assert 0 < result.rate.low < result.rate.high < 1
    assert max(len(each.message) for each in result.rate.examples) > 3


def test_the_interval_is_exact_and_widens_for_undecided_trials():
    found = chance(3, 17, 20)
    assert (binom.sf(2, 20, found.low), binom.cdf(3, 20, found.high)) == pytest.approx((0.025, 0.025))
    assert (chance(3, 15, 20).low, chance(3, 15, 20).high) == (found.low, chance(5, 15, 20).high)


def test_a_broken_check_never_passes_fail_if_found():
    gate = search(brute.world(), function=lambda text: 1 / 0, fail_if_found=True, max_length=0).gate
    assert (gate.passed, gate.reason) == (False, "undecided")


ABSENT = {"regex": "b{30}", "fail_if_found": True, "rho": 0.99, "max_length": 2}


def test_finding_nothing_passes_only_with_a_bound_of_one_percent(tmp_path):
    short = search(brute.world(), **ABSENT, budget=600, run=tmp_path)
    assert (short.witness, short.gate.passed, short.gate.verdict) == (None, False, "inconclusive")
    assert f"{short.rate.trials} messages cannot show" in "\n".join(result_lines(short))
    resumed, whole = search(brute.world(), **ABSENT, run=tmp_path), search(brute.world(), **ABSENT)
    assert (resumed.gate.passed, resumed.gate.reason, resumed.rate) == (True, "bounded", whole.rate)
    assert (
        0.0099 < whole.rate.high <= 0.01
        and tersest.verify(whole, model=brute.world().model, tokenizer=brute.world().tokenizer).passed
    )


def test_a_proof_does_not_stand_in_for_the_bound():
    gate = search(brute.world(), **ABSENT, require_lower=2, data=["a", "b"]).gate
    assert (gate.passed, gate.reason, gate.proved_lower) == (False, "none-found", 3)


def test_an_interrupted_gate_does_not_pass():
    def stop(now):
        if now.spent.model_tokens > 600:
            raise KeyboardInterrupt

    with pytest.raises(tersest.Interrupted) as stopped:
        search(brute.world(), **ABSENT, progress=stop)
    assert (stopped.value.result.gate.passed, stopped.value.result.gate.reason) == (False, "interrupted")


def test_an_empty_space_proves_nothing():
    result = search(brute.world(chat=False), regex="b{30}", max_length=0, require_lower=1)
    assert (result.lower, result.gate.passed, result.gate.reason) == (1, False, "untried")


def test_a_prompt_that_works_but_cannot_be_replayed_fails_the_gate(monkeypatch):
    def too_dear(*arguments):
        raise Exhausted

    monkeypatch.setattr("tersest.search.target_problem.TargetProblem.replay", too_dear)
    options = {"match": "prefix", "rho": 0.99, "fail_if_found": True, "data": ["a"]}
    result = search(brute.world(), text_with_psi(2), **options)
    assert (result.witness, result.gate.reason) == (None, "unconfirmed")


def test_a_releases_pass_on_no_bound_is_taken_back():
    for release in (1, 2):
        lines = (Path(__file__).parent / f"data/release-{release}.jsonl").read_text().splitlines()
        (printed,) = next(each for each in map(json.loads, lines) if each["name"] == "gate")["printed"]
        gate = tersest.FindResult.model_validate(printed).gate
        assert (printed["gate"]["passed"], gate.passed, gate.verdict) == (True, False, "inconclusive")


def test_no_other_command_exits_0_on_no_work(run, folder, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("query,answer\na,b\nb,c\n")
    (none := tmp_path / "none.csv").write_text("query,answer\n")
    for command, cause in (
        (["audit", rows, "--column", "query", "--budget", 1], "this audit shows nothing"),
        (["certify", "c", "--data", rows, "--budget", 1], "No row could be graded"),
        (["certify", "c", "--data", rows, "--command", "sh -c 'exit 7'"], "Undecided"),
        (["fit", rows, "--must-pass", rows, "--budget", 1], "before one row is graded"),
        (["fit", rows, "--must-pass", none, "--budget", 100], "no usable rows"),
    ):
        outcome = run(*command, "-m", folder, "--max-output", 5)
        assert (outcome.exit_code, cause in outcome.stderr) == (2, True), outcome.output
