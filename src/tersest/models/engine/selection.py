"""Choosing a model's engines, by comparing them with the plain path."""

import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import psutil
import torch
from torch import Tensor

from tersest.errors import ModelError
from tersest.models.base import ModelInfo, Pass, Tokens
from tersest.models.engine import linear
from tersest.models.engine.tree_engine import SHARED_ROOMS, TreeEngine, TreeRequest
from tersest.models.gradients import Gradients, Neighbours
from tersest.models.plain import Plain
from tersest.models.reductions import keep

MIN_TOLERANCE = 1e-3
_DRIFT_FACTOR = 10
_CPU_ROOM_BYTES = 256 * 2**20
_CPU_SLOTS = range(2048, 2**14)
_GPU_SLOTS = range(2048, 2**17)
_COARSE_PROBES = 4, 32
_BOUND_FACTOR = 4
"""The bound on a 16-bit margin's error is this many times the worst seen, between any two tokens."""
_WIDEST_USEFUL_BOUND = 4.0
_WORST_USUAL_ERROR = 0.3
"""Between the likeliest tokens. Any more, and 16 bits would not even rank."""

Read = Callable[[Pass], Sequence[Tensor]]


class _Unsupported(Exception):
    pass


class Engines:
    """All that is worth keeping of a model from one call to the next. It holds only copies of its modules."""

    def __init__(self, plain: Plain, info: ModelInfo, wanted: str) -> None:
        self.name, self._info = wanted, info
        self.exact: TreeEngine | None = None
        """In the claim's own number format."""
        self.notice: str | None = None
        self.screening_bound: float | None = None
        """Known once the coarse engine has been asked for."""
        self.neighbours = Neighbours(plain.network.get_input_embeddings().weight)
        self.gradients: Gradients | None = None
        probe = _Probe(plain, info)
        if wanted == "tree":
            try:
                self._network = linear.copy_sharing_weights(plain.network)
                self.exact, self.tolerance = _checked_tree(self._network, probe)
                self.gradients = Gradients(Plain(linear.for_gradients(self._network), batched=True))
                return
            except Exception as error:  # an unknown architecture may fail in any way
                cause = str(error) if isinstance(error, _Unsupported) else f"it raised {type(error).__name__}"
            self.name = "padded"
            self.notice = (
                f"The prefix-tree engine cannot run this model ({cause}), so slower padded batches are used."
            )
        self.tolerance = probe.tolerance(probe.drift(lambda work: plain.serve([work])[0]))

    def reset(self) -> None:
        """So that a call's results owe nothing to the calls before it."""
        for engine in filter(None, [self.exact, vars(self).get("coarse")]):
            engine.reset()

    @cached_property
    def coarse(self) -> TreeEngine | None:
        """With 16-bit products. None where the machine lacks them or the memory, or they err too much."""
        if self.exact is None or (half := linear.half_format(self.exact.device)) is None:
            return None
        weights = sum(layer.weight.nbytes for layer in linear.large_layers(self._network).values())
        pools = 2 * SHARED_ROOMS * self.exact.room * self.exact.pool.bytes_per_slot()
        if not weights or weights * 0.6 + pools > _memory(self.exact.device):
            return None
        network = linear.copy_sharing_weights(self._network)
        linear.halve(network, half, centres_head=self.exact.head.softcap is None)
        engine = TreeEngine(network, self.exact.room)
        engine.exact_length, engine.rounds_coarsely = self.exact.exact_length, True
        usual, worst = self._errors(self.exact, engine)
        if (bound := max(_BOUND_FACTOR * worst, self.tolerance)) <= _WIDEST_USEFUL_BOUND:
            self.screening_bound = bound
        return engine if usual <= _WORST_USUAL_ERROR and math.isfinite(worst) else None

    def _errors(self, exact: TreeEngine, coarse: TreeEngine) -> tuple[float, float]:
        """Of a margin: the median between the two likeliest tokens, and the worst between any two."""
        draw, (count, length) = random.Random(1), _COARSE_PROBES
        length = int(min(length, self._info.context, exact.exact_length))
        # Half of each repeats itself, since a model that is sure of a token has its largest logits.
        starts = [_random_tokens(draw, self._info, (length + 1) // 2) for _ in range(count)]
        work = Pass([(start * 2)[:length] for start in starts], [length] * count, keep)
        true, rough = (torch.stack(engine.serve([TreeRequest(work)])[0]) for engine in (exact, coarse))
        coarse.reset()
        errors = rough - true  # [positions, vocabulary]
        usual = errors.gather(1, true.topk(2).indices).diff().abs().median()
        return float(usual), float((errors.amax(-1) - errors.amin(-1)).max())


def _checked_tree(network: Any, probe: "_Probe") -> tuple[TreeEngine, float]:
    config = network.config.get_text_config()
    if getattr(network, "_is_stateful", False):
        raise _Unsupported("it has recurrent layers")
    linear.accelerate(network := linear.copy_sharing_weights(network))
    tree = TreeEngine(network, room=256)
    drift = probe.drift(lambda work: tree.serve([TreeRequest(work)])[0])
    if len(tree.pool.layers) < config.num_hidden_layers:
        raise _Unsupported("some of its layers are not ordinary attention")
    if not drift <= probe.rounding:
        raise _Unsupported(f"its logits differ from the plain path's by {drift:.2g}")
    tree.exact_length = _exact_length(config, tree.pool.saw_window)
    # On a GPU, two engines' shared pools take a third of what is free.
    gpu = network.device.type != "cpu"
    budget = _memory(network.device) // (6 * SHARED_ROOMS) if gpu else _CPU_ROOM_BYTES
    slots = _GPU_SLOTS if gpu else _CPU_SLOTS
    tree.room = min(max(budget // tree.pool.bytes_per_slot(), slots.start), slots.stop)
    tree.reset()
    tree.serve(
        [TreeRequest(Pass([(0,)], [1], keep))]
    )  # allocates the pool, so a lack of memory shows at load
    return tree, probe.tolerance(drift)


def _exact_length(config: Any, saw_window: bool) -> float:
    """Where the model changes its ways at a length that the short probe cannot reach."""
    lengths = [getattr(config, "attention_chunk_size", None)]
    if not saw_window:
        lengths.append(getattr(config, "sliding_window", None))
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        lengths.append(rope.get("original_max_position_embeddings"))
    return min((length for length in lengths if length), default=math.inf)


def _memory(device: torch.device) -> int:
    """The bytes that are free."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return int(psutil.virtual_memory().available)


def _random_tokens(draw: random.Random, info: ModelInfo, count: int) -> Tokens:
    return tuple(draw.randrange(min(info.vocabulary_size, 2000)) for _ in range(count))


class _Probe:
    """Branches of one stem, then one more step on each: a batch and a reuse of cached nodes."""

    def __init__(self, plain: Plain, info: ModelInfo) -> None:
        draw = random.Random(0)
        stem = _random_tokens(draw, info, min(14, info.context // 2))
        self._sequences = [(stem + _random_tokens(draw, info, n))[: info.context] for n in (6, 3, 8, 5)]
        alone = [plain.serve([Pass([sequence], [3], keep)])[0] for sequence in self._sequences]
        self._expected = torch.stack(
            [row for rows in alone for row in rows[:2]] + [rows[2] for rows in alone]
        )
        scale = float(self._expected.abs().max())
        if not math.isfinite(scale):
            raise ModelError("The model's logits are not finite. Try --dtype float32.")
        self._last_place = torch.finfo(plain.network.dtype).eps * scale
        self.rounding = max(2e-4 * scale, 16 * self._last_place)
        """The most drift that rounding explains."""

    def drift(self, read: Read) -> float:
        count = len(self._sequences)
        before = read(Pass([sequence[:-1] for sequence in self._sequences], [2] * count, keep))
        errors = torch.stack([*before, *read(Pass(self._sequences, [1] * count, keep))]) - self._expected
        # An error that all of a position's logits share changes neither their order nor their softmax.
        return float((errors.amax(-1) - errors.amin(-1)).max() / 2)

    def tolerance(self, drift: float) -> float:
        return max(MIN_TOLERANCE, _DRIFT_FACTOR * drift, 4 * self._last_place)
