"""The frontier, the canonical prompt, cost, distance, probability and the space, against brute force."""

import math

import brute
import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein
from searching import search, text_with_psi

import tersest
from tersest.prompts import census

LIMITS = {"sweep_only": True, "max_length": brute.MAX_LENGTH, "budget": 10**6}
T = 13


def phi(world, accepts, rho):
    return min(world.witnesses(accepts, rho), key=lambda run: (len(run.ids), run.ids))


def test_the_frontier_brackets_psi_at_every_rho():
    world, higher = brute.world(), 0
    for text in ("aa", "ccca", "b"):
        result = search(world, text, match="prefix", rho=1, sweep_only=True)
        for rho in np.linspace(0.02, 1, 50):
            point = next(point for point in result.frontier if rho <= point.rho)
            assert (
                point.lower
                <= world.psi(brute.matcher("prefix", text), rho)
                <= (9 if point.upper is None else point.upper)
            )
            higher += point.lower > result.lower
    assert higher


def test_the_canonical_prompt_is_the_first_by_ids_and_only_shown_once_proved():
    world, differs = brute.world(), 0
    for text in ("cccccc", "cccccccca", "ab"):
        result = search(world, text, match="prefix", rho=0.9, canonical=True, sweep_only=True)
        if result.witness:
            assert result.canonical.prompt == phi(world, brute.matcher("prefix", text), 0.9).text
            differs += result.canonical.prompt != result.witness.prompt
    assert differs
    unproved = search(world, "ab", match="prefix", rho=0.99, no_sweep=True, budget=600)
    assert unproved.witness
    assert unproved.canonical is None


@pytest.mark.parametrize("weight", [0.3, 2])
def test_the_cheapest_prompt_pays_for_its_whole_output(weight):
    world = brute.world()
    result = search(world, regex="b", rho=0.99, output_cost=weight)
    least = min(len(r.ids) + weight * len(r.steps) for r in world.witnesses(lambda r: "b" in r.shown, 0.99))
    assert (result.cheapest.lower, result.cheapest.upper) == pytest.approx(
        (min(least, brute.MAX_LENGTH + 1), least)
    )


def test_full_verification_catches_a_false_canonical_prompt():
    world = brute.world()
    own = {"model": world.model, "tokenizer": world.tokenizer}
    true = search(world, "cccccc", match="prefix", rho=0.9, canonical=True, sweep_only=True)
    assert tersest.verify(true, **own, full=True).passed
    forged = true.model_copy(update={"canonical": true.witness, "frontier": []})
    assert [tersest.verify(forged, **own, full=full).passed for full in (False, True)] == [True, False]


def test_the_second_order_measure_is_psi_of_the_canonical_prompt():
    world, text = brute.world(), text_with_psi(2)
    result = search(world, text, match="prefix", rho=0.99, second_order=True)
    first = phi(world, brute.matcher("prefix", text), 0.99).text
    assert result.second_order.target.text == first
    assert result.second_order.lower == world.psi(brute.matcher("prefix", first), 0.99)
    assert tersest.verify(result, model=world.model, tokenizer=world.tokenizer).passed


def test_distance_is_exact_between_canonical_prompts_and_an_estimate_otherwise(run, folder):
    world, texts = brute.world(), (text_with_psi(1), text_with_psi(2))
    options = {**world.options, "match": "prefix", "rho": 0.99}
    prompts = [phi(world, brute.matcher("prefix", text), 0.99) for text in texts]
    result = tersest.distance(*texts, **options, **LIMITS)
    assert (result.distance, result.exact) == (Levenshtein.distance(*(p.text for p in prompts)), True)
    by_token = tersest.distance(*texts, **options, **LIMITS, metric="token-edit")
    assert by_token.distance == Levenshtein.distance(*(p.ids for p in prompts))
    flags = ["-m", folder, "--match", "prefix", "--no-sweep", "--budget", 500, "--max-output", 5]
    assert "an estimate" in run("distance", "ab", "cca", *flags).stdout
    assert run("distance", texts[0], "b" * 20, *flags, "--json").data["distance"] is None


def brute_p(world, text, rho):
    tokens = world.tokenizer.encode(text, add_special_tokens=False)
    total = 0
    for run in world.plausible(rho):
        with torch.no_grad():
            logits = world.model(torch.tensor([world.context(run.ids) + tuple(tokens)])).logits[
                0, -len(tokens) - 1 : -1
            ]
        total += T ** -len(run.ids) * float(logits.softmax(-1)[range(len(tokens)), tokens].prod())
    return total


