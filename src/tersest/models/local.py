"""A transformers model in this process, behind the `Model` protocol."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from tersest.models.base import Floats, ModelInfo, Replay, Rollout, Tokens, Watcher, every_offer
from tersest.models.copies import copy_sharing_weights
from tersest.models.engine.convoy import Convoy
from tersest.models.engine.rollouts import run_rollouts
from tersest.models.engine.runner import Runner
from tersest.models.engine.selection import select_runner
from tersest.models.engine.tree_runner import TreeRunner
from tersest.models.gradients import Gradients
from tersest.models.meter import Meter
from tersest.models.plain import Plain
from tersest.results.base import Server

T = TypeVar("T")
_LANES = 12
_LANE_SLOTS = 1024


class LocalModel:
    server: Server | None = None

    def __init__(self, network: Any, info: ModelInfo, meter: Meter, engine: str = "tree") -> None:
        if any(module.training for module in network.modules()):
            network = copy_sharing_weights(network)  # dropout would make the output random
        self.info, self.meter = info, meter
        self.plain = Plain(network, meter)
        selection = select_runner(self.plain, meter, info, engine)
        self.runner, self.engine = selection.runner, selection.name
        self.tolerance, self.notice = selection.tolerance, selection.notice
        self.has_gradients = not any(weight.is_inference() for weight in network.parameters())
        self._gradients = Gradients(self.plain, meter)
        self.offers = every_offer(info)

    @property
    def prior(self) -> "LocalModel":
        return self

    def side_by_side(
        self,
        jobs: Iterable[Callable[["LocalModel"], T]],
        new_meter: Callable[[], Meter],
        slots: int = _LANE_SLOTS,
    ) -> Iterator[T]:
        """Run jobs so that they share forward passes, and yield their results as they end.

        Each is handed a model with a meter and `slots` of its own. Its seconds include the others' work.
        """
        if not isinstance(self.runner, TreeRunner) or self.runner.exact_length < self.info.context:
            return (job(self) for job in jobs)
        meters = [new_meter() for _ in range(_LANES)]
        convoy = Convoy(self.runner, meters, slots)
        models = [self._with(runner, meter) for runner, meter in zip(convoy.lanes, meters, strict=True)]
        return convoy.run(partial(lambda job, lane: job(models[lane]), job) for job in jobs)

    def _with(self, runner: Runner, meter: Meter) -> "LocalModel":
        model = copy.copy(self)
        model.runner, model.meter, model.plain = runner, meter, Plain(self.plain.network, meter)
        model._gradients = Gradients(model.plain, meter)
        return model

    def forget(self) -> None:
        self.runner.forget()

    def logits(
        self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None, rough: bool = False
    ) -> Iterator[Floats]:
        for logits in self.runner.logits(sequences, counts or [1] * len(sequences)):
            yield logits.cpu().numpy()

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], plainly: bool = False
    ) -> Iterator[Floats]:
        read = [sequence[:-1] for sequence in sequences]
        if plainly:
            return (self.plain.logits(*each).cpu().numpy() for each in zip(read, counts, strict=True))
        return self.logits(read, counts)

    def rollouts(self, jobs: Iterable[Rollout], watcher: Watcher) -> Iterator[list[Rollout]]:
        def plainly(context: Tokens) -> list[int]:
            return self.replay(context, watcher).tokens

        if self.engine == "plain":
            return ([job.settle(plainly(job.context))] for job in jobs)
        return run_rollouts(self.runner, jobs, watcher, self.meter, self.tolerance, plainly)

    def replay(
        self, context: Tokens, watcher: Watcher, rate: range = range(0), hint: Sequence[int] = ()
    ) -> Replay:
        return self.plain.replay(context, watcher, rate, hint, self.tolerance)

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> Floats:
        return self._gradients.swap_gains(context, span, continuation)

    def neighbours(self, tokens: Tokens) -> Floats:
        return self._gradients.neighbours(tokens)
