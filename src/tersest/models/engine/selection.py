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
from tersest.models.engine import families, linear
from tersest.models.engine.attention import Pool
from tersest.models.engine.state_engine import StateEngine, StateRequest, Stepwise
from tersest.models.engine.tree_engine import SHARED_ROOMS, TreeEngine, TreeRequest
from tersest.models.gradients import Gradients, Neighbours
from tersest.models.memory import give_back, ran_out
from tersest.models.placement import embedding_table, is_spread
from tersest.models.plain import Plain
from tersest.models.reductions import keep

MIN_TOLERANCE = 1e-3
_DRIFT_FACTOR = 10
_CPU_ROOM_BYTES = 256 * 2**20
_CPU_STATE_BYTES = 512 * 2**20
_CPU_SLOTS = range(2048, 2**14)
_GPU_SLOTS = range(2048, 2**17)
_COARSE_PROBES = 4, 32
_BOUND_FACTOR = 4
"""The bound on a 16-bit margin's error is this many times the worst seen, between any two tokens."""
_WIDEST_USEFUL_BOUND = 4.0
_WORST_USUAL_ERROR = 0.3
"""Between the likeliest tokens. Any more, and 16 bits would not even rank."""

_TITLES = {"tree": "prefix-tree", "state": "state-sharing"}
_INSTEAD = {
    "state": "So batches share only the frame's state.",
    "padded": "So slower padded batches are used.",
}

Read = Callable[[Pass], Sequence[Tensor]]


class _Unsupported(Exception):
    pass


class Engines:
    """All that is worth keeping of a model from one call to the next. It holds only copies of its modules."""

    def __init__(self, plain: Plain, info: ModelInfo, wanted: str) -> None:
        self.name, self._info = wanted, info
        self.exact: TreeEngine | None = None
        """In the claim's own number format."""
        self.states: StateEngine | None = None
        self.notice: str | None = None
        self.screening_bound: float | None = None
        """Known once the coarse engine has been asked for."""
        self.neighbours = Neighbours(embedding_table(plain.network))
        self.gradients: Gradients | None = None
        probe, causes = _Probe(plain, info), []
        paths = {"tree": self._take_tree, "state": self._take_states}
        if wanted != "tree" or families.is_recurrent(plain.network):
            del paths["tree"]
        for self.name, take in paths.items() if wanted in ("tree", "state") else ():
            try:
                self.tolerance = take(plain, probe)
                break
            except Exception as error:  # an unknown architecture may fail in any way
                causes.append(f"The {_TITLES[self.name]} engine cannot run this model ({_cause(error)}).")
            give_back()
        else:
            self.name = "padded" if causes else wanted
            self.tolerance = probe.tolerance(probe.drift(lambda work: plain.serve([work])[0]))
        if causes:
            self.notice = " ".join([*causes, _INSTEAD[self.name]])

    def _take_tree(self, plain: Plain, probe: "_Probe") -> float:
        if is_spread(plain.network):
            raise _Unsupported("it is spread over several devices")
        self._network = linear.copy_sharing_weights(plain.network)
        gradients = Gradients(Plain(linear.for_gradients(self._network), batched=True))
        self.exact, tolerance = _checked_tree(self._network, probe)
        self.gradients = gradients
        return tolerance

    def _take_states(self, plain: Plain, probe: "_Probe") -> float:
        # A copy of a spread network would copy its offloaded weights.
        if not is_spread(network := plain.network):
            self.gradients = Gradients(Plain(linear.for_gradients(network), batched=True))
            linear.accelerate(network := linear.copy_sharing_weights(network))
            if plain.device.type == "cpu":
                families.fit_chunks(network)
        room = _CPU_STATE_BYTES if plain.device.type == "cpu" else _memory(plain.device) // 8
        for way in (Plain, Stepwise):
            engine = StateEngine(way(network, batched=True), room)
            if (drift := probe.drift_from_states(engine)) <= probe.rounding:
                break
        probe.require_rounding(drift)
        engine.exact_length = _rotation_length(network.config.get_text_config())
        self.states = engine
        return probe.tolerance(drift)

    def reset(self) -> None:
        """So that a call's results owe nothing to the calls before it."""
        for engine in filter(None, [self.exact, self.states, vars(self).get("coarse")]):
            engine.reset()

    @cached_property
    def coarse(self) -> TreeEngine | None:
        """With 16-bit products. None where the machine lacks them or the memory, or they err too much."""
        try:
            return self._coarse()
        except Exception as error:
            if not ran_out(error):
                raise
        give_back()
        return None

    def _coarse(self) -> TreeEngine | None:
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
        # Rounding may send a token to another expert, and no probe bounds the error of that.
        bound = math.inf if families.is_mixture(network) else max(_BOUND_FACTOR * worst, self.tolerance)
        if bound <= _WIDEST_USEFUL_BOUND:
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


