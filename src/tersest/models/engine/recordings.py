"""Small passes on a GPU, as CUDA graphs.

A pass of an 8B model starts some 2,000 kernels. Python takes several times as long to start them as the GPU
takes to run them, until the pass holds about a thousand positions. A recorded pass starts them all at once.
"""

import gc
import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from tersest.models.base import Ids
from tersest.models.transfers import sent

SIZES = (32, 64, 128, 192, 256, 384, 512, 768, 1024)
"""A pass is padded to one of these. Up to 128 nodes, most of its time goes to reading the weights."""
_MOST_NUMBERS = 2**19

Run = Callable[[Tensor, int], None]
"""A pass, from its packed plan and its count of nodes. All that it finds is left in the pool."""


class Recordings:
    """Of passes over one pool, whose addresses they hold."""

    def __init__(self, device: torch.device) -> None:
        self._packed = torch.empty(_MOST_NUMBERS, dtype=torch.int64, device=device)
        self._memory = torch.cuda.graph_pool_handle()  # passes never overlap, so they share it
        self._graphs: dict[int, torch.cuda.CUDAGraph | None] = {}

    def run(self, run: Run, packed: Ids, nodes: int) -> None:
        """A size is recorded the second time that it comes, when its kernels have been built."""
        if nodes not in self._graphs or len(packed) > _MOST_NUMBERS:
            run(sent(packed, self._packed.device), nodes)
            self._graphs.setdefault(nodes)
            return
        with torch.cuda.device_of(self._packed):
            self._packed[: len(packed)].copy_(torch.from_numpy(packed).pin_memory(), non_blocking=True)
            graph = self._graphs[nodes] = self._graphs[nodes] or self._recorded(run, nodes)
            graph.replay()

    def _recorded(self, run: Run, nodes: int) -> torch.cuda.CUDAGraph:
        """Not by `torch.cuda.graph`, which would also empty the allocator's cache."""
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing an old graph would spoil this one
        try:
            with torch.cuda.stream(_recording_stream(self._packed.device)):
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                try:
                    run(self._packed, nodes)
                finally:
                    graph.capture_end()
        finally:
            if collects:
                gc.enable()
        return graph


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):  # cuBLAS makes its workspace for a stream at the first product
        square = torch.ones(16, 16, device=device)
        torch.addmm(square[0], square, square @ square)
    return stream


def never_waits(work: Callable[[], object]) -> bool:
    """Code that asks the GPU for a number, as a mixture of experts may, cannot be recorded."""
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(usual)
    return not any("called a synchronizing" in str(each.message) for each in caught)
