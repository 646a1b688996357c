"""Claims about 16-bit formats: near ties are followed in batches, and the tolerance is checked all along."""

from functools import cache

import brute
import brute_tasks
import numpy as np
import pytest
import tiny
import torch
from searching import assert_exact, search
from test_engine import local

import tersest
from tersest.errors import InputError
from tersest.models.base import Rollout
from tersest.models.engine import linear, spot_checks, ties
from tersest.models.engine.head import Head
from tersest.models.engine.tree_engine import TreeEngine
from tersest.models.reductions import winners


class OneAtATime(brute.World):
    """In 16 bits a batch gives other logits, and so does a pass that starts afresh instead of a cache."""

    @torch.no_grad()
    def _last_logits(self, sequences):
        return torch.stack([self._decoded(sequence) for sequence in sequences]).float()

    def _decoded(self, sequence):
        caches = vars(self).setdefault("caches", {})
        earlier = caches.pop(sequence[:-1], {})
        output = self.model(
            torch.tensor([sequence[-1:] if earlier else sequence]), logits_to_keep=1, **earlier
        )
        if self.running:
            caches[sequence] = {name: value for name, value in output.items() if name != "logits"}
        return output.logits[0, -1]

    def _run(self, level):
        self.running, self.caches = True, {}
        runs = list(super()._run(level))
        self.running, self.caches = False, {}
        return runs


