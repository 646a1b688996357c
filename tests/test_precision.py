"""16-bit products rank, and refute only beyond their measured error. Any processor can emulate them."""

import copy

import brute
import pytest
import torch
from searching import assert_exact, search
from test_engine import branching, local

import tersest
from tersest.models.engine import linear, selection
from tersest.models.engine.tree_engine import TreeEngine
from tersest.models.reductions import keep
from tersest.options.models import SpaceOptions
from tersest.search.target_problem import TargetProblem
from tersest.session.spaces import open_space
from tersest.targets.base import Anything


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(linear, "half_format", lambda device: torch.bfloat16)
    monkeypatch.setattr(linear, "_SMALLEST_WEIGHT", 1)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    own = copy.copy(brute.world())
    own.model = copy.deepcopy(own.model)  # engines are kept for each loaded model
    own.options = own.options | {"model": own.model}
    return own


@pytest.fixture
def tiers(monkeypatch):
    """For each pass, whether it was in 16 bits."""
    forward, seen = TreeEngine._forward, []
    monkeypatch.setattr(
        TreeEngine,
        "_forward",
        lambda engine, plans: seen.append(engine.rounds_coarsely) or forward(engine, plans),
    )
    return seen


def test_the_bound_covers_the_error_on_other_sequences(world):
    model, sequences = local(world.model), branching(200)
    rough, true = (
        torch.stack([row for (row,) in model.read(sequences, [1] * len(sequences), keep, detail)])
        for detail in ("ranking", "whole")
    )
    errors = rough - true
    assert 10 * model.tolerance < (errors.amax(-1) - errors.amin(-1)).max() < model.screening_bound
    assert (rough.argmax(-1) != true.argmax(-1)).any(), "so 16 bits alone would claim something false"


@pytest.mark.parametrize("match", ["prefix", "exact"])
def test_a_screened_sweep_equals_brute_force(world, match, tiers):
    for text in (world.texts() if match == "prefix" else world.whole_texts())[
        :: 50 if match == "prefix" else 17
    ]:
        result = search(world, text, match=match, rho=1, sweep_only=True, witnesses=1000)
        found = world.witnesses(brute.matcher(match, text), 1)
        assert sorted(witness.prompt for witness in result.witnesses) == sorted(run.text for run in found)
        assert sum(level.prompts for level in result.ruled_out) == len(world.runs) - len(found)
        assert result.engine.screening_bound
    assert 0 < sum(tiers) < len(tiers)


def test_a_search_that_ranks_in_16_bits_is_exact(world, tiers):
    for text in world.texts()[::60]:
        assert_exact(search(world, text, match="prefix", rho=0.99), world, brute.matcher("prefix", text))
    assert any(tiers)


def test_full_precision_and_verify_use_no_16_bits(world, tiers):
    result = search(world, "bbbab", match="prefix", precision="full")
    assert tersest.verify(result, model=world.model, tokenizer=world.tokenizer, full=True).passed
    assert result.engine.screening_bound is None
    assert tiers and not any(tiers)


def test_16_bits_that_err_too_much_refute_nothing(world, monkeypatch):
    monkeypatch.setattr(selection, "_WIDEST_USEFUL_BOUND", 1e-3)
    assert search(world, "bbbab", match="prefix", sweep_only=True).engine.screening_bound is None


def test_an_output_that_16_bits_got_wrong_is_put_right_before_its_replay(world):
    _, space = open_space(SpaceOptions.parse(model=world.model, tokenizer=world.tokenizer, rho=1))
    problem = TargetProblem(space, Anything(), brute.MAX_OUTPUT)
    scores = problem.score([run.ids for run in world.runs], [0.0] * len(world.runs))

    def is_true(score, run):
        return tuple(token for token in score.output if token not in world.stops) == run.steps

    wrong = [(run, score) for run, score in zip(world.runs, scores, strict=True) if not is_true(score, run)]
    assert wrong, "16 bits must decide some near tie the other way"
    for run, score in wrong:
        rechecked = problem.rechecked(run.ids, score)
        assert rechecked.sure and is_true(rechecked, run)
