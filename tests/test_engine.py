"""The fast paths against the plain path."""

import copy
import math
import random

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tersest
from tersest.models.base import Rollout
from tersest.models.engine import cpu_products, kernels, linear
from tersest.models.engine.plan import Reach, plan_pass
from tersest.models.engine.tree import PrefixTree
from tersest.models.matrix_limit import Crossings
from tersest.models.meter import Exhausted, Meter
from tersest.models.reductions import keep, largest, winners
from tersest.options.models import ModelOptions, SpaceOptions
from tersest.session.loading import load_model
from tersest.session.spaces import open_space
from tersest.targets.base import Anything
from tersest.targets.reader import Reader

DEVICES = ["cpu", *(["cuda"] * torch.cuda.is_available()), *(["mps"] * torch.backends.mps.is_available())]


def local(network, **options):
    return load_model(ModelOptions(model=network, tokenizer=tiny.byte_tokenizer(), **options)).model


def branching(count, seed=0, longest=30):
    draw, sequences = random.Random(seed), [(1,)]
    for _ in range(count):
        stem = draw.choice(sequences)[: draw.randint(1, longest)]
        sequences.append(stem + tuple(draw.randrange(13) for _ in range(draw.randint(1, 9))))
    return sequences


def assert_agrees(model, network, sequences):
    counts = [min(3, len(sequence)) for sequence in sequences]
    for sequence, logits in zip(sequences, model.read(sequences, counts, keep), strict=True):
        with torch.no_grad():
            expected = network(torch.tensor([sequence], device=network.device)).logits[0, -3:]
        np.testing.assert_allclose(torch.stack(logits).cpu(), expected.cpu(), atol=2e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", tiny.ATTENTION_ONLY)
def test_the_tree_agrees_with_the_plain_path(architecture, device):
    network = tiny.network(architecture).to(device)
    model = local(network)
    assert (model.engine, model.notice) == ("tree", None)
    for seed in range(2):
        assert_agrees(model, network, branching(80, seed))


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "llama4_text", "gpt_neo"])
@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("trunk_cost", [-math.inf, 20, math.inf])
def test_trunks_and_own_parts_give_the_softmax_of_the_whole_path(
    architecture, sparse, trunk_cost, monkeypatch
):
    network = tiny.network(architecture)
    model = local(network)
    model.engines.exact.sparse, model.engines.exact.trunk_cost = sparse, trunk_cost
    monkeypatch.setattr(kernels, "_CPU_SCORES", 200)
    monkeypatch.setattr(kernels, "_MANY_SCORES", 200)
    for seed in range(2):
        assert_agrees(model, network, branching(25, seed))


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.integers(-1, 200), st.sampled_from([Reach(), Reach(window=5), Reach(chunk=4)])
)
def test_a_plan_shows_each_new_node_its_path_and_nothing_else(seed, cost, reach):
    tree, sequences = PrefixTree(1000), branching(24, seed)
    tree.admit(sequences[:8], 0, math.inf)
    batch = tree.admit([*sequences, (2, 2)], 0, math.inf)
    plan = plan_pass(batch.paths, batch.known, lambda length, spared: spared > cost)
    assert sorted(plan.nodes) == sorted(batch.new)
    paths = {slot: path[: place + 1] for path in batch.paths for place, slot in enumerate(path)}
    trunks = {node: trunk.slots for trunk in plan.trunks for node in range(len(plan.nodes))[trunk.nodes]}
    firsts, starts = reach.earliest(plan.positions), plan.own_starts(reach)
    for node, slot in enumerate(plan.nodes):
        shared = trunks.get(node, [])[firsts[node] : plan.forks[node]]
        assert [*shared, *plan.own[starts[node] : plan.places[node] + 1]] == paths[slot][firsts[node] :]


def test_a_long_frame_is_one_trunk_and_so_is_each_long_tail():
    def own_keys(tree, sequences):
        batch = tree.admit(sequences, 0, math.inf)
        plan = plan_pass(batch.paths, batch.known, lambda length, spared: spared > 600 + 2 * length)
        return [len(trunk.slots) for trunk in plan.trunks], max(plan.positions - plan.forks) + 1

    tree, frame = PrefixTree(9000), tuple(range(1000))
    assert own_keys(tree, [frame]) == ([1000], 1)
    assert own_keys(tree, [(*frame, row, 1, 2) for row in range(40)]) == ([1000], 3)
    assert own_keys(tree, [(*frame, -row, *frame[:500]) for row in (1, 2)]) == ([1501, 1501], 1)


def test_a_shared_first_token_keeps_no_old_sequence_cached():
    tree, old, live = PrefixTree(50), (1, *[2] * 29), (1, *[3] * 14)
    for sequence in (old, live, (1, 4), (5,) * 15):
        tree.admit([sequence], 0, math.inf)
    assert tree.admit([live], 0, math.inf).new == []
    assert len(tree.admit([old], 0, math.inf).new) == 29


