"""Telling whether two networks are the same: across machines, and from one call to the next."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import torch
import transformers
import xxhash

from tersest.models.placement import fetched


def has_hooks(network: Any) -> bool:
    return any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())


def live_state(network: Any) -> tuple[Any, ...]:
    """Changes with any tensor, module or setting of this very object, and is far quicker than `fingerprint`.

    The tensors' bytes are read, since an edit through `.data` leaves torch's own version counters alone.
    """
    tensors = [
        (tensor.data_ptr(), tensor.shape, tensor.dtype, xxhash.xxh3_64_intdigest(_bytes(tensor)))
        for tensor in chain(network.parameters(), network.buffers())
    ]
    modules = [
        (id(module), type(module).forward, [(name, _setting(value)) for name, value in vars(module).items()])
        for module in network.modules()
    ]
    return tensors, modules, network.config.to_dict(), network.config._attn_implementation


def _setting(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return xxhash.xxh3_64_intdigest(_bytes(value))
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    return value if isinstance(value, str | int | float | None) else id(value)


def configuration(network: Any) -> str | None:
    if has_hooks(network):
        return None
    settings = {name: value for name, value in network.config.to_dict().items() if not name.startswith("_")}
    buffers = _digest(network, network.named_buffers())
    described = [type(network).__name__, transformers.__version__, sorted(settings.items()), buffers]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


def fingerprint(network: Any, settings: Sequence[Any] = ()) -> str:
    """Names and folders change, so a model is known by its saved tensors and any adapter's `settings`."""
    saved = network.state_dict().keys()
    buffers = (pair for pair in network.named_buffers() if pair[0] in saved)
    return _digest(
        network, [*network.named_parameters(), *buffers], repr(settings).encode() if settings else b""
    )


def _digest(network: Any, tensors: Iterable[tuple[str, torch.Tensor]], start: bytes = b"") -> str:
    digest = hashlib.sha256(start)
    for name, tensor in sorted(tensors):
        digest.update(_bytes(fetched(network, name, tensor)))
    return digest.hexdigest()[:32]


def _bytes(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