def _cause(error: Exception) -> str:
    if ran_out(error):
        return "memory ran out"
    ours = isinstance(error, _Unsupported | NotImplementedError) and str(error)
    return ours or f"it raised {type(error).__name__}"


def _checked_tree(network: Any, probe: "_Probe") -> tuple[TreeEngine, float]:
    config = network.config.get_text_config()
    linear.accelerate(network := linear.copy_sharing_weights(network))
    tree = TreeEngine(network, room=256)
    drift = probe.drift(lambda work: tree.serve([TreeRequest(work)])[0])
    if len(tree.pool.layers) < config.num_hidden_layers:
        raise _Unsupported("some of its layers are not ordinary attention")
    probe.require_rounding(drift)
    tree.exact_length = _exact_length(config, tree.pool)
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


def _exact_length(config: Any, pool: Pool) -> float:
    """Where the model changes its ways at a length that the short probe cannot reach."""
    lengths = [_rotation_length(config)]
    if not any(reach.chunk for reach in pool.reaches):
        lengths.append(getattr(config, "attention_chunk_size", None) or math.inf)
    if not any(reach.window for reach in pool.reaches):
        lengths.append(getattr(config, "sliding_window", None) or math.inf)
    return min(lengths)


def _rotation_length(config: Any) -> float:
    """Past it every key is rotated anew, so nothing cached holds."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings")) or math.inf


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
        self._stem = stem = _random_tokens(draw, info, min(14, info.context // 2))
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

    def drift(self, read: Read, step: Read | None = None) -> float:
        count = len(self._sequences)
        before = read(Pass([sequence[:-1] for sequence in self._sequences], [2] * count, keep))
        after = (step or read)(Pass(self._sequences, [1] * count, keep))
        errors = torch.stack([*before, *after]) - self._expected
        # An error that all of a position's logits share changes neither their order nor their softmax.
        return float((errors.amax(-1) - errors.amin(-1)).max() / 2)

    def drift_from_states(self, engine: StateEngine) -> float:
        """A stem that extends another, padded tails, and a step after which some rows have left."""
        stems = [self._stem[: len(self._stem) // 2], self._stem]

        def step(work: Pass) -> list[Tensor]:
            wanted = [sequence[:-1] for sequence in work.sequences]
            first = [*((*start[:-1], token) for start in wanted for token in start[:2]), *wanted]
            engine.advance(StateRequest(Pass(first, [1] * len(first), keep), stems))
            return engine.advance(StateRequest(work, stems))

        return self.drift(lambda work: engine.serve([StateRequest(work, stems)])[0], step)

    def require_rounding(self, drift: float) -> None:
        if not drift <= self.rounding:
            raise _Unsupported(f"its logits differ from the plain path's by {drift:.2g}")

    def tolerance(self, drift: float) -> float:
        return max(MIN_TOLERANCE, _DRIFT_FACTOR * drift, 4 * self._last_place)
