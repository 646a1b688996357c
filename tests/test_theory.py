"""The constructions of "On the Capability and Limitation of Hard Prompt", to the digits that are known."""

import math
from dataclasses import replace
from itertools import product

import brute_theory
import numpy as np
import pytest
import torch

import tersest
from tersest import InputError
from tersest.bounds import log_count, unreachable_length
from tersest.research.theory import limits, memoriser, transformer
from tersest.research.theory.backend import Alphabet, TheorySource
from tersest.research.theory.claims import CHECKS, run_check
from tersest.research.theory.linear import Discerning, Lasting
from tersest.research.theory.memoriser import Overfitter
from tersest.research.theory.samples import filler, random_model, random_tokens, token_lists
from tersest.research.theory.transformer import AttentionHead, Averaging, Layer, Transformer, length_budget


def reference_model():
    """Two layers over three tokens, with weights from a formula, so that other code can be checked by it."""
    row, column = np.indices((4, 4))

    def matrix(number):
        return 0.5 * np.sin(number + 3 * row + 5 * column + row * column)

    layers = []
    for first in (1, 11):
        query, key, value, expand, contract = map(matrix, range(first, first + 5))
        layers.append(Layer([AttentionHead(value, query, key)], expand, np.zeros(4), contract))
    return Transformer(2 * matrix(20), layers, matrix(21), np.zeros(4), np.cos)


REFERENCE = reference_model()


def six(value):
    return pytest.approx(value, abs=5e-7)


def significant(value, digits):
    return float(f"{value:.{digits}g}")


def seeded(seed=0):
    return np.random.default_rng(seed)


def test_the_reference_model():
    assert REFERENCE.logits((1, 2, 3))[0] == six([0.668377, 0.202108, 0.116104, 0.510048])
    assert REFERENCE.nll((1, 2), (3, 1)) == six(5.611167)
    assert REFERENCE.nnll((1, 2), (3, 1)) == six(5.611167 / 3)
    task = [((2,), (3, 1)), ((3,), ())]
    assert REFERENCE.loss((1,), task) == six((5.611167 + REFERENCE.nll((1, 3), ())) / 2)
    assert [length_budget(9, 2, power) for power in (0.5, 1, 1.1)] == [6, 18, 22]


@pytest.mark.parametrize("block", [5, 64])
def test_several_heads_and_a_full_relative_matrix_equal_the_equations(block, monkeypatch):
    monkeypatch.setattr(transformer, "_BLOCK", block)
    weights, tokens = brute_theory.random_weights(1, size=6), random_tokens(seeded(), 23, 5)
    expected = brute_theory.Network(weights)(torch.tensor([tokens])).logits[0].numpy()
    for count in (1, 7, 23):
        np.testing.assert_allclose(brute_theory.transformer(weights).logits(tokens, count), expected[-count:])


def test_no_model_counts_the_copies_of_one_token():
    for model, token in product([REFERENCE, random_model(seeded())], (1, 2, 3)):
        np.testing.assert_allclose(model.logits((token,) * 70), model.logits((token,)))


def test_greedy_decoding_gives_ties_to_the_lowest_token_and_ends_at_the_cap():
    tied = replace(REFERENCE, readout=np.zeros((4, 4)), offset=np.array([0.0, 0, 1, 1]))
    assert tied.greedy((1,), 3) == (2, 2, 2)
    assert replace(tied, offset=np.zeros(4)).greedy((1,), 3) == ()


@pytest.mark.parametrize(("tokens", "cause"), [((), "empty context"), ((1, 0), "1 to 3"), ((4,), "1 to 3")])
def test_an_input_outside_the_model_is_refused(tokens, cause):
    with pytest.raises(InputError, match=cause):
        REFERENCE.logits(tokens)


