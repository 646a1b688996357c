"""Choosing a model's engines, by comparing them with the plain path."""

import math
import random
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import torch

from tersest.models import outside_kernels, sources
from tersest.models.added_code import AddedCode
from tersest.models.base import ModelInfo, Pass
from tersest.models.engine import families, linear, llama
from tersest.models.engine.attention import Pool
from tersest.models.engine.probe import Probe, random_tokens
from tersest.models.engine.spot_checks import MEASURED_FACTOR, SpotChecks
from tersest.models.engine.state_engine import StateEngine, Stepwise
from tersest.models.engine.tree_engine import TreeEngine, TreeRequest
from tersest.models.gradients import Gradients, Neighbours, SwapRequest, has_gradients
from tersest.models.memory import give_back, ran_out
from tersest.models.narrow import is_narrow
from tersest.models.placement import embedding_table, input_device, is_spread
from tersest.models.plain import Plain, Unbatched, rotation_length
from tersest.models.reductions import keep
from tersest.models.sizes import free_bytes, pool_size

_CPU_STATE_BYTES = 512 * 2**20
_COARSE_PROBES = 4, 32
_PROBED_LENGTH = 32
_FUSED_TRUNK_COST = 100
"""In one kernel, a trunk costs no calls of its own."""
_WIDEST_USEFUL_BOUND = 4.0
_WORST_USUAL_ERROR = 0.3
"""Between the likeliest tokens. Any more, and 16 bits would not even rank."""

_TITLES = {"tree": "prefix-tree", "state": "state-sharing", "padded": "padded"}
_INSTEAD = {
    "state": "So batches share only the frame's state.",
    "padded": "So slower padded batches are used.",
    "plain": "So prompts are run one at a time, which is slower.",
}


class _Unsupported(Exception):
    pass


