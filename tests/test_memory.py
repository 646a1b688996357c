"""Running out of memory, by failures injected wherever a batch is too large."""

import brute
import pytest
import tiny
import torch
import transformers
from searching import assert_exact, search
from test_engine import branching, local

import tersest
from tersest.models.engine.head import Head
from tersest.models.gradients import SwapRequest
from tersest.models.memory import ran_out
from tersest.models.reductions import keep

FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GB, max allowed: 18.1 GB)."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    MemoryError(),
]


class Cramped:
    """A network whose last layer fails on more than so many positions, when the others have run."""

    def __init__(self, name="llama"):
        self.network, self.most, self.failures = tiny.network(name), 10**9, 0
        self.network.model.layers[-1].register_forward_pre_hook(lambda _, inputs: self.hold(inputs[0]))

    def hold(self, rows):
        if rows.shape[:-1].numel() > self.most:
            self.failures += 1
            kind = FAILURES[self.failures % len(FAILURES)]
            raise type(kind)(*kind.args)


def test_the_hosts_own_refusal_is_recognised_and_other_failures_are_not():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(2**60, dtype=torch.uint8)
    assert all(map(ran_out, [refusal.value, *FAILURES]))
    assert not any(map(ran_out, [RuntimeError("shapes differ"), tersest.ModelError("server: out of memory")]))


@pytest.mark.parametrize(
    ("name", "engine", "sweep_only"),
    [("llama", "tree", True), ("llama", "tree", False), ("lfm2", "state", True), ("llama", "padded", False)],
)
def test_a_search_goes_on_with_the_same_answers_and_charges(name, engine, sweep_only):
    cramped, world, results = Cramped(name), brute.world(name), []
    for most in (10**9, 40):
        cramped.most = 10**9
        results.append(
            search(
                world,
                "bbbab",
                model=cramped.network,
                match="prefix",
                rho=1,
                budget=2500,
                engine=engine,
                sweep_only=sweep_only,
                progress=lambda _, most=most: setattr(cramped, "most", most),
            )
        )
    roomy, tight = ((r.lower, r.upper, r.ruled_out, r.spent.model_tokens, r.engine.kind) for r in results)
    assert roomy == tight
    assert 0 < cramped.failures < 20
    brute.assert_true(results[1], world, brute.matcher("prefix", "bbbab"))


def test_the_head_the_gradient_and_the_nearest_embeddings_halve_too(monkeypatch):
    cramped, sequences = Cramped(), branching(20)
    model, swaps = local(cramped.network), [SwapRequest((1, 4, n), range(1, 3), (5, 4)) for n in range(13)]

    def answers():
        logits = [row for (row,) in model.read(sequences, [1] * len(sequences), keep)]
        near = model.engines.neighbours.serve([[(n,), (n, 3)] for n in range(13)])
        return logits, model.engines.gradients.serve(swaps), near

    roomy, cramped.most = answers(), 8
    logits, stack = Head.logits, torch.stack
    monkeypatch.setattr(Head, "logits", lambda head, hidden: cramped.hold(hidden) or logits(head, hidden))
    monkeypatch.setattr(torch, "stack", lambda rows: cramped.hold(found := stack(rows)) or found)
    torch.testing.assert_close(answers(), roomy, atol=1e-4, rtol=1e-4)
    assert cramped.failures >= 6


def test_a_pool_that_does_not_fit_is_halved(monkeypatch):
    model, cramped, sequences = local(tiny.network()), Cramped(), branching(30)
    roomy, empty = list(model.read(sequences, [1] * 31, keep)), torch.Tensor.new_empty
    model.engines.exact.reset(2**15)
    cramped.most = 3000 * 2  # slots of two key heads
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *how: cramped.hold(made := empty(*how)) or made)
    torch.testing.assert_close(list(model.read(sequences, [1] * 31, keep)), roomy, atol=1e-4, rtol=0)
    assert model.engines.exact.pool.capacity <= 3000


@pytest.mark.parametrize("engine", ["tree", "state", "padded", "plain"])
def test_when_one_row_does_not_fit_the_error_says_so_and_the_run_resumes(engine, tmp_path):
    cramped, world = Cramped(), brute.world()
    options = {"model": cramped.network, "match": "prefix", "rho": 0.9, "sweep_only": True, "engine": engine}

    def squeeze(now):
        cramped.most = 0 if now.refuted else cramped.most

    with pytest.raises(tersest.ModelError, match="Out of memory"):
        search(world, "b" * 9, **options, run=tmp_path, progress=squeeze)
    cramped.most, seen = 10**9, []
    result = search(world, "b" * 9, **options, run=tmp_path, progress=seen.append)
    assert seen[0].spent.model_tokens > 0
    assert_exact(result, world, brute.matcher("prefix", "b" * 9))


def test_a_model_that_does_not_fit_is_not_blamed_on_its_files(run, folder, monkeypatch):
    def fail(*_, **__):
        try:
            raise MemoryError
        except MemoryError as error:
            raise OSError("Unable to load weights") from error

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", fail)
    outcome = run("find", "a", "-m", folder)
    assert (outcome.exit_code, "Out of memory while loading" in outcome.stderr) == (3, True)
