"""How fast the machine multiplies matrices, and where the rest of the engine's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from tersest.models.engine.families import body_of
from tersest.models.engine.linear import OneDnn, Product

PRODUCTS, ATTENTION, OTHER = "matrix products", "attention", "other tensor work"
_SIDES = {"cpu": (512, 1024)}
_GPU_SIDES = (4096, 8192)
_TRIES = 20


@torch.no_grad()
def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The most floating-point operations a second that any kernel reaches on square matrices."""
    best = 0.0
    for side in _SIDES.get(device.type, _GPU_SIDES):
        layer = nn.Linear(side, side, bias=False, device=device, dtype=dtype)
        rows = torch.randn_like(layer.weight)
        kernels: list[Product] = [layer]
        if device.type == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
            kernels.append(OneDnn(layer.weight, None, pack=True))
        for kernel in kernels * _TRIES:
            started = time.perf_counter()
            kernel(rows)[0, 0].item()  # waits for a GPU
            best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best


def operations_per_position(network: Any) -> int:
    """In the linear layers, without the head."""
    layers = (layer for layer in body_of(network).modules() if isinstance(layer, nn.Linear | Conv1D))
    return 2 * sum(layer.weight.numel() for layer in layers)


class Stopwatch(TorchFunctionMode):
    """Seconds inside each kind of torch call. On a GPU a call returns early, so they mean nothing there."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        started = time.perf_counter()
        result = function(*args, **(kwargs or {}))
        self.seconds[_kind(getattr(function, "__name__", ""))] += time.perf_counter() - started
        return result


def _kind(name: str) -> str:
    if any(word in name for word in ("linear", "matmul", "addmm")):
        return PRODUCTS
    return ATTENTION if "attention" in name or name.startswith("index_") else OTHER
