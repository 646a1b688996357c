"""Where the sweep gets its outputs: from the model, or from the atlas as far as that goes."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Protocol

from tersest.models.base import Model, Rollout
from tersest.models.meter import Exhausted
from tersest.storage.atlas import Page
from tersest.targets.reader import Reader

_RECALLED_AT_ONCE = 512


class Outputs(Protocol):
    def run(self, jobs: Iterable[Rollout], reader: Reader) -> Iterator[list[Rollout]]:
        """Finish jobs, drawn as there is room, with the tokens that the plain path would give."""


class Computed:
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, jobs: Iterable[Rollout], reader: Reader) -> Iterator[list[Rollout]]:
        for finished in self._model.rollouts(jobs, reader):
            yield [job for job in finished if not job.thin]
            for job in finished:
                if job.thin:
                    job.settle(self._model.replay(job.context, reader).tokens)
                    yield [job]


class Remembered:
    """A job's key is its prompt. An output is extended only when the reader needs more of it."""

    def __init__(self, page: Page, source: Outputs, tolerance: float) -> None:
        self._page, self._source, self._tolerance = page, source, tolerance

    def run(self, jobs: Iterable[Rollout], reader: Reader) -> Iterator[list[Rollout]]:
        waiting, more = iter(jobs), True
        recalled: list[Rollout] = []

        def unknown() -> Iterator[Rollout]:
            """Ends after a long stretch of known jobs, since they cannot be passed on until it yields."""
            nonlocal more
            for job in waiting:
                if not self._recall(job, reader):
                    yield job
                    continue
                recalled.append(job)
                if len(recalled) >= _RECALLED_AT_ONCE:
                    return
            more = False

        while more:
            try:
                for finished in self._source.run(unknown(), reader):
                    for job in finished:
                        self._page.keep_output(job.key, job.tokens, job.margins)
                    yield finished
                    yield from _drained(recalled)
            except Exhausted:
                yield from _drained(recalled)
                raise
            yield from _drained(recalled)

    def _recall(self, job: Rollout, reader: Reader) -> bool:
        """Give the job what is known of its output, and say whether that is enough."""
        tokens, margins = self._page.output(job.key)
        job.margins = list(takewhile(lambda margin: margin >= self._tolerance, margins))
        job.tokens, job.stored = tokens[: len(job.margins)], True
        needed = reader.needs(job.context, job.tokens)
        if needed is not None:
            del job.tokens[needed:]
        return needed is not None


def _drained(jobs: list[Rollout]) -> Iterator[list[Rollout]]:
    if jobs:
        taken, jobs[:] = jobs.copy(), []
        yield taken