def test_the_fast_path_equals_the_plain_one_on_dense_weights():
    dense = brute_theory.transformer(brute_theory.random_weights(2, size=6))
    layer = replace(dense.layers[0], heads=[AttentionHead(head.value) for head in dense.layers[0].heads])
    model, batch = replace(dense, layers=[layer]), seeded().integers(1, 6, (9, 7))
    batch[:, -1] = 4
    fast = Averaging(model)
    np.testing.assert_allclose(fast.logits(fast.sums(batch), 7, 4), [model.logits(row)[0] for row in batch])
    with pytest.raises(InputError, match="uniform attention"):
        Averaging(dense)


def test_find_recovers_the_key_of_a_memoriser():
    start, texts = 4, {(1, 2): (3, 3, 1), (2, 1): (2, 3, 2)}
    table = memoriser.answering_table({(start, *key): [((), text)] for key, text in texts.items()})
    table |= {(start, *other): 0 for other in token_lists(2) if other not in texts}
    source = TheorySource(
        memoriser.memoriser(table, 4, seeded()), Alphabet(["", *"abc", ""]), start, context=8
    )
    found = tersest.find("cca", model=source, match="exact", rho=1, budget=10_000)
    assert (found.status, found.witness.prompt, found.space.dtype) == ("optimal", "ab", "float64")
    with pytest.raises(InputError, match="needs 5 spellings"):
        tersest.find("a", model=replace(source, alphabet=Alphabet("abcde")))


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (limits.logit_shift, [0.06212, 0.01271, 0.002722, 0.0009952]),
        (limits.short_prompt_effect, [0.01350, 0.009275, 0.005555, 0.003112]),
        (limits.query_effect, [0.07641, 0.02427, 0.006898, 0.001734]),
        (limits.least_fork_floor, [0.6189, 0.6707, 0.6855, 0.6905]),
    ],
    ids=["M1", "M2", "M3", "M4"],
)
def test_the_four_measurements(measure, expected):
    assert [significant(abs(np.sum(measure(REFERENCE, n))), 4) for n in (16, 64, 256, 1024)] == expected


def test_no_prompt_gets_under_the_floor_of_a_forked_task():
    for prompt in token_lists(2):
        ends = [REFERENCE.surprises(prompt + x, y)[-2] for x, y in limits.forked_task(16)]
        assert np.mean(ends) >= limits.fork_floor(REFERENCE, prompt, 16) > -math.log(0.55)


def test_the_query_effect_is_within_a_constant_of_its_bound():
    ratios = [
        np.abs(limits.query_effect(REFERENCE, prompt, answer)).sum() / ((answer + 1) * (3 + answer) / prompt)
        for prompt, answer in product((16, 64, 256, 1024), (4, 16))
    ]
    assert max(ratios[-2:]) < 2 * max(ratios[:2]) < 1


def test_the_memoriser_holds_all_81_pairs_of_answers():
    answers = list(product(product((1, 2, 3), repeat=2), repeat=2))
    tasks = {(1, 2, *first, *second): [((1,), first), ((2,), second)] for first, second in answers}
    table = memoriser.answering_table(tasks)
    model = memoriser.memoriser(table, 3, seeded())
    assert (len(tasks), len(table)) == (81, 486)
    losses = [model.nll(prompt + query, answer) for prompt, task in tasks.items() for query, answer in task]
    assert losses == pytest.approx([0.00040857] * 162, abs=5e-9)
    assert length_budget(2, memoriser.reachable_scale(2, 2, 3), 1) >= 6


def test_the_memoriser_refuses_to_tell_repeats_of_one_token_apart():
    assert memoriser.memoriser({(1,): 2, (1, 1): 2, (1, 2): 0}, 3, seeded()).greedy((1, 1), 1) == (2,)
    with pytest.raises(InputError, match="two ways"):
        memoriser.memoriser({(1,): 2, (1, 1): 3}, 3, seeded())


