"""oneDNN's float32 matrix product, used where it beats torch's default on this processor."""

import time
from collections.abc import Callable

import psutil
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 256
_SMALLEST_WEIGHT = 2**16
# oneDNN must win clearly, so that noise in the timing seldom changes the choice between runs.
_CLEAR_WIN = 0.8


def accelerate(network: nn.Module) -> None:
    """Switch the large linear layers of `network`, which must be a twin, to the faster kernel."""
    layers = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Linear | Conv1D)
        and type(layer) in (nn.Linear, Conv1D)  # a subclass may be quantised or adapted
        and layer.weight.device.type == "cpu"
        and layer.weight.dtype == torch.float32
        and layer.weight.numel() >= _SMALLEST_WEIGHT
    ]
    if not layers or not torch.backends.mkldnn.is_available():
        return
    # Packed weights are a second copy. Unpacked, oneDNN keeps most of its lead.
    pack = 4 * sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().total
    sample = layers[len(layers) // 2]
    rows = torch.ones(_TYPICAL_ROWS, _weight(sample).shape[1])
    if _best_time(_onednn(sample, pack), rows) < _CLEAR_WIN * _best_time(sample, rows):
        for layer in layers:
            layer.forward = _onednn(layer, pack)  # type: ignore[method-assign]


def _weight(layer: nn.Linear | Conv1D) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.detach().T if isinstance(layer, Conv1D) else layer.weight.detach()


def _onednn(layer: nn.Linear | Conv1D, pack: bool) -> Callable[[Tensor], Tensor]:
    weight, bias = _weight(layer).contiguous(), layer.bias
    if pack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: product(rows, weight, bias, "none", [], "")


@torch.no_grad()
def _best_time(product: Callable[[Tensor], Tensor], rows: Tensor) -> float:
    times = []
    for _ in range(12):
        started = time.perf_counter()
        product(rows)
        times.append(time.perf_counter() - started)
    return min(times)
