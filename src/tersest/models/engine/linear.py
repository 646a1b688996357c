"""Faster matrix products for a network's linear layers: exact ones, and coarse ones in 16 bits."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.pytorch_utils import Conv1D

from tersest.models import narrow, quick_products
from tersest.models.engine import split_products
from tersest.models.engine.cpu_products import Kernel, OneDnn, Widening, quickest
from tersest.models.formats import holders
from tersest.models.narrow import Multiply, Narrow

_TIMED_ROWS = 96
_FEW_ROWS, _GRADIENT_ROWS = range(3, 56), range(3, 384)
_TIMED_LAYERS = 14
_SMALLEST_WEIGHT = 2**16
_SUMMED_AT_ONCE = 1024
_LARGEST_PACKED = 2 * 10**9
# The usual choice must lose clearly, so that noise in the timing seldom changes the choice between runs.
_CLEAR_WIN = 0.8
_QUERIES_AND_KEYS = ("q_proj", "k_proj", "qkv_proj", "query_key_value", "c_attn", "Wqkv")

Product = Callable[[Tensor], Tensor]


def copy_sharing_weights(network: Any) -> Any:
    """New modules and configuration around the same tensors, so that the caller's own are never changed."""
    movers = (vars(module).get("_hf_hook") for module in network.modules())  # they hold offloaded weights
    kept = chain(network.parameters(), network.buffers(), movers, dict(holders(network)).values())
    return copy.deepcopy(network, {id(each): each for each in kept}).eval()


def is_bare(layer: Any) -> bool:
    """It only multiplies by its weight. A subclass of it, or of its tensor, may be quantised or adapted."""
    if type(layer) not in (nn.Linear, Conv1D):
        return False
    return type(layer.weight) in (nn.Parameter, Narrow) and not layer.weight.is_meta


def large_layers(network: nn.Module, dtype: torch.dtype = torch.float32) -> dict[str, Any]:
    """Those whose weights are held in that format."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | Conv1D)
        and is_bare(layer)
        and not isinstance(layer.weight, Narrow)
        and layer.weight.dtype == dtype
        and layer.weight.numel() >= _SMALLEST_WEIGHT
    }


def _set_forward(module: Any, forward: Product) -> None:
    """Inside any wrapper with which accelerate moves the inputs to the module's device."""
    setattr(module, "_old_forward" if hasattr(module, "_hf_hook") else "forward", forward)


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
    products: dict[Any, Kernel] = {}
    # A softmax over large products of queries and keys turns their rounding into errors of whole nats.
    exact = {module for name, module in network.named_modules() if name.endswith(_QUERIES_AND_KEYS)}
    # What all logits share would use up the 16 bits.
    centred = {network.get_output_embeddings()} if centres_head else set()
    _multiply_narrow(exact, _exact_multiply)
    _multiply_narrow(centred, partial(_coarse_multiply, half, centred=True))
    _multiply_narrow(set(network.modules()) - exact - centred, partial(_coarse_multiply, half))
    for layer in large_layers(network).values():
        dtype = torch.float32 if layer in exact else half
        weight, bias = _weight(layer), None if layer.bias is None else layer.bias.detach().to(dtype)
        if layer in centred:
            weight = weight - weight.mean(0)
        if weight.is_cpu and torch.backends.mkldnn.is_available():
            product: Product = products.setdefault(layer, quickest(weight.to(dtype), bias, pack=True))
        else:
            product = partial(nn.functional.linear, weight=weight.to(dtype), bias=bias)
        _set_forward(layer, _through(product, dtype))
    for layer in _narrow_layers(network):
        if layer not in exact | centred and layer.weight.held.dtype == half:
            bias = None if layer.bias is None else layer.bias.detach().to(half)
            products[layer] = OneDnn(layer.weight.held, bias, pack=False)
            _set_forward(layer, _through(products[layer], half))
        elif layer in exact:
            _set_forward(layer, Widening(layer))
    for block in network.modules():
        _fuse(block, products, half)


def _narrow_layers(network: nn.Module) -> list[Any]:
    """Those that oneDNN can multiply where they lie. Going round `Narrow` saves a tenth of a small pass."""
    return [
        layer
        for layer in network.modules()
        if type(layer) is nn.Linear
        and isinstance(layer.weight, Narrow)
        and layer.weight.is_cpu
        and layer.weight.is_contiguous()
        and torch.backends.mkldnn.is_available()
        and not split_products.works_on(layer.weight.device, layer.weight.held.dtype)
    ]


def _multiply_narrow(modules: Iterable[nn.Module], choose: Callable[[Tensor], Multiply]) -> None:
    def changed(weight: Tensor) -> Tensor:
        return narrow.as_parameter(weight.held, choose(weight.held)) if isinstance(weight, Narrow) else weight

    narrow.replace_weights(modules, changed)


def _exact_multiply(held: Tensor) -> Multiply:
    if split_products.works_on(held.device, held.dtype):
        return split_products.in_two_terms
    return partial(narrow.in_blocks, multiply=quick_products.product)


def _coarse_multiply(half: torch.dtype, held: Tensor, centred: bool = False) -> Multiply:
    if split_products.works_on(held.device, held.dtype):
        return split_products.in_one_term
    kernel: Multiply = quick_products.product
    if centred and held.is_cpu and torch.backends.mkldnn.is_available():
        total = torch.stack([part.float().sum(0) for part in held.split(_SUMMED_AT_ONCE)]).sum(0)
        kernel = partial(_less_their_mean, total / len(held))
    return lambda rows, held: _through(partial(narrow.in_blocks, held=held, multiply=kernel), half)(rows)