def test_a_long_prompt_drowns_a_task_that_the_model_solves_unprompted():
    losses = [limits.drowned_model().loss((3,) * q, limits.DROWNED_TASK) for q in (0, 38, 398)]
    assert significant(losses[0], 3) == 2.06e-9
    assert losses[1:] == six([0.313262, 0.644397])
    assert limits.drowned_floor([query for query, _ in limits.DROWNED_TASK]) == six(math.log(2))
    assert limits.drowned_floor([filler(n) for n in (3, 3, 3, 3, 4, 4, 5, 5)]) == six(1.039721)


def test_a_linear_prompt_does_not_fade():
    built = Lasting(scale=1, low=0.1, high=1)
    prompt, query, answer = built.instance(200)
    assert (built.steepness, built.shortest_answer) == (40, 160)
    assert built.model().nnll(query, answer) == six(79.601990)
    assert built.model().nnll(prompt + query, answer) == six(0.087576)


def test_the_papers_own_steepness_misses_its_loss(monkeypatch):
    built = Lasting(scale=1, low=0.1, high=1)
    monkeypatch.setattr(Lasting, "steepness", 24.6)
    nnlls = [built.model().nnll(p + x, y) for p, x, y in map(built.instance, (1000, 2000))]
    assert round(2 * nnlls[1] - nnlls[0], 3) == 0.123  # the limit, since the error falls as 1 / length


def test_a_linear_prompt_does_not_drown_the_query_and_a_longer_one_does():
    built = Discerning(low=0.1, high=3)
    prompt, *queries, answer = built.instance(10)
    assert len({(len(query), query[-1]) for query in queries}) == 1
    assert [built.model().nll(prompt + query, answer) for query in queries] == six([5.166626, 91.149681])
    assert [built.model().nll((1,) * 900 + query, answer) for query in queries] == six([6.450781] * 2)


def test_a_prompt_reaches_at_most_exp_alpha_answers():
    model = replace(REFERENCE, readout=3 * REFERENCE.readout)
    for loss in (2, 4):
        found = sorted(limits.answers_within(model, (1, 2), loss, 4))
        assert found == sorted(answer for answer in token_lists(4) if model.nll((1, 2), answer) <= loss)
        assert 0 < len(found) <= math.exp(loss)


@pytest.mark.parametrize(("scale", "power", "loss"), [(2, 0.5, 1), (0.5, 1, 2)])
def test_past_the_counting_bound_the_answers_outnumber_what_prompts_reach(scale, power, loss):
    first = math.floor(unreachable_length(3, scale, power, loss)) + 1
    for length in range(first, first + 200):
        assert length * math.log(3) > loss + log_count(length_budget(length, scale, power), 3)


def test_a_prompt_overfits_every_sample():
    built = Overfitter(rows=2, epsilon=0.5, random=seeded())
    assert (len(built.population), built.length) == (10, 5)
    for sample in product(built.population, repeat=2):
        prompt = built.prompt_for(sample)
        assert len(prompt) == 5
        assert (built.accuracy(prompt, sample), built.accuracy(prompt, built.population)) == (1, 0.2)
    with pytest.raises(InputError, match="20,000 contexts"):
        Overfitter(rows=1000, epsilon=0.1, random=seeded())


def test_every_claim_holds_on_seeded_instances():
    checks = [run_check(name, seed=0, size=2) for name in CHECKS]
    claims = [claim for check in checks for claim in check.claims]
    curves = [curve for check in checks for curve in check.curves]
    assert [claim for claim in claims if not claim.held or claim.passed != 2] == []
    assert {curve.label for curve in curves} < {claim.label for claim in claims}
    for curve in curves:
        assert all(len(values) == len(curve.xs) for values in curve.series.values())
    assert run_check("lasting", 0, 2).claims[0] in claims
    assert len(claims) > len(CHECKS)


def test_a_claim_fails_on_a_broken_construction(monkeypatch):
    monkeypatch.setattr(Lasting, "steepness", 5.0)
    assert not run_check("lasting", 0, 5).claims[0].held
