"""Quantised models, and kernels from outside torch: what their claims say, and what identifies them."""

import inspect
import sys
import types
from dataclasses import dataclass

import brute
import pytest
import tiny
import torch
import transformers
from searching import assert_exact, search
from test_engine import local
from transformers.integrations import hub_kernels

import tersest
from tersest.errors import InputError
from tersest.models import sources
from tersest.models.engine.linear import copy_sharing_weights
from tersest.models.fingerprints import fingerprint

SHAPE = {"hidden_size": 64, "intermediate_size": 64, "initializer_range": 0.2}


def saved(network, folder):
    network.save_pretrained(folder)
    tiny.byte_tokenizer().save_pretrained(folder)
    return str(folder)


def bitsandbytes(folder, **settings):
    pytest.importorskip("bitsandbytes")
    config = transformers.BitsAndBytesConfig(**settings)
    source = saved(tiny.network(**SHAPE), folder)
    return transformers.AutoModelForCausalLM.from_pretrained(
        source, quantization_config=config, device_map="cpu"
    )


def nf4(folder):
    settings = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": torch.bfloat16}
    return bitsandbytes(folder, load_in_4bit=True, bnb_4bit_use_double_quant=True, **settings)


def torchao(config):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(network := tiny.network(**SHAPE), getattr(quantization, config)())
    return network


QUANTISED = {
    "nf4": (nf4, "bfloat16", "bitsandbytes nf4"),
    "int8": (lambda folder: bitsandbytes(folder, load_in_8bit=True), "float16", "bitsandbytes int8"),
    "torchao": (lambda _: torchao("Int8WeightOnlyConfig"), "float32", "torchao Int8Tensor"),
    "dynamic": (lambda _: torchao("Int8DynamicActivationInt8WeightConfig"), "float32", "torchao Int8Tensor"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", QUANTISED)
def test_a_quantised_model_keeps_the_tree_names_its_format_and_equals_brute_force(kind, tmp_path):
    make, dtype, quantisation = QUANTISED[kind]
    network = make(tmp_path)
    first = tersest.check("a", model=(network, tiny.byte_tokenizer()), max_output=1)
    world = brute.World(network, tiny.byte_tokenizer())
    for text in world.texts()[::70]:
        result = search(world, text, match="prefix", rho=1)
        assert_exact(result, world, brute.matcher("prefix", text))
    assert (result.space.dtype, result.space.quantisation) == (dtype, quantisation)
    assert (result.engine.kind, result.space.weights) == ("tree", first.space.weights)
    assert tersest.verify(result, model=network, tokenizer=world.tokenizer, full=True).passed


@pytest.mark.slow
@pytest.mark.parametrize("asked", [None, "float32"])
def test_a_quantised_checkpoint_runs_as_published_and_verifies(asked, tmp_path):
    folder = saved(nf4(tmp_path / "whole"), tmp_path / "nf4")
    result = tersest.find("a", model=folder, dtype=asked, match="prefix", max_length=1, max_output=3)
    assert result.space.quantisation == "bitsandbytes nf4" and result.space.dtype == (asked or "bfloat16")
    with pytest.raises(InputError, match="computes in bfloat16"):
        tersest.check("a", model=folder, dtype="float16")
    assert tersest.verify(result).passed


@pytest.mark.slow
def test_the_scales_of_a_quantised_weight_are_part_of_its_identity(tmp_path):
    four, eight = nf4(tmp_path), torchao("Int8WeightOnlyConfig")
    before = [local(network).info.weights for network in (four, eight)]
    four.model.layers[0].mlp.up_proj.weight.quant_state.absmax[0] += 1
    eight.model.layers[0].mlp.up_proj.weight.scale[0] += 1
    assert not {local(network).info.weights for network in (four, eight)} & set(before)


@dataclass
class Holder:
    """MXFP4's kernels keep weights and scales in such objects, one inside another."""

    inner: object


def test_experts_that_are_no_parameters_are_hashed_and_held_once():
    network = tiny.network("gpt_oss")
    network.config.quantization_config = transformers.Mxfp4Config()
    experts = network.model.layers[0].mlp.experts
    experts.packed = Holder(Holder(torch.zeros(8, dtype=torch.uint8)))
    experts.precision = Holder(Holder(Holder(torch.zeros(2, dtype=torch.uint8))))
    hashes = {fingerprint(network)}
    for tensor in (experts.packed.inner.inner, experts.precision.inner.inner.inner):
        tensor[0] = 1
        hashes.add(fingerprint(network))
    assert len(hashes) == 3 and local(network).info.quantisation == "mxfp4"
    assert copy_sharing_weights(network).model.layers[0].mlp.experts.packed is experts.packed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_installed_scan_kernel_runs_only_under_a_16_bit_claim_and_is_named(dtype, monkeypatch):
    network, calls = tiny.network("qwen3_5_text").to(dtype), []
    code = sys.modules[type(network).__module__]
    reference = inspect.unwrap(code.torch_chunk_gated_delta_rule)

    def kernel(query, key, value, g, beta, initial_state, output_final_state, use_qk_l2norm_in_kernel):
        calls.append(query.dtype)
        rest = {"initial_state": initial_state, "output_final_state": output_final_state}
        return reference(query, key, value, g, beta, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel, **rest)

    monkeypatch.setitem(sys.modules, "fla", types.SimpleNamespace(scan=kernel))
    monkeypatch.setattr(hub_kernels, "_PACKAGE_SUPPORTED_DEVICES", {})
    with_fla = hub_kernels.use_kernel_func_from_hub_with_fallback("scan", "fla")(reference)
    monkeypatch.setattr(code, "torch_chunk_gated_delta_rule", with_fla)
    result = tersest.find("a", model=(network, tiny.byte_tokenizer()), max_length=0, max_output=2)
    assert (bool(calls), result.engine.kernels) == (
        (False, None) if dtype == torch.float32 else (True, ["fla"])
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hub_kernel_runs_only_under_a_16_bit_claim_and_is_named(dtype):
    network, calls = tiny.network().to(dtype), []
    norm = network.model.norm

    def kernel(module, states):
        calls.append(states.dtype)
        return type(module).forward(module, states)

    norm.forward, norm._kernel_repo, network._use_kernels = types.MethodType(kernel, norm), "some/norms", True
    result = tersest.find("a", model=(network, tiny.byte_tokenizer()), max_length=0, max_output=2)
    named = None if dtype == torch.float32 else ["some/norms"]
    assert (result.engine.kind, bool(calls), result.engine.kernels) == ("tree", bool(named), named)
    assert "forward" in vars(norm)


@pytest.mark.parametrize(
    ("dtype", "trusted", "fetches"),
    [("bfloat16", False, False), ("bfloat16", True, True), ("float32", True, False)],
)
def test_kernels_are_fetched_from_the_hub_only_when_its_code_is_trusted(
    dtype, trusted, fetches, folder, monkeypatch
):
    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, on, *rest: asked.append(on)
    )
    tersest.check("c", model=str(folder), dtype=dtype, trust_remote_code=trusted, max_output=1)
    assert asked == [fetches]


def test_stock_code_is_known_wherever_its_libraries_are_installed(monkeypatch):
    monkeypatch.setattr(sources, "_is_installed", lambda path: False)
    assert local(tiny.network()).engine == "tree"
