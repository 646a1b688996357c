"""Choosing a runner at load, by comparing it with the plain path."""

import math
import random
from dataclasses import dataclass
from typing import Any

import torch

from tersest.errors import ModelError
from tersest.models.base import ModelInfo, Tokens
from tersest.models.engine.padded import PaddedRunner
from tersest.models.engine.runner import Runner
from tersest.models.engine.tree_runner import TreeRunner
from tersest.models.meter import Meter
from tersest.models.plain import Plain

MIN_TOLERANCE = 1e-3
_DRIFT_FACTOR = 10
_CPU_POOL_BYTES = 256 * 2**20
_CPU_SLOTS = range(2048, 2**14)
_GPU_SLOTS = range(2048, 2**19)


@dataclass(frozen=True)
class Selection:
    name: str
    runner: Runner
    tolerance: float
    notice: str | None = None


class _Unsupported(Exception):
    pass


def select_runner(plain: Plain, meter: Meter, info: ModelInfo, wanted: str) -> Selection:
    probe = _Probe(plain, info)
    padded = PaddedRunner(plain, meter, info.vocabulary_size, batched=wanted != "plain")
    if wanted != "tree":
        return Selection(wanted, padded, probe.tolerance(probe.drift(padded)))
    try:
        return _checked_tree(plain.network, meter, padded, probe)
    except Exception as error:  # an unknown architecture may fail in any way
        cause = str(error) if isinstance(error, _Unsupported) else f"it raised {type(error).__name__}"
    notice = f"The prefix-tree engine cannot run this model ({cause}), so slower padded batches are used."
    return Selection("padded", padded, probe.tolerance(probe.drift(padded)), notice)


def _checked_tree(network: Any, meter: Meter, padded: PaddedRunner, probe: "_Probe") -> Selection:
    config = network.config.get_text_config()
    if getattr(network, "_is_stateful", False):
        raise _Unsupported("it has recurrent layers")
    tree = TreeRunner(network, meter, padded, capacity=256)
    drift = probe.drift(tree)
    if len(tree.pool.layers) < config.num_hidden_layers:
        raise _Unsupported("some of its layers are not ordinary attention")
    if not drift <= probe.rounding:
        raise _Unsupported(f"its logits differ from the plain path's by {drift:.2g}")
    tree.exact_length = _exact_length(config, tree.pool.saw_window)
    tree.resize(_capacity(network.device, tree.pool.bytes_per_slot()))
    list(tree.logits([(0,)], [1]))  # allocates the pool now, so that a lack of memory shows at load
    tree.forget()
    return Selection("tree", tree, probe.tolerance(drift))


def _exact_length(config: Any, saw_window: bool) -> float:
    """Where the model changes its ways at a length that the short probe cannot reach."""
    lengths = [getattr(config, "attention_chunk_size", None)]
    if not saw_window:
        lengths.append(getattr(config, "sliding_window", None))
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        lengths.append(rope.get("original_max_position_embeddings"))
    return min((length for length in lengths if length), default=math.inf)


def _capacity(device: torch.device, bytes_per_slot: int) -> int:
    if device.type == "cuda":
        budget, slots = torch.cuda.mem_get_info(device)[0] // 3, _GPU_SLOTS
    elif device.type == "mps":
        budget, slots = torch.mps.recommended_max_memory() // 8, _GPU_SLOTS
    else:
        budget, slots = _CPU_POOL_BYTES, _CPU_SLOTS
    return min(max(budget // bytes_per_slot, slots.start), slots.stop)


class _Probe:
    """Branches of one stem, then one more step on each: a batch and a reuse of cached nodes."""

    def __init__(self, plain: Plain, info: ModelInfo) -> None:
        draw = random.Random(0)

        def tokens(count: int) -> Tokens:
            return tuple(draw.randrange(min(info.vocabulary_size, 2000)) for _ in range(count))

        stem = tokens(min(14, info.context // 2))
        self._sequences = [(stem + tokens(count))[: info.context] for count in (6, 3, 8, 5)]
        self._expected = [plain.logits(sequence, 3) for sequence in self._sequences]
        scale = max(float(logits.abs().max()) for logits in self._expected)
        if not math.isfinite(scale):
            raise ModelError("The model's logits are not finite. Try --dtype float32.")
        self._last_place = torch.finfo(plain.network.dtype).eps * scale
        self.rounding = max(2e-4 * scale, 16 * self._last_place)
        """The most drift that rounding explains."""

    def drift(self, runner: Runner) -> float:
        count = len(self._sequences)
        before = list(runner.logits([sequence[:-1] for sequence in self._sequences], [2] * count))
        after = list(runner.logits(self._sequences, [1] * count))
        found = torch.cat([part for pair in zip(before, after, strict=True) for part in pair])
        errors = found - torch.cat(self._expected)  # [positions, vocabulary]
        # An error that all of a position's logits share changes neither their order nor their softmax.
        return float((errors.amax(-1) - errors.amin(-1)).max() / 2)

    def tolerance(self, drift: float) -> float:
        return max(MIN_TOLERANCE, _DRIFT_FACTOR * drift, 4 * self._last_place)
