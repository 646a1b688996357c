"""The kernels with which a CPU multiplies rows by one layer's weights, [outputs, inputs]."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tersest.models import narrow

_TYPICAL_ROWS = 256
_OUTPUTS_AT_ONCE = 4096
"""FBGEMM goes over its outputs several times, so they must stay in the processor's cache."""


class Kernel(ABC):
    @abstractmethod
    def __call__(self, rows: Tensor) -> Tensor: ...

    def gates(self, rows: Tensor) -> Tensor:
        """Its product after the SiLU activation."""
        return functional.silu(self(rows), inplace=True)

    def gated(self, rows: Tensor, gates: Tensor) -> Tensor:
        """Its product times `gates`, which may be written over."""
        return gates.mul_(self(rows))


class OneDnn(Kernel):
    """It applies an activation or a gate while the product is still in registers."""

    def __init__(self, weight: Tensor, bias: Tensor | None, pack: bool) -> None:
        weight = weight.contiguous()
        if pack:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        self._operands, self._product = (weight, bias), torch.ops.mkldnn._linear_pointwise

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        result: Tensor = self._product.default(rows, *self._operands, then, [], "")
        return result

    def combined(self, rows: Tensor, other: Tensor, how: str) -> Tensor:
        result: Tensor = self._product.binary(rows, other, *self._operands, how)
        return result

    def gates(self, rows: Tensor) -> Tensor:
        return self(rows, "swish")

    def gated(self, rows: Tensor, gates: Tensor) -> Tensor:
        return self.combined(rows, gates, "mul")


class Widening(Kernel):
    """Float32 products of a narrow layer, with no second copy of its weights."""

    def __init__(self, layer: Any) -> None:
        self._held, self._bias = layer.weight.held, layer.bias

    def _blocks(self) -> Iterator[tuple[slice, OneDnn]]:
        end = 0
        for block in narrow.blocks_of(self._held, torch.float32):
            outputs = slice(end, end := end + block.shape[0])
            yield outputs, OneDnn(block, None if self._bias is None else self._bias[outputs], pack=False)

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        result = rows.new_empty(*rows.shape[:-1], self._held.shape[0])
        for outputs, product in self._blocks():
            result[..., outputs] = product(rows, then)
        return result

    def gates(self, rows: Tensor) -> Tensor:
        return self(rows, "swish")

    def gated(self, rows: Tensor, gates: Tensor) -> Tensor:
        for outputs, product in self._blocks():
            gates[..., outputs].mul_(product(rows))
        return gates


class Fbgemm(Kernel):
    """Float32 products from a float16 copy of the weights, which is widened in the registers.

    A small pass mostly waits for the weights to come from memory, and here they are half the size.
    """

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """Whether float16 changes no output's weights by more than float32's own rounding would.

        That is so for weights published in 16 bits, unless they are very large or very small.
        """
        if torch.backends.quantized.engine not in ("x86", "fbgemm") or weight.dtype != torch.float32:
            return False
        rounding = torch.finfo(torch.float32).eps / 2
        return all(
            bool(((part - part.half()).norm(dim=1) <= rounding * part.norm(dim=1)).all())
            for part in weight.split(_OUTPUTS_AT_ONCE)
        )

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        parts = (slice(start, start + _OUTPUTS_AT_ONCE) for start in range(0, len(weight), _OUTPUTS_AT_ONCE))
        pack = torch.ops.quantized.linear_prepack_fp16
        self._parts = [
            pack(weight[part].contiguous(), None if bias is None else bias[part]) for part in parts
        ]
        self._product = torch.ops.quantized.linear_dynamic_fp16.default

    def __call__(self, rows: Tensor) -> Tensor:
        sums: list[Tensor] = [self._product(rows, part) for part in self._parts]
        return sums[0] if len(sums) == 1 else torch.cat(sums, -1)


def quickest(weight: Tensor, bias: Tensor | None, pack: bool) -> Kernel:
    """In the format of `weight`. To `pack` is to keep a second copy of it, laid out for the kernel."""
    return Fbgemm(weight, bias) if pack and Fbgemm.suits(weight) else OneDnn(weight, bias, pack)