@cache
def world():
    return OneAtATime(tiny.network(vocab_size=10).bfloat16(), tiny.byte_tokenizer(others="Ċde", merges=()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("match", "rho"), [("prefix", 1), ("prefix", 0.9), ("exact", 0.99), ("contains", 0.9)]
)
def test_a_bfloat16_sweep_equals_brute_force(match, rho):
    texts = world().whole_texts() if match == "exact" else world().texts()
    for text in texts[:: len(texts) // 4]:
        result = search(world(), text, match=match, rho=rho, sweep_only=True, witnesses=1000)
        found = assert_exact(result, world(), brute.matcher(match, text))
        assert sorted(witness.prompt for witness in result.witnesses) == sorted(run.text for run in found)
        assert sum(level.prompts for level in result.ruled_out) == len(world().plausible(rho)) - len(found)
    assert result.space.dtype == "bfloat16" and result.engine.spot_checks
    assert tersest.verify(result, model=world().model, tokenizer=world().tokenizer, full=True).passed


def sweep(network, text="cacbacab", **options):
    options = {"max_length": 3, "rho": 1, "sweep_only": True, "max_output": 12, "no_cache": True} | options
    return tersest.find(text, model=(network, tiny.byte_tokenizer()), **options)


@pytest.mark.parametrize("rho", [1, 0.999])
def test_a_bfloat16_sweep_takes_at_most_twice_the_tokens(rho, monkeypatch):
    monkeypatch.setattr(linear, "half_format", lambda device: None)
    wide, coarse = (sweep(tiny.network().to(dtype), rho=rho) for dtype in (torch.float32, torch.bfloat16))
    assert coarse.status == wide.status == "unreachable" and coarse.engine.tolerance > 0.2
    assert coarse.spent.model_tokens < 2 * wide.spent.model_tokens


@pytest.mark.parametrize("native", [torch.bfloat16, None])
def test_a_processors_kernels_for_16_bits_stay_within_the_tolerance(native, monkeypatch):
    if native and not linear.half_format(torch.device("cpu")):
        pytest.skip("this processor has no 16-bit products")
    monkeypatch.setattr(linear, "half_format", lambda device: native)
    monkeypatch.setattr(linear, "_SMALLEST_WEIGHT", 1)
    network, ids = tiny.network("qwen2").bfloat16(), torch.tensor([[1, 4, 5, 6]])
    linear.accelerate(fast := linear.copy_sharing_weights(network))
    assert "forward" in vars(fast.lm_head)
    with torch.no_grad():
        torch.testing.assert_close(fast(ids).logits, network(ids).logits, atol=0.1, rtol=0.02)


def skew(monkeypatch, when, nats=2.0):
    """The tree's logits go wrong wherever `when` holds of the longest sequence that it was asked for."""
    serve, finish, wrong = TreeEngine.serve, Head._finish, [False]

    def served(engine, requests):
        wrong[0] = when(max(len(each) for request in requests for each in request.work.sequences))
        return serve(engine, requests)

    def finished(head, logits):
        return finish(head, logits) + nats * wrong[0] * torch.linspace(0, 1, logits.shape[-1])

    monkeypatch.setattr(TreeEngine, "serve", served)
    monkeypatch.setattr(Head, "_finish", finished)


def test_an_error_that_only_a_long_frame_shows_is_in_the_tolerance(monkeypatch):
    skew(monkeypatch, lambda length: length > 130, nats=0.05)
    network = tiny.network(max_position_embeddings=512)
    short, long = (sweep(network, max_length=1, system=text).engine.tolerance for text in ("c", "c " * 100))
    assert short < 0.01 and long > 0.1


@pytest.mark.parametrize(("length", "said"), [(150, True), (1, False)])
def test_a_search_says_when_a_long_frame_took_its_budget(length, said):
    result = sweep(tiny.network(max_position_embeddings=512), system="c " * length, budget=800)
    assert result.ended == "budget"
    assert any("left little of the budget" in notice for notice in result.notices) == said


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_result_says_its_format_unless_that_is_float32(dtype, run, folder):
    printed = run("check", "c", "-m", folder, "--dtype", dtype).stdout
    assert (f"{dtype}: in another" in printed) == (dtype != "float32")


def test_any_sequence_that_is_far_longer_is_measured_before_it_is_read(monkeypatch):
    skew(monkeypatch, lambda length: length > 130, nats=0.05)
    model = local(tiny.network(max_position_embeddings=512))
    list(model.read([(1, *[4, 5] * 100)], [1], winners))
    assert model.tolerance > 0.1 and model.meter.tokens == 201


def test_a_sample_past_the_tolerance_withdraws_the_proof_and_the_next_run_allows_for_it(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(spot_checks, "_WORK_A_SAMPLE", 8)
    network = tiny.network()
    tersest.check("a", model=(network, tiny.byte_tokenizer()))  # the probe at load sees no fault
    skew(monkeypatch, lambda length: True, nats=0.05)
    caught = sweep(network, run=tmp_path / "run")
    assert (caught.lower, caught.ruled_out, caught.status) == (0, [], "unknown")
    assert any("spot check" in notice for notice in caught.notices)
    with pytest.raises(InputError, match="spot check"):
        sweep(network, run=tmp_path / "run", budget=10**6)
    again = sweep(network)
    assert again.status == "unreachable" and again.engine.tolerance > 0.1


@pytest.mark.parametrize("goal", ["loss:0.0001", None])
def test_a_sample_past_the_tolerance_withdraws_what_grades_proved_for_good(goal, monkeypatch, tmp_path):
    monkeypatch.setattr(spot_checks, "_WORK_A_SAMPLE", 1)
    pairs, model = brute_tasks.pairs_for("nll"), (tiny.network(), tiny.byte_tokenizer())
    options = {
        "model": model,
        "objective": "nll",
        "rho": 1,
        "max_length": 1,
        "sweep_only": True,
        "goal": goal,
    }
    sound = tersest.fit(pairs, **options)
    assert sound.lower == 2 if goal else all(tried.exhaustive for tried in sound.by_length)
    with monkeypatch.context() as patch:
        skew(patch, lambda length: True, nats=0.05)
        patch.setattr(spot_checks.SpotChecks, "is_new", lambda *_: False)
        caught = tersest.fit(pairs, run=tmp_path / "run", **options)
    assert not (caught.lower or caught.ruled_out or any(tried.exhaustive for tried in caught.by_length))
    assert sum("spot check" in notice for notice in caught.notices) == 1
    with pytest.raises(InputError, match="spot check"):  # its stored grades would prove it all again
        tersest.fit(pairs, run=tmp_path / "run", time=1000, **options)


def test_samples_go_on_all_through_a_run():
    network = tiny.network().bfloat16()
    short, long = (sweep(network, max_length=4, budget=budget).engine.spot_checks for budget in (500, 12_000))
    assert short == 1 and 3 <= long <= 12


class Spelling:
    """Accepts "ab" in either of two spellings: token 3, or tokens 1 and 2."""

    def start(self, context):
        return ()

    def step(self, state, token):
        return (1,) if (state, token) == ((), 1) else None

    def survivors(self, state):
        return np.array([2] if state else [1, 3])

    def settles(self, context, tokens):
        return tuple(tokens) in ((3,), (1, 2))


@pytest.mark.parametrize(
    ("first", "second", "refuted"),
    [
        ([0, -0.5, -9, -9], [0, -9, -2, -9], True),
        ([0, -0.5, -9, -9], [0, -9, -0.5, -9], False),
        ([0, -0.5, -9, -0.5], [0, -9, -2, -9], False),
        ([-0.5, 0, -9, -2], [0, -9, -2, -9], True),
    ],
)
def test_a_tie_is_refuted_only_if_every_way_near_the_top_fails(first, second, refuted):
    def read(sequences, counts, reduce):
        return iter(
            reduce(torch.tensor([second if each[-1] == 1 else first for each in sequences]).float(), 0)
        )

    job = Rollout("a prompt", (7, 7, 7), thin=True)
    assert [each for step in ties.followed([[job]], read, Spelling(), 1) for each in step] == [job]
    assert job.thin != refuted
    assert not refuted or (not Spelling().settles((), job.tokens) and not any(job.margins))