def test_a_frame_longer_than_the_room_is_run_once():
    model, frame = local(tiny.network(max_position_embeddings=512)), (1, *[4, 5, 3] * 100)
    model.engines.exact.room = 256
    model.engines.exact.reset()
    model.meter.start()
    with Crossings() as crossed:
        for first in range(13):
            list(model.runner.read([(*frame, first, second, 2) for second in range(13)], [1] * 13, winners))
    assert crossed.positions == model.meter.tokens == len(frame) + 13 * 27


def test_rollouts_share_passes_under_a_frame_many_times_the_room():
    _, space = open_space(
        SpaceOptions.parse(model=(tiny.network(max_position_embeddings=2048), tiny.byte_tokenizer()))
    )
    model, frame = space.model, (1, *[4, 5, 3] * 400)
    model.engines.exact.room = 256
    model.engines.exact.reset()
    model = model.for_job(Meter())
    jobs = [Rollout(None, (*frame, token)) for token in range(13)]
    with Crossings() as crossed:
        list(model.rollouts(jobs, Reader(Anything(), space.vocabulary, model.info, 8), "ranking"))
    assert (
        crossed.passes <= 1 + max(len(job.tokens) for job in jobs) < sum(len(job.tokens) for job in jobs) / 4
    )


@pytest.mark.parametrize("capacity", [8, 48, 200])
def test_evicted_prefixes_are_recomputed(capacity):
    network = tiny.network("gemma2")
    model = local(network)
    engine = model.engines.exact
    engine.room, engine.batch_positions = capacity, 16
    engine.reset()
    for _ in range(2):
        assert_agrees(model, network, branching(60))


def test_no_prefix_is_computed_twice():
    model, sequences = local(tiny.network()), branching(150)
    model.meter.start()
    for _ in range(2):
        list(model.read(sequences, [1] * len(sequences), winners))
    assert model.meter.tokens == len({s[:end] for s in sequences for end in range(1, len(s) + 1)})


def test_a_batch_that_the_budget_refuses_leaves_no_stale_nodes():
    network = tiny.network()
    model = local(network)
    model.meter.start(tokens=20)
    with pytest.raises(Exhausted):
        list(model.read(branching(40), [1] * 41, winners))
    model.meter.start()
    assert_agrees(model, network, branching(40))


def test_a_window_that_the_attention_function_is_not_told_of_goes_to_the_fallback():
    model = local(tiny.network(sliding_window=40))
    assert model.engines.exact.exact_length == 40
    assert_agrees(model, model.plain.network, [(1, *[4, 5, 3] * 20)])


def test_the_callers_model_is_left_as_it_was():
    network = tiny.network("gpt2", resid_pdrop=0.5).train()
    config, weights, modules = network.config.to_dict(), copy.deepcopy(network.state_dict()), repr(network)
    attention = network.config._attn_implementation
    options = {
        "model": network,
        "tokenizer": tiny.byte_tokenizer(),
        "no_cache": True,
        "budget": 3000,
        "max_output": 9,
    }
    in_training = tersest.find("abab", **options)
    assert network.training
    assert (network.config.to_dict(), repr(network)) == (config, modules)
    assert network.config._attn_implementation == attention
    assert all(torch.equal(value, weights[name]) for name, value in network.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in network.parameters())
    network.eval()
    assert tersest.find("abab", **options).ruled_out == in_training.ruled_out


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("architecture", ["qwen2", "gemma2", "gpt2"])
@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("published", [torch.float32, torch.bfloat16])
def test_the_other_kernels_give_the_same_logits(architecture, onednn, published, monkeypatch):
    monkeypatch.setattr(cpu_products, "_OUTPUTS_AT_ONCE", 8)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: onednn)
    monkeypatch.setattr(linear, "_SMALLEST_WEIGHT", 1)
    monkeypatch.setattr(linear, "_best_time", lambda products, *_: 2 if hasattr(products[0], "weight") else 1)
    network = tiny.network(architecture)
    for name, weight in network.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_()
        weight.data = weight.data.to(published).float()
    fast, ids = linear.copy_sharing_weights(network), torch.tensor([[1, 4, 5, 6]])
    linear.accelerate(fast)
    assert "forward" in vars(fast.lm_head)
    assert "forward" not in vars(network.lm_head)
    assert any("forward" in vars(m) for m in fast.modules() if "MLP" in type(m).__name__) == (
        onednn and architecture == "qwen2"
    )
    with torch.no_grad():
        torch.testing.assert_close(fast(ids).logits, network(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="this torch has no FBGEMM")
def test_a_float16_copy_is_made_only_of_weights_that_it_holds():
    weight = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    published = weight.bfloat16().float()
    one_row_tiny = torch.cat([published[:1] * 2**-20, published[1:]])
    assert isinstance(cpu_products.quickest(published, None, pack=True), cpu_products.Fbgemm)
    assert isinstance(cpu_products.quickest(published, None, pack=False), cpu_products.OneDnn)
    for unfit in (weight, published * 2**17, one_row_tiny):
        assert isinstance(cpu_products.quickest(unfit, None, pack=True), cpu_products.OneDnn)


@pytest.mark.parametrize("engine", ["tree", "state"])
def test_a_rollout_notes_how_likely_its_watched_tokens_were_where_they_lost(engine):
    network, watched = tiny.network(), (3, 4)
    _, space = open_space(SpaceOptions.parse(model=(network, tiny.byte_tokenizer()), engine=engine))
    jobs = [Rollout(None, sequence, watched=watched) for sequence in branching(12)]
    list(space.model.rollouts(jobs, Reader(Anything(), space.vocabulary, space.model.info, 6), "ranking"))
    for job in jobs:
        logs = network(torch.tensor([[*job.context, *job.tokens]])).logits[0].detach().log_softmax(-1)
        steps = logs[len(job.context) - 1 : -1]
        assert job.tokens == steps.argmax(-1).tolist()
        due = [float(step[list(watched)].logsumexp(0)) for step in steps if step.argmax() not in watched]
        assert job.near_misses == pytest.approx(due, abs=2e-4)
    assert 0 < sum(len(job.near_misses) for job in jobs) < sum(len(job.tokens) for job in jobs)


def test_a_rival_refutes_only_when_it_beats_every_survivor():
    model, sequences, survivors = local(tiny.network()), branching(200), np.array([3, 4])
    list(model.runner.choose(sequences[:10], [survivors] * 10, 1e-3, False))
    choices = list(model.runner.choose(sequences, [survivors] * len(sequences), 1e-3, False))
    rivals = 0
    for choice, (logits,) in zip(choices, model.read(sequences, [1] * len(sequences), keep), strict=True):
        if choice.token != logits.argmax():
            rivals += 1
            assert logits[choice.token] > logits[survivors].max()
    assert 0 < rivals < len(choices)


@settings(max_examples=60)
@given(st.lists(st.lists(st.tuples(*[st.integers(0, 2)] * 6, st.integers(1, 6)), min_size=1, max_size=4)))
def test_a_slot_always_holds_the_prefix_that_leads_to_it(batches):
    tree, written = PrefixTree(10), {}
    for drawn in batches:
        sequences = [each[: each[-1]] for each in drawn]
        batch = tree.admit(sequences, 0, limit=8)
        assert batch.whole >= 1 and len(set(batch.new)) == len(batch.new)
        for sequence, path, known in zip(sequences, batch.paths, batch.known, strict=False):
            written |= {path[depth]: sequence[: depth + 1] for depth in range(known, len(path))}
        for sequence, path in zip(sequences, batch.paths, strict=False):
            assert [written[slot] for slot in path] == [sequence[: end + 1] for end in range(len(sequence))]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "llama4_text"])