class Engines:
    """All that is worth keeping of a model from one call to the next. It holds only copies of its modules."""

    def __init__(self, network: Any, info: ModelInfo, wanted: str, added: AddedCode) -> None:
        self._info, self._added = info, added
        self.exact: TreeEngine | None = None
        """In the claim's own number format."""
        self.states: StateEngine | None = None
        self.notice: str | None = None
        self._probed_bound = math.inf
        """On the coarse engine's errors. Known once that has been asked for."""
        self.kernels = outside_kernels.in_use(network, families.is_recurrent(network))
        self.neighbours = Neighbours(embedding_table(network))
        self.gradients: Gradients | None = None
        self._batches = False
        probe, causes = Probe(Plain(network, batched=False), info), []
        paths = {"tree": self._take_tree, "state": self._take_states, "padded": self._take_batches}
        if added.opaque or probe.bars_tokens:
            cause = f"code was added to it ({next(iter(added.opaque))})" if added.opaque else "it bars tokens"
            paths, causes = {}, [f"No shortcut is safe on this model, since {cause}."]
        elif added.downloaded or wanted in ("padded", "plain"):
            del paths["tree"], paths["state"]
            if wanted in ("tree", "state"):
                causes.append("Nothing is cached for a model that has code of its own.")
        elif wanted == "state" or families.is_recurrent(network):
            del paths["tree"]
        for name, take in paths.items():
            try:
                self.tolerance = probe.tolerance(take(network, probe))
                self.name, self._batches = "plain" if wanted == "plain" else name, True
                break
            except Exception as error:  # an unknown architecture may fail in any way
                causes.append(f"The {_TITLES[name]} engine cannot run this model ({_cause(error)}).")
            give_back()
        else:
            self.name, self.tolerance = "plain", probe.tolerance(0)
        if causes and wanted != "plain":
            self.notice = " ".join([*causes, _INSTEAD[self.name]])
        self.has_gradients = has_gradients(network) and not (
            info.quantisation and self._fails_backwards(network)
        )

    def _fails_backwards(self, network: Any) -> bool:
        """Many a quantised kernel has no backward pass."""
        request = SwapRequest((0, 1), range(2), (0,))
        gradients = self.gradients or Gradients(self.plain(network))
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):  # torch may only warn of it
                return not gradients.serve([request])[0].isfinite().all()
        except Exception:
            return True

    def plain(self, network: Any) -> Plain:
        """The plain path, which shares batches only if the probe found that safe."""
        return Plain(network, batched=self.name != "plain") if self._batches else Unbatched(network)

    def _take_tree(self, network: Any, probe: Probe) -> float:
        """Each of these three gives the drift that it saw."""
        self._network = linear.copy_sharing_weights(network)
        gradients = Gradients(Plain(linear.for_gradients(self._network), batched=True))
        self.exact, drift = _checked_tree(self._network, probe, self._added.hooked)
        self.gradients = gradients
        return drift

    def _take_states(self, network: Any, probe: Probe) -> float:
        device, versions = input_device(network), [linear.copy_sharing_weights(network) for _ in range(2)]
        linear.accelerate(versions[0])
        if device.type == "cpu":
            families.fit_chunks(versions[0])
        room = _CPU_STATE_BYTES if device.type == "cpu" else free_bytes(device) // 8
        for version, way in product(versions, (Plain, Stepwise)):
            engine = StateEngine(way(version, batched=True), room)
            if (drift := probe.drift_from_states(engine)) <= probe.rounding:
                break
        _require_rounding(drift, probe)
        engine.exact_length = rotation_length(network)
        self.states = engine
        self.gradients = Gradients(Plain(linear.for_gradients(network), batched=True))
        return drift

    def _take_batches(self, network: Any, probe: Probe) -> float:
        _require_rounding(drift := probe.drift_in_batch(Plain(network, batched=True)), probe)
        return drift

    def reset(self) -> None:
        """So that a call's results owe nothing to the calls before it."""
        for engine in filter(None, [self.exact, self.states, vars(self).get("coarse")]):
            engine.reset()
        for checks in ("exact_checks", "coarse_checks"):
            vars(self).pop(checks, None)

    @cached_property
    def exact_checks(self) -> SpotChecks:
        """In float32 the probe's short sequences stand for any short ones. In 16 bits they do not."""
        return self._checks(self.name, self.tolerance, 0 if self._info.rounds_coarsely else _PROBED_LENGTH)

    @cached_property
    def coarse_checks(self) -> SpotChecks:
        return self._checks("coarse", self._probed_bound, 0)

    def _checks(self, path: str, bound: float, covered: int) -> SpotChecks:
        info = self._info
        key = sources.digest(path, info.weights, info.identity, info.dtype, info.device.partition(":")[0])
        return SpotChecks(bound, key, covered)

    @property
    def screening_bound(self) -> float | None:
        """None where 16 bits may refute nothing. The coarse engine must have been asked for."""
        return bound if (bound := self.coarse_checks.bound) <= _WIDEST_USEFUL_BOUND else None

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
        if self.exact is None or self._info.rounds_coarsely:
            return None
        if (half := linear.half_format(self.exact.device)) is None:
            return None
        weights = sum(layer.weight.nbytes for layer in linear.large_layers(self._network).values())
        pools = 2 * self.exact.most_shared * self.exact.pool.slot_bytes().total()
        if not (weights or is_narrow(self._network)) or weights * 0.6 + pools > free_bytes(self.exact.device):
            return None
        network = linear.copy_sharing_weights(self._network)
        linear.halve(network, half, centres_head=self.exact.head.softcap is None)
        engine = TreeEngine(network, self.exact.room)
        engine.head.in_part, engine.most_shared = self.exact.head.in_part, self.exact.most_shared
        engine.takes_blocks, engine.trunk_cost = self.exact.takes_blocks, self.exact.trunk_cost
        engine.lean, engine.fused, engine.records = self.exact.lean, self.exact.fused, self.exact.records
        engine.exact_length, engine.rounds_coarsely = self.exact.exact_length, True
        usual, worst = self._errors(self.exact, engine)
        # Rounding may send a token to another expert, and no probe bounds the error of that.
        # Nor does it bound that of a hook, which may magnify one rare number.
        if not (families.is_mixture(network) or self._added.elementwise):
            self._probed_bound = max(MEASURED_FACTOR * worst, self.tolerance)
        return engine if usual <= _WORST_USUAL_ERROR and math.isfinite(worst) else None

    def _errors(self, exact: TreeEngine, coarse: TreeEngine) -> tuple[float, float]:
        """Of a margin: the median between the two likeliest tokens, and the worst between any two."""
        draw, (count, length) = random.Random(1), _COARSE_PROBES
        length = int(min(length, self._info.context, exact.exact_length))
        # Half of each repeats itself, since a model that is sure of a token has its largest logits.
        starts = [random_tokens(draw, self._info, (length + 1) // 2) for _ in range(count)]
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


def _require_rounding(drift: float, probe: Probe) -> None:
    if drift > probe.rounding:
        raise _Unsupported(f"its logits differ from the plain path's by {drift:.2g}")


def _checked_tree(network: Any, probe: Probe, hooked: bool) -> tuple[TreeEngine, float]:
    """With only those shortcuts that agree with the probe, and its drift."""
    config = network.config.get_text_config()
    for other_kernels in (True, False):
        own = linear.copy_sharing_weights(network)
        tree = TreeEngine(own, room=256)
        if other_kernels:
            linear.accelerate(own)
        drift = probe.drift_in_tree(tree)
        if len(tree.pool.layers) < config.num_hidden_layers:
            raise _Unsupported("some of its layers are not ordinary attention")
        if drift <= probe.rounding:
            break
    _require_rounding(drift, probe)

    def agrees(measure: Callable[[TreeEngine], float]) -> bool:
        nonlocal drift
        if (found := measure(tree)) > probe.rounding:
            return False
        # The tolerance's factor allows for a probe's few samples, and these are more of them.
        drift = max(drift, found / 2)
        return True

    def tries(shortcut: str, times: int = 1) -> bool:
        """It is left on only if it works. Triton, for one, may be missing, or lack a C compiler."""
        setattr(tree, shortcut, True)
        with suppress(Exception):
            if all(agrees(probe.drift_in_tree) for _ in range(times)):
                return True
        setattr(tree, shortcut, False)
        return False

    # The lean layers and the recordings would both skip a hook.
    if not hooked and llama.is_llama(families.body_of(own)):
        tries("lean")
    if tree.device.type == "cuda" and network.dtype != torch.float64 and tries("fused"):
        tree.trunk_cost = _FUSED_TRUNK_COST
        if not (hooked or is_spread(network)) and tree.can_be_recorded():
            tries("records", times=2)  # a pass is recorded when it comes again
    tree.head.in_part = tree.head.in_part and agrees(probe.drift_in_partial_head)
    tree.takes_blocks = agrees(probe.drift_in_block)
    usual, tree.trunk_cost = tree.trunk_cost, -math.inf  # or the probe's short sequences would meet none
    tree.trunk_cost = usual if agrees(probe.drift_in_tree) else math.inf
    tree.exact_length = min(rotation_length(network), _exact_length(config, tree.pool))
    tree.room, tree.most_shared = pool_size(tree.pool.slot_bytes())
    tree.reset()
    # This allocates the pool, so that a lack of memory shows at load.
    tree.serve([TreeRequest(Pass([(0,)], [1], keep))])
    return tree, drift


def _exact_length(config: Any, pool: Pool) -> float:
    """Where the model changes its ways at a length that the short probe cannot reach."""
    lengths = [math.inf]
    if not any(reach.chunk for reach in pool.reaches):
        lengths.append(getattr(config, "attention_chunk_size", None) or math.inf)
    if not any(reach.window for reach in pool.reaches):
        lengths.append(getattr(config, "sliding_window", None) or math.inf)
    return min(lengths)
