"""Logits and weights stay on the device, and the host waits for it a few times a pass, not a row.

On a CPU nothing is copied or waited for, so what would be is counted.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import tiny
import torch
from test_engine import local
from torch.overrides import TorchFunctionMode

import tersest
from tersest.models import checksums, reductions, sizes, transfers
from tersest.models.matrix_limit import Crossings
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.prompts import nucleus

VOCABULARY = 4096
ROWS = [(query, "ab"[len(query) % 2]) for query in ("x", "yy", "zzz", "w", "vv", "uuuu") for _ in range(2)]
TASK = {"budget": 2500, "holdout": 4}
NUCLEUS = {"rho": 0.9, "max_output": 8}
SEARCH = NUCLEUS | {"budget": 2000}

COMMANDS = {
    "find": lambda **model: tersest.find("ab ba", **SEARCH, **model),
    "find, rho 1": lambda **model: tersest.find("ab ba", budget=2000, rho=1, no_cache=True, **model),
    "find, padded": lambda **model: tersest.find("ab ba", **SEARCH, engine="padded", **model),
    "find, a behaviour": lambda **model: tersest.find(regex="w1", trials=5, **SEARCH, **model),
    "audit": lambda **model: tersest.audit(["ab ba", "c d e"], **SEARCH | {"budget": 600}, **model),
    "recover": lambda **model: tersest.recover("ab ba", budget=2500, **model),
    "check": lambda **model: tersest.check("ab ba", **NUCLEUS, **model),
    "verify": lambda **model: tersest.verify(tersest.find("ab", **SEARCH, sweep_only=True, **model), **model),
    "space": lambda **model: tersest.space(walks=10, max_length=6, rho=0.5, **model),
    "distance": lambda **model: tersest.distance("ab", "ba", **SEARCH | {"budget": 600}, **model),
    "probability": lambda **model: tersest.probability("ab", **SEARCH, **model),
    "fit": lambda **model: tersest.fit(ROWS, choices="a,b", **TASK, **model),
    "shrink": lambda **model: tersest.shrink("Say a. Or say b.", data=ROWS, **TASK, **model),
    "certify": lambda **model: tersest.certify("a", data=ROWS, objective="nll", **model),
    "diagnose": lambda **model: tersest.diagnose(ROWS, choices="a,b", budget=4000, **model),
}


@pytest.fixture(autouse=True)
def _weights_on_a_device(monkeypatch):
    monkeypatch.setattr(checksums, "HOST", "another machine")


@pytest.fixture(scope="module")
def model():
    tokenizer = tiny.any_text_tokenizer(words=[f"w{number};" for number in range(VOCABULARY - 259)])
    return tiny.network(vocab_size=VOCABULARY, initializer_range=0.6, max_position_embeddings=512), tokenizer


@pytest.mark.parametrize("command", COMMANDS)
def test_a_position_sends_the_host_a_few_numbers_and_a_pass_waits_a_few_times(command, model, monkeypatch):
    tersest.check("a", model=model, max_output=1)  # the first call hashes the weights for the result
    charge, positions = Meter.charge, []
    monkeypatch.setattr(Meter, "charge", lambda meter, count: (charge(meter, count), positions.append(count)))
    with Crossings() as crossed:
        COMMANDS[command](model=model)
    assert 0 < crossed.bytes / sum(positions) < 4 * VOCABULARY / 64
    assert 0 < crossed.waits / crossed.passes < 8


@pytest.mark.parametrize("kind", ["stock", "hooked", "adapted"])
def test_weights_go_to_the_host_once_however_many_calls_there_are(kind):
    network, sent = tiny.network(seed=int.from_bytes(kind[:2].encode()), hidden_size=128), []
    weights = sum(weight.nbytes for weight in network.parameters())
    if kind == "hooked":
        network.lm_head.register_forward_hook(lambda _, __, logits: logits * 2)
    if kind == "adapted":
        network = peft.get_peft_model(network, peft.LoraConfig(r=1, target_modules=["q_proj"])).eval()
    for _ in range(2):
        with Crossings() as crossed:
            tersest.check("a", model=(network, tiny.byte_tokenizer()), max_output=1)
        sent.append(crossed.bytes / weights)
    assert 1 <= sent[0] < 1.05 and sent[1] < 0.01


def test_a_checksum_on_a_device_sees_any_edit():
    values = torch.randn(2**22 + 2, generator=torch.Generator().manual_seed(0))
    swapped, signs = values.clone(), values.clone()
    swapped[[0, 2**22]] = values[[2**22, 0]]
    signs[[1, 3]] *= -1
    odd = [values[:3].half(), values[:4].half()[1:3], values[:0], values > 0]
    sums = checksums.checksums([values, swapped, signs, -values, values.roll(1), *odd, values.clone()])
    assert len(set(sums)) == len(sums) - 1 and sums[0] == sums[-1]


USABLE = np.ones(13, dtype=bool)
REDUCTIONS = {
    "winners": reductions.winners,
    "leads": reductions.leads([[3, 4]] * 30, masses=True),
    "log masses": reductions.log_masses([[3, 4]] * 30),
    "likeliest": reductions.likeliest(3),
    "ratings": reductions.ratings([3] * 30, 1),
    "samples": reductions.samples([0.5] * 30, 1),
    "nuclei": nucleus.nuclei(0.9, 1, USABLE),
    "members": nucleus.members([4] * 30, 0.9, 1, 1e-3, USABLE),
}


@pytest.mark.parametrize("engine", ["tree", "state", "padded"])
def test_thirty_rows_wait_no_more_often_than_two(engine):
    model = local(tiny.network(), engine=engine)

    def waits(count):
        sequences, found = [(1, row % 13, row // 13, 2) for row in range(count)], {}
        for name, reduce in REDUCTIONS.items():
            with Crossings() as crossed:
                assert len(list(model.for_job(Meter()).read(sequences, [1] * count, reduce))) == count
            found[name] = crossed.waits
        return found

    assert waits(30) == waits(2)


def test_one_wait_serves_every_job_and_every_reduction_of_a_pass_with_the_answers_of_a_cpu():
    model, survivors = local(tiny.network()), [np.array([3, 4]), np.array([5]), None] * 10

    def jobs():
        for number, reduce in enumerate([*REDUCTIONS.values(), False, True]):
            runner, rows = (
                model.for_job(Meter()).runner,
                [(1, number, row % 13, row // 13) for row in range(30)],
            )
            if callable(reduce):
                yield partial(list, runner.read(rows, [1] * 30, reduce))
            else:
                yield lambda how=(rows, survivors, 0.3, reduce, 0, range(9)), own=runner: list(
                    own.choose(*how)
                )

    def plainly(answer):
        return (
            [np.asarray(part).tolist() for part in vars(answer).values()]
            if hasattr(answer, "logs")
            else answer
        )

    with Crossings() as crossed:
        shared = list(side_by_side(jobs(), 32))
    assert (crossed.passes, crossed.waits) == (1, 1)
    model.engines.reset()
    for one, other in zip(shared, side_by_side(jobs(), 32), strict=True):
        np.testing.assert_equal(list(map(plainly, one)), list(map(plainly, other)))


def test_tensors_of_any_kind_arrive_whole_after_one_wait():
    table = torch.arange(12).view(3, 4)
    tensors = [table.T, table[:1, 1], table[:0], table[1, 1], table > 4, table.bfloat16(), table.double() / 7]
    with Crossings() as crossed:
        arrays = transfers.together(partial(transfers.received, tensor) for tensor in tensors)
    assert crossed.waits == 1
    assert [array.tolist() for (array,) in arrays] == [tensor.tolist() for tensor in tensors]


def test_a_pass_calls_nothing_that_is_slow_on_a_gpu():
    """cuDNN's attention plans anew for each shape, and on Apple's `index_copy_` may scan a whole pool."""
    model, called = local(tiny.network()), set()
    model.engines.exact.sparse = False

    class Calls(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(getattr(function, "__name__", ""))
            return function(*args, **kwargs or {})

    block = [(1, a, b, 2) for a in range(3, 6) for b in range(13)]
    with Calls():
        for rows, fresh in ((block, len(block)), ([(*row, 7) for row in block], 0)):
            list(model.runner.choose(rows, [None] * len(rows), 1e-3, False, fresh))
    assert "softmax" in called and not called & {"scaled_dot_product_attention", "index_copy_"}


def test_sizes_follow_the_device(monkeypatch):
    large, small, slot = torch.device("cuda:0"), torch.device("cuda:1"), 2**18  # an 8B model's
    monkeypatch.setattr(sizes, "free_bytes", {large: 63 * 10**9, small: 7 * 10**9}.get)
    processors = {
        large: SimpleNamespace(multi_processor_count=132),
        small: SimpleNamespace(multi_processor_count=40),
    }
    monkeypatch.setattr(torch.cuda, "get_device_properties", processors.get)
    assert [sizes.batch_positions(device) for device in (large, small)] == [4096, 1024]
    assert [sizes.logit_rows(device, 128_256) for device in (large, small)] == [1918, 213]
    assert sizes.pool_size({large: slot}) == (12288, 36864)
    assert sizes.pool_size({large: slot // 2, small: slot // 2}) == (2048, 6144)
    assert sizes.pool_size({torch.device("cpu"): 393_216}).room * 393_216 < 0.31e9  # a 1.7B model's


def test_the_count_would_see_a_distribution_and_a_wait():
    with Crossings() as crossed:
        torch.ones(VOCABULARY).numpy(), torch.ones(VOCABULARY).tolist(), torch.ones(3).nonzero()
    assert (crossed.bytes, crossed.waits) == (2 * 4 * VOCABULARY, 3)