def test_m_z_and_p_equal_brute_force_and_obey_the_weak_coding_theorem():
    world = brute.world()
    for text in ("ab", "cc"):
        runs = world.witnesses(brute.matcher("exact", text), 0.99)
        spelling = tuple(world.tokenizer.encode(text, add_special_tokens=False))
        assert all(run.steps == spelling for run in runs)  # the theorem's condition
        result = tersest.probability(text, **world.options, **LIMITS, rho=0.99)
        m, z, p = (mass.log10_lower / math.log10(T) for mass in (result.m, result.z, result.p))
        psi = len(runs[0].ids)
        assert T**m == pytest.approx(sum(T ** -len(run.ids) for run in runs))
        assert T**p == pytest.approx(brute_p(world, text, 0.99), rel=1e-3)
        assert result.m_normalised.log10_lower == pytest.approx(result.m.log10_lower - math.log10(T))
        assert -p - len(spelling) <= -m == pytest.approx(psi - z)
        assert -m <= psi + 1e-9


def test_m_sums_past_one_unless_each_weight_pays_for_the_end_of_the_turn():
    world = brute.world()
    everything = tersest.probability(
        function=lambda text: True, **world.options, max_length=2, rho=1, budget=10**6
    )
    total = sum(T ** -len(run.ids) for run in world.runs if len(run.ids) <= 2)
    assert 10**everything.preimage_mass.log10_lower == pytest.approx(total)
    assert total / T <= 1 < total


def test_the_remainder_bounds_the_longer_prompts_and_says_when_it_is_vacuous(run, folder):
    world = brute.world()
    tight = tersest.probability(
        regex=".?", **world.options, max_length=1, rho=0.3, budget=10**6
    ).preimage_mass
    assert not tight.vacuous
    assert (
        tight.log10_lower
        <= math.log10(sum(T ** -len(r.ids) for r in world.plausible(0.3)))
        <= tight.log10_upper
    )
    said = run("probability", "b", "-m", folder, "--max-length", 1, "--samples", 0).stdout
    assert "over the prompts that were run" in said and "at most" not in said


def test_space_counts_prices_and_calibrates(run, folder, tmp_path):
    world = brute.world()
    chosen = [run for run in world.runs if run.text == run.text.strip() != ""][::25]
    result = tersest.space(**world.options, rho=0.9, max_length=3, prompts=[run.text for run in chosen])
    for size in result.lengths:
        count = sum(len(ids) == size.length for ids in world.token_lists(0.9))
        assert size.low <= count <= size.high
        assert size.counted in (count, None)
        assert count <= 10**size.log10_bound == pytest.approx(math.ceil(0.9 * T) ** size.length)
    for admitted in result.calibration.admitted:
        assert admitted.prompts == sum(run.need < admitted.rho for run in chosen)
    spent = search(world, regex="b{30}", rho=0.9, sweep_only=True).spent.model_tokens
    assert 0.5 * result.lengths[-1].anchored_price < spent < 1.5 * result.lengths[-1].whole_output_price
    (tmp_path / "p.json").write_text('{"one": ["a b", "a</s>"], "two": ["cc"]}')
    printed = run("space", "-m", folder, "--prompts", tmp_path / "p.json").stdout
    assert "Admitted of your 2 prompts" in printed
    assert "1 row could not be rated" in printed


def test_the_power_law_estimate_recovers_a_true_power_law():
    logits = -1.7 * np.log(np.arange(1, 50001))
    slope = census.exponent([torch.tensor(logits)], 1)
    masses = np.exp(logits) / np.exp(logits).sum()
    assert slope == pytest.approx(1.7)
    assert census.branching(slope, 0.99, 50000) == pytest.approx(
        np.searchsorted(masses.cumsum(), 0.99), rel=0.1
    )


def test_a_need_that_rounds_to_one_is_claimed_at_rho_one_alone():
    world = brute.world()
    result = search(world, "bbbab", match="prefix", rho=1, rho_temperature=0.01, sweep_only=True)
    assert (result.witness.rho_needed, result.frontier[-2].upper) == (1, None)
    assert tersest.verify(result, model=world.model, tokenizer=world.tokenizer).passed
