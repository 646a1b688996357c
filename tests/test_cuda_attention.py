"""The Triton kernel and the recorded passes. With no GPU, TRITON_INTERPRET=1 runs the kernel on the CPU."""

import math
import os

import pytest
import tiny
import torch
from test_engine import assert_agrees, branching, local

from tersest.models.engine import recordings

HAS_GPU = torch.cuda.is_available()
needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="it needs a CUDA GPU")


@pytest.mark.skipif(not (HAS_GPU or os.environ.get("TRITON_INTERPRET")), reason="it needs Triton")
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "llama4_text", "gpt_neo"])
@pytest.mark.parametrize("trunk_cost", [-math.inf, math.inf])
def test_one_kernel_gives_the_softmax_of_the_whole_path(architecture, trunk_cost):
    network = tiny.network(architecture).to("cuda" if HAS_GPU else "cpu")
    engine = (model := local(network)).engines.exact
    assert engine.fused == HAS_GPU
    engine.fused, engine.trunk_cost = True, trunk_cost
    assert_agrees(model, network, branching(12, seed=1))


@needs_a_gpu
def test_a_recorded_pass_serves_other_sequences_and_a_new_pool(monkeypatch):
    replay, replays = torch.cuda.CUDAGraph.replay, []
    model = local(network := tiny.network().cuda())
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    for room in (300, 400):
        model.engines.exact.reset(room)
        for seed in range(8):
            assert_agrees(model, network, branching(4, seed))
    assert len(replays) >= 10


@needs_a_gpu
def test_a_hook_is_called_in_every_pass():
    network, calls = tiny.network().cuda(), []
    network.model.layers[0].register_forward_hook(lambda *_: calls.append(None))
    model = local(network)
    calls.clear()
    for seed in range(4):
        list(model.runner.choose([(1, seed, 3)], [None], 0, screen=False))
    assert len(calls) == 4


@needs_a_gpu
def test_code_that_asks_the_gpu_for_a_number_is_seen():
    ones = torch.ones(3, device="cuda")
    assert recordings.never_waits(ones.sum)
    assert not recordings.never_waits(ones.tolist)
