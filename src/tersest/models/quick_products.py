"""A CPU's float32 products through oneDNN, straight from the weights. On AMD, MKL takes twice as long."""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tersest.models.narrow import SMALLEST_MATRIX, Narrow, in_blocks

# oneDNN builds a kernel of 0.7 MB for each count of rows, and keeps 1,024. Building one takes half a
# millisecond, so fewer will do. It and torch each have such a cache, and size it at the first product.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "160")


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """[rows, inputs] and [outputs, inputs] -> [rows, outputs]. oneDNN has no backward pass."""
    if weight.is_cpu and weight.is_contiguous() and len(rows) and torch.backends.mkldnn.is_available():
        result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, None, "none", [], "")
        return result
    return functional.linear(rows, weight)


class QuickProducts(TorchFunctionMode):
    """For the large linear layers of a network that may not be copied or changed."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not functional.linear or len(args) != 3 or not _suits(*args[:2]):
            return function(*args, **(kwargs or {}))
        rows, weight, bias = args
        sums = in_blocks(rows.flatten(0, -2), weight.held if isinstance(weight, Narrow) else weight, product)
        return (sums if bias is None else sums.add_(bias)).unflatten(0, rows.shape[:-1])


def _suits(rows: Tensor, weight: Tensor) -> bool:
    stock = type(rows) is Tensor and type(weight) in (nn.Parameter, Narrow)
    large = rows.ndim > 1 and weight.numel() >= SMALLEST_MATRIX
    return stock and large and rows.dtype == weight.dtype == torch.float32
