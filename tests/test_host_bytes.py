"""Logits stay on the device. On a CPU nothing is copied, so what would be is counted."""

import sys

import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode

import tersest
from tersest.models import fingerprints
from tersest.models.meter import Meter

VOCABULARY = 4096
READ_BY_THE_HOST = {"tolist", "numpy", "item", "__array__", "__bool__", "__float__", "__int__", "__index__"}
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


class Crossings(TorchFunctionMode):
    bytes = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        hashing = sys._getframe(1).f_code is fingerprints._bytes.__code__  # the weights, at load
        if getattr(function, "__name__", "") in READ_BY_THE_HOST and not hashing:
            self.bytes += args[0].nbytes
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def model():
    tokenizer = tiny.any_text_tokenizer(words=[f"w{number};" for number in range(VOCABULARY - 259)])
    return tiny.network(vocab_size=VOCABULARY, initializer_range=0.6, max_position_embeddings=512), tokenizer


@pytest.mark.parametrize("command", COMMANDS)
def test_a_position_sends_the_host_a_few_numbers_and_no_distribution(command, model, monkeypatch):
    charge, positions = Meter.charge, []
    monkeypatch.setattr(Meter, "charge", lambda meter, count: (charge(meter, count), positions.append(count)))
    with Crossings() as crossed:
        COMMANDS[command](model=model)
    share = 1 / 32 if command == "recover" else 1 / 64  # it mostly asks the inverter, which lists 32 tokens
    assert 0 < crossed.bytes / sum(positions) < 4 * VOCABULARY * share


def test_the_count_would_see_a_distribution():
    with Crossings() as crossed:
        torch.ones(VOCABULARY).numpy(), torch.ones(VOCABULARY).tolist()
    assert crossed.bytes == 2 * 4 * VOCABULARY
