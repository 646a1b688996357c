"""Other float32 matrix products, each used where it beats torch's default on this processor."""

import time
from collections.abc import Callable

import psutil
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 256
_FEW_ROWS = range(3, 56)
_TIMED_LAYERS = 14
_SMALLEST_WEIGHT = 2**16
# Another kernel must win clearly, so that noise in the timing seldom changes the choice between runs.
_CLEAR_WIN = 0.8

Product = Callable[[Tensor], Tensor]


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
    if not layers:
        return
    # Packed weights are a second copy. Unpacked, oneDNN keeps most of its lead.
    pack = 4 * sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().total
    sample = layers[: min(_TIMED_LAYERS, max(1, len(layers) - 1))]  # the last is the head
    widths = [_weight(layer).shape[1] for layer in sample]

    def wins(products: list[Product], rows: int) -> bool:
        return _best_time(products, widths, rows) < _CLEAR_WIN * _best_time(list(sample), widths, rows)

    if torch.backends.mkldnn.is_available() and wins(
        [_onednn(layer, pack) for layer in sample], _TYPICAL_ROWS
    ):
        for layer in layers:
            layer.forward = _onednn(layer, pack)  # type: ignore[method-assign]
    elif wins([_transposed(layer) for layer in sample], _FEW_ROWS.stop // 2):
        for layer in layers:
            layer.forward = _transposed(layer)  # type: ignore[method-assign]


def _transposed(layer: nn.Linear | Conv1D) -> Product:
    """With a few rows, MKL spends most of its time rearranging the weights, unless they come first."""
    weight, bias, usual = _weight(layer), layer.bias, layer.forward

    def product(rows: Tensor) -> Tensor:
        flat = rows.flatten(0, -2)
        if len(flat) not in _FEW_ROWS:
            return usual(rows)
        result = (weight @ flat.T).T.contiguous().view(*rows.shape[:-1], -1)
        return result if bias is None else result + bias

    return product


def _weight(layer: nn.Linear | Conv1D) -> Tensor:
    """[outputs, inputs]"""
    return layer.weight.detach().T if isinstance(layer, Conv1D) else layer.weight.detach()


def _onednn(layer: nn.Linear | Conv1D, pack: bool) -> Product:
    weight, bias = _weight(layer).contiguous(), layer.bias
    if pack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: product(rows, weight, bias, "none", [], "")


@torch.no_grad()
def _best_time(products: list[Product], widths: list[int], rows: int) -> float:
    inputs, times = [torch.ones(rows, width) for width in widths], []
    for _ in range(5):
        started = time.perf_counter()
        for product, given in zip(products, inputs, strict=True):
            product(given)
        times.append(time.perf_counter() - started)
    return min(times)
