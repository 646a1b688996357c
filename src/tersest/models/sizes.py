"""How much work suits a device at once."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import psutil
import torch

WIDE_BATCH = 4096
_POSITIONS_FOR_A_MULTIPROCESSOR = 32
_CPU_LOGITS = 2**22
"""Any more, and the allocator would map fresh pages for each batch."""
_FEWEST_LOGIT_ROWS = 48
"""With fewer, reading the head's weights takes longer than multiplying by them."""
_GPU_LOGITS = 2**28
_LOGITS_SHARE = 64
"""One batch of logits takes a 64th of a GPU's free memory, since a reduction makes a few wider copies."""
_CPU_ROOM_BYTES, _CPU_SHARED_BYTES = 256 * 2**20, 640 * 2**20
_CPU_SLOTS, _GPU_SLOTS = range(768, 2**14), range(2048, 2**17)
_GPU_POOL_SHARE = 6
"""So the pools of two engines take a third of what is free."""
SHARED_ROOMS = 3
FULLEST = 0.75
"""Of a pool, what one batch's sequences may take. The rest is for what its jobs will soon come back to."""


class PoolSize(NamedTuple):
    room: int
    """The positions that one job keeps cached."""
    shared: int
    """Those of all the jobs side by side, however many they are."""


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":  # torch's allocator holds on to what has been freed
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return int(psutil.virtual_memory().available)


def batch_positions(device: torch.device) -> int:
    """Positions worth running at once."""
    if device.type != "cuda":
        return 512 if device.type == "cpu" else 1024
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return max(1024, 1 << round(math.log2(_POSITIONS_FOR_A_MULTIPROCESSOR * processors)))


def first_batch(device: torch.device) -> int:
    """Positions worth running at once from a run's very start."""
    return 2048 if device.type == "cuda" else 320


def idle_positions(device: torch.device) -> int:
    """A pass takes about as long as so many positions would, before it has any."""
    return 160 if device.type == "cuda" else 20


def logit_rows(device: torch.device, vocabulary: int) -> int:
    """Rows of logits to hold at once, unless one sequence alone asks for more."""
    floats = (
        _CPU_LOGITS if device.type == "cpu" else min(_GPU_LOGITS, free_bytes(device) // 4 // _LOGITS_SHARE)
    )
    return max(_FEWEST_LOGIT_ROWS, floats // vocabulary)


def pool_size(slot_bytes: Mapping[torch.device, int]) -> PoolSize:
    """From what a slot takes on each device. The tightest one decides."""
    return min(_pool_size(device, size) for device, size in slot_bytes.items())


def _pool_size(device: torch.device, slot: int) -> PoolSize:
    if device.type == "cpu":
        room = min(max(_CPU_ROOM_BYTES // slot, _CPU_SLOTS.start), _CPU_SLOTS.stop)
        return PoolSize(room, max(room, min(SHARED_ROOMS * room, _CPU_SHARED_BYTES // slot)))
    room = free_bytes(device) // _GPU_POOL_SHARE // SHARED_ROOMS // slot
    # Rounded, since the room decides what a job is charged, and free memory varies from run to run.
    room = min(max(room - room % _GPU_SLOTS.start, _GPU_SLOTS.start), _GPU_SLOTS.stop)
    return PoolSize(room, SHARED_ROOMS * room)


def room_for(length: int, room: int, usual: int) -> int:
    """`room`, or more if a sequence of that length would leave too little of it for the batch's others."""
    own = math.ceil(length / FULLEST)
    return room if own + usual // 2 <= room else own + usual