def _less_their_mean(centre: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """It is taken off before the sums are rounded, which needs no centred copy of the weights."""
    means = (rows.float() @ centre).to(rows.dtype)[:, None].expand(-1, len(weight))
    return OneDnn(weight, None, pack=False).combined(rows, -means, "add")


def _through(product: Product, dtype: torch.dtype) -> Product:
    def forward(rows: Tensor) -> Tensor:
        if rows.shape[-2] == 1:  # a single row has a kernel of its own, which sums in another order
            return forward(torch.cat([rows, rows], -2))[..., :1, :]
        return product(rows.to(dtype)).float()

    return forward


def accelerate(network: Any) -> None:
    """Switch the large layers of `network`, which must be a copy, to the fastest kernel for its format."""
    _multiply_narrow(network.modules(), _exact_multiply)
    widening = {layer: Widening(layer) for layer in _narrow_layers(network)}
    for layer, wide in widening.items():
        _set_forward(layer, wide)
    for block in network.modules():
        _fuse(block, widening, torch.float32)
    layers = [layer for layer in large_layers(network, network.dtype).values() if layer.weight.is_cpu]
    if not layers or network.dtype == torch.float64:
        return
    # Packed weights are a second copy. Unpacked, oneDNN keeps most of its lead.
    pack = sum(layer.weight.nbytes for layer in layers) < min(
        _LARGEST_PACKED, psutil.virtual_memory().total / 4
    )
    if network.dtype != torch.float32:
        native = half_format(torch.device("cpu")) == network.dtype and torch.backends.mkldnn.is_available()
        for layer in layers:
            _set_forward(layer, OneDnn(_weight(layer), layer.bias, pack) if native else _widening(layer))
        return
    sample = layers[: min(_TIMED_LAYERS, max(1, len(layers) - 1))]  # the last is the head
    widths = [_weight(layer).shape[1] for layer in sample]

    def relative_time(products: list[Product], rows: int) -> float:
        return _best_time(products, widths, rows) / _best_time(list(sample), widths, rows)

    # With few rows, and in the head, these lead by more than here. So only a clear loss rules them out.
    if torch.backends.mkldnn.is_available() and (
        relative_time([quickest(_weight(layer), layer.bias, pack) for layer in sample], _TIMED_ROWS)
        < 1 / _CLEAR_WIN
    ):
        products = {layer: quickest(_weight(layer), layer.bias, pack) for layer in layers}
        for layer, product in products.items():
            _set_forward(layer, product)
        for block in network.modules():
            _fuse(block, products, torch.float32)
    elif relative_time([_transposed(layer) for layer in sample], _FEW_ROWS.stop // 2) < _CLEAR_WIN:
        for layer in layers:
            _set_forward(layer, _transposed(layer))


def _widening(layer: nn.Linear | Conv1D) -> Product:
    """A processor with no 16-bit products emulates them slowly. This gives the same sums, rounded once."""
    held, bias = _weight(layer), layer.bias

    def product(rows: Tensor) -> Tensor:
        sums: Tensor = narrow.in_blocks(rows.flatten(0, -2).float(), held, quick_products.product).unflatten(
            0, rows.shape[:-1]
        )
        return (sums if bias is None else sums + bias).to(rows.dtype)

    return product


def for_gradients(network: Any) -> Any:
    """A copy whose products suit a few hundred rows on a CPU. oneDNN's have no backward pass."""
    for layer in large_layers(network := copy_sharing_weights(network)).values():
        if layer.weight.is_cpu:
            _set_forward(layer, _transposed(layer, _GRADIENT_ROWS))
    _multiply_narrow(network.modules(), _exact_multiply)
    return network


def _transposed(layer: nn.Linear | Conv1D, few: range = _FEW_ROWS) -> Product:
    """With a few rows, MKL spends most of its time rearranging the weights, unless they come first."""
    weight, bias = _weight(layer), layer.bias

    def product(rows: Tensor) -> Tensor:
        flat = rows.flatten(0, -2)
        if len(flat) not in few:
            return nn.functional.linear(rows, weight, bias)
        result = (weight @ flat.T).T.contiguous().view(*rows.shape[:-1], -1)
        return result if bias is None else result + bias

    return product


def _weight(layer: nn.Linear | Conv1D) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.detach().T if isinstance(layer, Conv1D) else layer.weight.detach()


def _fuse(block: Any, products: Mapping[Any, Kernel], dtype: torch.dtype) -> None:
    """In a gated block, leave the activation and the gate to the kernels.

    Many architectures carry a copy of Llama's block. Only one with the very same code is touched.
    """
    code, llamas = (getattr(kind.forward, "__code__", None) for kind in (type(block), LlamaMLP))
    if not (code and llamas and (code.co_code, code.co_names) == (llamas.co_code, llamas.co_names)):
        return
    skipped = block.gate_proj, block.up_proj, block.down_proj, block.act_fn
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in skipped)
    gate, up, down = map(products.get, skipped[:3])
    if gate and up and down and type(block.act_fn) in (nn.SiLU, SiLUActivation) and not hooked:
        _set_forward(block, _through(lambda rows: down(up.gated(rows, gate.gates(rows))), dtype))


@torch.no_grad()
def _best_time(products: list[Product], widths: list[int], rows: int) -> float:
    inputs, times = [torch.ones(rows, width) for width in widths], []
    for _ in range(5):
        started = time.perf_counter()
        for product, given in zip(products, inputs, strict=True):
            product(given)
        times.append(time.perf_counter() - started)
    return min(times)
