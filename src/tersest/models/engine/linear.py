"""Faster matrix products for a network's linear layers: other float32 kernels, and 16-bit ones."""

import copy
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS, _TIMED_ROWS = 256, 96
_FEW_ROWS, _GRADIENT_ROWS = range(3, 56), range(3, 384)
_TIMED_LAYERS = 14
_SMALLEST_WEIGHT = 2**16
# The usual choice must lose clearly, so that noise in the timing seldom changes the choice between runs.
_CLEAR_WIN = 0.8
_QUERIES_AND_KEYS = ("q_proj", "k_proj", "qkv_proj", "query_key_value", "c_attn", "Wqkv")

Product = Callable[[Tensor], Tensor]


def copy_sharing_weights(network: Any) -> Any:
    """New modules and configuration around the same tensors, so that the caller's own are never changed."""
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    return copy.deepcopy(network, shared).eval()


def is_bare(layer: Any) -> bool:
    """It only multiplies by its weight. A subclass of it, or of its tensor, may be quantised or adapted."""
    return type(layer) in (nn.Linear, Conv1D) and type(layer.weight) is nn.Parameter


def large_layers(network: nn.Module) -> dict[str, nn.Linear | Conv1D]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | Conv1D)
        and is_bare(layer)
        and layer.weight.dtype == torch.float32
        and layer.weight.numel() >= _SMALLEST_WEIGHT
    }


def half_format(device: torch.device) -> torch.dtype | None:
    """The 16-bit format that the hardware multiplies by itself, if it has one."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type != "cpu":
        return torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else None


def halve(network: Any, half: torch.dtype, centres_head: bool) -> None:
    """Switch the large layers of `network`, which must be a copy, to 16-bit products."""
    products: dict[Any, OneDnn] = {}
    for name, layer in large_layers(network).items():
        # A softmax over large products of queries and keys turns their rounding into errors of whole nats.
        dtype = torch.float32 if name.endswith(_QUERIES_AND_KEYS) else half
        weight, bias = _weight(layer), None if layer.bias is None else layer.bias.detach().to(dtype)
        if centres_head and layer is network.get_output_embeddings():
            weight = weight - weight.mean(0)  # what all logits share would use up the 16 bits
        if weight.is_cpu and torch.backends.mkldnn.is_available():
            product: Product = products.setdefault(layer, OneDnn(weight.to(dtype), bias, pack=True))
        else:
            product = partial(nn.functional.linear, weight=weight.to(dtype), bias=bias)
        layer.forward = _through(product, dtype)  # type: ignore[method-assign]
    for block in network.modules():
        _fuse(block, products, half)


def _through(product: Product, dtype: torch.dtype) -> Product:
    def forward(rows: Tensor) -> Tensor:
        if rows.shape[-2] == 1:  # a single row has a kernel of its own, which sums in another order
            return forward(torch.cat([rows, rows], -2))[..., :1, :]
        return product(rows.to(dtype)).float()

    return forward


def accelerate(network: nn.Module) -> None:
    """Switch the large layers of `network`, which must be a copy, to the faster float32 kernel."""
    layers = [layer for layer in large_layers(network).values() if layer.weight.is_cpu]
    if not layers:
        return
    # Packed weights are a second copy. Unpacked, oneDNN keeps most of its lead.
    pack = 4 * sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().total
    sample = layers[: min(_TIMED_LAYERS, max(1, len(layers) - 1))]  # the last is the head
    widths = [_weight(layer).shape[1] for layer in sample]

    def relative_time(products: list[Product], rows: int) -> float:
        return _best_time(products, widths, rows) / _best_time(list(sample), widths, rows)

    # With few rows, and in the head, oneDNN leads by more than here. So it is taken unless it clearly loses.
    if torch.backends.mkldnn.is_available() and (
        relative_time([OneDnn(_weight(layer), layer.bias, pack) for layer in sample], _TIMED_ROWS)
        < 1 / _CLEAR_WIN
    ):
        products = {layer: OneDnn(_weight(layer), layer.bias, pack) for layer in layers}
        for layer, product in products.items():
            layer.forward = product  # type: ignore[method-assign]
        for block in network.modules():
            _fuse(block, products, torch.float32)
    elif relative_time([_transposed(layer) for layer in sample], _FEW_ROWS.stop // 2) < _CLEAR_WIN:
        for layer in layers:
            layer.forward = _transposed(layer)  # type: ignore[method-assign]


def for_gradients(network: Any) -> Any:
    """A copy whose products suit a few hundred rows on a CPU. oneDNN's have no backward pass."""
    for layer in large_layers(network := copy_sharing_weights(network)).values():
        if layer.weight.is_cpu:
            layer.forward = _transposed(layer, _GRADIENT_ROWS)  # type: ignore[method-assign]
    return network


def _transposed(layer: nn.Linear | Conv1D, few: range = _FEW_ROWS) -> Product:
    """With a few rows, MKL spends most of its time rearranging the weights, unless they come first."""
    weight, bias, usual = _weight(layer), layer.bias, layer.forward

    def product(rows: Tensor) -> Tensor:
        flat = rows.flatten(0, -2)
        if len(flat) not in few:
            return usual(rows)
        result = (weight @ flat.T).T.contiguous().view(*rows.shape[:-1], -1)
        return result if bias is None else result + bias

    return product


def _weight(layer: nn.Linear | Conv1D) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.detach().T if isinstance(layer, Conv1D) else layer.weight.detach()


class OneDnn:
    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool) -> None:
        weight = weight.contiguous()
        if pack:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        self._operands, self._product = (weight, bias), torch.ops.mkldnn._linear_pointwise

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        result: Tensor = self._product.default(rows, *self._operands, then, [], "")
        return result

    def times(self, rows: Tensor, factor: Tensor) -> Tensor:
        result: Tensor = self._product.binary(rows, factor, *self._operands, "mul")
        return result


def _fuse(block: Any, products: dict[Any, OneDnn], dtype: torch.dtype) -> None:
    """In a gated block, apply the activation and the gate while each product is still in registers.

    Many architectures carry a copy of Llama's block. Only one with the very same code is touched.
    """
    code, llamas = (getattr(kind.forward, "__code__", None) for kind in (type(block), LlamaMLP))
    if not (code and llamas and (code.co_code, code.co_names) == (llamas.co_code, llamas.co_names)):
        return
    skipped = block.gate_proj, block.up_proj, block.down_proj, block.act_fn
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in skipped)
    gate, up, down = map(products.get, skipped[:3])
    if gate and up and down and type(block.act_fn) in (nn.SiLU, SiLUActivation) and not hooked:
        block.forward = _through(lambda rows: down(up.times(rows, gate(rows, "swish"))), dtype)


@torch.no_grad()
def _best_time(products: list[Product], widths: list[int], rows: int) -> float:
    inputs, times = [torch.ones(rows, width) for width in widths], []
    for _ in range(5):
        started = time.perf_counter()
        for product, given in zip(products, inputs, strict=True):
            product(given)
        times.append(time.perf_counter() - started)
    return min(times)
