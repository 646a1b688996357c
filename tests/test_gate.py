"""--require-lower, --fail-if-found, --witnesses, and the sampled figures."""

import brute
import pytest
import torch
from scipy.stats import binom
from searching import search, text_with_psi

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
