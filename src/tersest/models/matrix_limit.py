"""How fast the machine multiplies matrices, and how often it would wait for a GPU."""

import time
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tersest.models import transfers
from tersest.models.engine.cpu_products import OneDnn
from tersest.models.engine.linear import Product

_SIDES = {"cpu": (512, 1024)}
_GPU_SIDES = (4096, 8192)
_TRIES = 20
_READ_BY_THE_HOST = {"tolist", "numpy", "item", "__array__", "__bool__", "__float__", "__int__", "__index__"}
_SIZED_BY_THEIR_VALUES = {"nonzero", "bincount", "unique", "masked_select", "equal", "allclose"}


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


class Crossings(TorchFunctionMode):
    """Counts the passes, what the host reads from the device, and how often it must wait for that.

    Meanwhile a CPU takes the ways of a GPU, so the counts are those that a GPU would have.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bytes = self.waits = self.passes = self.positions = 0

    def __enter__(self) -> Self:
        self._host, transfers.HOST = transfers.HOST, "none"
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        transfers.HOST = self._host
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in _READ_BY_THE_HOST:
            self.bytes += args[0].nbytes
        masked = name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", None) is torch.bool
        if masked or name in _READ_BY_THE_HOST | _SIZED_BY_THEIR_VALUES:
            self.waits += 1
        if name == "embedding":
            self.passes, self.positions = self.passes + 1, self.positions + args[0].numel()
        return function(*args, **(kwargs or {}))
