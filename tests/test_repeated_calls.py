"""Calls on one loaded model share their set-up, until the caller changes it."""

import gc
import weakref

import pytest
import tiny
import torch

import tersest
from tersest.models import loading


@pytest.fixture
def set_ups(monkeypatch):
    engines, made = loading.Engines, []

    def watched(*arguments):
        made.append(weakref.ref(new := engines(*arguments)))
        return new

    monkeypatch.setattr(loading, "Engines", watched)
    return made


def find(network):
    options = {"budget": 400, "max_output": 5, "match": "prefix", "no_cache": True}
    result = tersest.find("bbbab", model=(network, tiny.byte_tokenizer()), **options)
    return result.space.weights, result.witness, result.ruled_out, result.spent.model_tokens


def test_a_later_call_reuses_the_set_up_and_owes_the_first_nothing(set_ups):
    network = tiny.network()
    assert find(network) == find(network)
    assert len(set_ups) == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda network: network.lm_head.weight.data.neg_(),
        lambda network: network.load_state_dict(tiny.network(seed=1).state_dict()),
        lambda network: setattr(network, "lm_head", tiny.network(seed=1).lm_head),
        lambda network: network.model.rotary_emb.inv_freq.mul_(3),
        lambda network: setattr(network.model.norm, "variance_epsilon", 50.0),
        lambda network: network.to(torch.float64),
    ],
)
def test_an_edit_between_calls_is_noticed(edit, set_ups):
    used, unused = tiny.network(), tiny.network()
    find(used)
    edit(used), edit(unused)
    assert find(used) == find(unused)
    assert len(set_ups) == 3


def test_what_is_kept_goes_with_the_model(set_ups):
    find(tiny.network())
    gc.collect(), gc.collect()  # the first frees the model, and the second what was kept for it
    assert [engines() for engines in set_ups] == [None]
