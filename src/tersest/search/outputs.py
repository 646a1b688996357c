"""Greedy outputs as the plain path would give them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from tersest.models.base import Ids, Model, Rollout, Tokens, Watcher
from tersest.targets.reader import Reader


class Outputs(Protocol):
    def run(self, jobs: Iterable[Rollout], reader: Reader) -> Iterator[list[Rollout]]:
        """Finish jobs, drawn as there is room, with the tokens that the plain path would give."""


class Computed:
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, jobs: Iterable[Rollout], reader: Watcher) -> Iterator[list[Rollout]]:
        for finished in self._model.rollouts(jobs, reader):
            yield [job for job in finished if not job.thin]
            for job in finished:
                if job.thin:
                    yield [job.settle(self._plainly(job, reader))]

    def _plainly(self, job: Rollout, reader: Watcher) -> list[int]:
        """The plain path is slow, so it goes only as far as the last near tie, if it agrees up to there."""
        model = self._model
        ties = [step for step, margin in enumerate(job.margins, 1) if not margin >= model.tolerance]
        all_are_winners = not (model.server or job.shortcut or model.info.rounds_coarsely)
        if not (ties and all_are_winners and len(job.margins) == len(job.tokens)):
            return model.replay(job.context, reader).tokens
        doubted = job.tokens[: ties[-1]]
        tokens = model.replay(job.context, _Until(reader, doubted)).tokens
        return job.tokens if tokens == doubted else tokens


class _Until:
    """A `Watcher` that also ends an output once it is these very tokens."""

    def __init__(self, watcher: Watcher, tokens: list[int]) -> None:
        self._watcher, self._tokens = watcher, tokens
        self.typical_steps, self.longest = watcher.typical_steps, watcher.longest

    def start(self, context: Tokens) -> tuple[Any, int | None]:
        """With how many of the tokens have come, or None once another has."""
        return self._watcher.start(context), 0

    def step(self, state: tuple[Any, int | None], token: int) -> tuple[Any, int | None] | None:
        inner, agreed = state
        agreed = agreed + 1 if agreed is not None and token == self._tokens[agreed] else None
        if agreed == len(self._tokens) or (after := self._watcher.step(inner, token)) is None:
            return None
        return after, agreed

    def survivors(self, state: Any) -> Ids | None:
        return None

    def settles(self, context: Tokens, tokens: Sequence[int]) -> bool | None:
        return self._watcher.settles(context, tokens)
