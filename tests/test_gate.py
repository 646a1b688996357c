"""--require-lower, --fail-if-found, --witnesses, and the sampled figures."""

import sys

import brute
import pytest
import torch
from scipy.stats import binom
from searching import as_released, search, text_with_psi

import tersest
from tersest.cli.blocks import result_lines
from tersest.models.meter import Exhausted
from tersest.results.find import Gate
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
        (["--fail-if-found", "--max-length", 1], 0, "not a proof"),
        (["--fail-if-found", "--budget", 1], 1, "tried 0 plausible prompts, and proved no lower bound"),
        (["--fail-if-found", "--time", 1e-9], 1, "before one prompt was tried"),
        (["--fail-if-found", "--no-sweep", "--budget", 3], 1, "before one prompt was tried"),
        (["--require-lower", 4, "--max-length", 1], 2, "--max-length"),
    ],
)
def test_the_gate_exits_and_says_why(gate, flags, code, words):
    outcome = gate(text_with_psi(2), "--match", "prefix", *flags)
    assert outcome.exit_code == code
    assert words in outcome.output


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


def test_an_estimate_covers_the_true_chance_and_proves_nothing():
    world = brute.world()
    result = search(world, regex="b", rho=1, samples=600, no_sweep=True, budget=12000, max_length=1)
    (estimate, *_), runs = result.estimates, [run for run in world.runs if len(run.ids) == 1]
    truth = sum(2**-run.bits for run in runs if "b" in run.shown) / sum(2**-run.bits for run in runs)
    assert (estimate.length, result.lower) == (1, 0)
    assert estimate.low <= truth <= estimate.high < estimate.low + 0.1


def test_the_interval_is_exact_and_widens_for_undecided_trials():
    found = chance(3, 17, 20)
    assert (binom.sf(2, 20, found.low), binom.cdf(3, 20, found.high)) == pytest.approx((0.025, 0.025))
    assert (chance(3, 15, 20).low, chance(3, 15, 20).high) == (found.low, chance(5, 15, 20).high)


def test_a_broken_check_never_passes_fail_if_found():
    gate = search(brute.world(), function=lambda text: 1 / 0, fail_if_found=True, max_length=0).gate
    assert (gate.passed, gate.reason) == (False, "undecided")


ABSENT = {"regex": "b{30}", "fail_if_found": True, "rho": 0.99, "max_length": 2}


@pytest.mark.parametrize("mode", [{}, {"sweep_only": True}])
def test_a_gate_counts_each_plausible_prompt_once(mode):
    result = search(brute.world(), **ABSENT, **mode)
    count = sum(len(run.ids) <= 2 for run in brute.world().plausible(0.99))
    assert (result.gate.passed, result.gate.tried, result.gate.proved_lower) == (True, count, 3)
    said = f"tried {count} plausible prompts, and proved that none under 3 tokens works"
    assert said in "\n".join(result_lines(result))


@pytest.mark.parametrize("chat", [True, False])
def test_the_heuristics_work_counts_and_a_run_keeps_it(tmp_path, chat):
    options = {"match": "prefix", "rho": 1, "fail_if_found": True, "no_sweep": True, "budget": 600}

    def stop(now):
        if now.spent.model_tokens > 300:
            raise KeyboardInterrupt

    with pytest.raises(tersest.Interrupted) as stopped:
        search(brute.world(chat=chat), "bcbcb", **options, run=tmp_path, progress=stop)
    before = stopped.value.result.gate
    assert (before.passed, before.reason, before.tried > 0) == (False, "interrupted", True)
    after = search(brute.world(chat=chat), "bcbcb", **options | {"budget": 1}, run=tmp_path).gate
    assert (after.passed, after.tried) == (True, before.tried)


def test_a_resume_does_not_inherit_undecided_prompts_as_work(tmp_path):
    options = {"command": "sh -c 'exit 7'", "fail_if_found": True, "no_sweep": True, "run": tmp_path}
    assert search(brute.world(), **options, budget=600).gate.reason == "undecided"
    assert search(brute.world(), **options, budget=601, time=1e-9).gate.reason == "untried"


def test_the_atlas_counts_as_work():
    first, again = (
        search(brute.world(), **ABSENT, sweep_only=True, no_cache=False, budget=n) for n in (10**5, 1)
    )
    assert (again.spent.model_tokens, again.gate.passed, again.gate.tried) == (0, True, first.gate.tried)


@pytest.mark.parametrize("asked", [{"fail_if_found": True}, {"require_lower": 1}])
def test_an_empty_space_passes_no_gate(asked):
    result = search(brute.world(chat=False), regex="b{30}", max_length=0, **asked)
    assert (result.lower, result.gate.passed, result.gate.reason, result.gate.tried) == (
        1,
        False,
        "untried",
        0,
    )


def test_a_prompt_that_works_but_cannot_be_replayed_fails_the_gate(monkeypatch):
    def too_dear(*arguments):
        raise Exhausted

    monkeypatch.setattr("tersest.search.target_problem.TargetProblem.replay", too_dear)
    result = search(brute.world(), text_with_psi(2), match="prefix", rho=0.99, fail_if_found=True)
    assert (result.witness, result.gate.tried > 0, result.gate.reason) == (None, True, "unconfirmed")


def test_the_first_releases_pass_with_no_work_is_taken_back(tmp_path, monkeypatch):
    older = Gate(passed=True, reason="none-found", require_lower=None, fail_if_found=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["tersest.api.find"], "judge_gate", lambda *arguments: older)
        assert search(brute.world(), **ABSENT, budget=1, run=tmp_path).gate.passed
    as_released(tmp_path, 1)
    assert search(brute.world(), **ABSENT, budget=1, run=tmp_path).gate.reason == "untried"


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