@pytest.mark.parametrize("stem", [(), (1, 3, 4, 5, 6)])
def test_a_block_agrees_with_the_plain_path_and_its_survivors_are_not_run_again(architecture, stem):
    network = tiny.network(architecture)
    model = local(network)
    block = [(*stem, a, b, 2, 1) for a in range(3, 6) for b in range(13)]
    for sequences, fresh in (([*branching(5), *block], len(block)), ([(*s, 7) for s in block[::5]], 0)):
        model.meter.start()
        choices = list(model.runner.choose(sequences, [None] * len(sequences), 1e-3, False, fresh))
        assert model.engines.exact._block
        for sequence, choice in zip(sequences, choices, strict=True):
            best = network(torch.tensor([sequence])).logits[0, -1].detach().topk(2)
            assert choice == pytest.approx((best.indices[0].item(), -best.values.diff().item()), abs=2e-4)
    assert model.meter.tokens == len(sequences)
    assert_agrees(model, network, block)


@settings(max_examples=40)
@given(st.integers(2, 700), st.integers(0, 99))
def test_the_winner_and_its_margin_are_found_block_by_block(size, seed):
    logits = torch.randint(size, (5, size), generator=torch.Generator().manual_seed(seed)).float()
    best = logits.sort(descending=True, stable=True)
    due = zip(best.indices[:, 0].tolist(), (best.values[:, 0] - best.values[:, 1]).tolist(), strict=True)
    assert winners(logits) == list(due)
    values, tokens = largest(logits, 2)
    assert torch.equal(values, best.values[:, :2]) and torch.equal(logits.gather(1, tokens), values)
    assert (tokens[:, 0] != tokens[:, 1]).all()


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {"attention_bias": True, "sliding_window": 40}),
        ("mistral", {}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
        ("qwen3", {}),
    ],
)
def test_the_lean_layers_of_llamas_kin_agree_with_their_own(architecture, changes):
    network = tiny.network(architecture, **changes)
    for name, weight in network.named_parameters():
        if "norm" in name or "bias" in name:
            weight.data.uniform_(0.5, 1.5)
    model = local(network)
    assert model.engines.exact.lean
    assert_agrees(model, network, branching(40))


def test_a_llama_with_a_hook_or_another_norm_runs_its_own_layers():
    hooked, changed = tiny.network(), tiny.network()
    hooked.model.layers[0].register_forward_hook(lambda *_: None)
    changed.model.layers[1].input_layernorm = torch.nn.LayerNorm(32)
    for network in (hooked, changed):
        model = local(network)
        assert not model.engines.exact.lean
        assert_agrees(model, network, branching(9))
