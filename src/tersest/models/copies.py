"""Copies of a network that share its weights, so that the caller's own is never changed."""

import copy
from itertools import chain
from typing import Any


def copy_sharing_weights(network: Any) -> Any:
    """New modules and configuration around the same tensors, in evaluation mode."""
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    return copy.deepcopy(network, shared).eval()
