"""Where the sweep gets its outputs and nuclei: from the model, or from the atlas as far as that goes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Protocol

import numpy as np

from tersest.models.base import Model, Rollout, Tokens, Watcher
from tersest.models.meter import Exhausted
from tersest.prompts.nucleus import Members
from tersest.prompts.space import PromptSpace
from tersest.storage.atlas import CHILD, Excerpt
from tersest.targets.reader import Reader

_RECALLED_AT_ONCE = 512
_HEADROOM = 2
"""How many times more children are stored than were asked for. Whole nuclei would fill any disk."""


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
                    job.settle(self._model.replay(job.context, reader).tokens)
                    yield [job]


class Remembered:
    """A job's key is its prompt. An output is extended only when the reader needs more of it."""

    def __init__(self, page: Excerpt, source: Outputs, tolerance: float) -> None:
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
        job.stored = True
        if not tokens:
            return False
        job.margins = list(takewhile(lambda margin: margin >= self._tolerance, margins))
        job.tokens = tokens[: len(job.margins)]
        needed = reader.needs(job.context, job.tokens)
        if needed is not None:
            del job.tokens[needed:]
        return needed is not None


def _drained(jobs: list[Rollout]) -> Iterator[list[Rollout]]:
    if jobs:
        taken, jobs[:] = jobs.copy(), []
        yield taken


class StoredNuclei:
    def __init__(self, space: PromptSpace, pages: Sequence[Excerpt]) -> None:
        self._space, self._pages = space, pages

    def __call__(self, parents: list[Tokens], counts: list[int]) -> Iterator[Members]:
        space, asked = self._space, list(zip(parents, counts, strict=True))
        known = [self._recall(*each) for each in asked]
        unknown = [each for each, found in zip(asked, known, strict=True) if found is None]
        computed = space.children([parent for parent, _ in unknown], [_HEADROOM * n for _, n in unknown])
        for (parent, count), found in zip(asked, known, strict=True):
            if found is None:
                found = next(computed)
                children, whole = np.empty(len(found.ids), CHILD), len(found.ids) < _HEADROOM * count
                children["id"], children["need"], children["floor"] = found
                for page in self._pages:
                    page.keep_nucleus(space.temperature, parent, children, space.rho * whole)
            yield found

    def _recall(self, parent: Tokens, count: int) -> Members | None:
        rho, temperature = self._space.rho, self._space.temperature
        for place, page in enumerate(self._pages):
            children, whole_at = page.nucleus(temperature, parent)
            inside = children if rho == 1 else children[children["floor"] < rho]
            if len(inside) >= count or len(inside) < len(children) or whole_at >= rho:
                for earlier in self._pages[:place]:
                    earlier.keep_nucleus(temperature, parent, children, whole_at)
                return Members(inside["id"], inside["need"], inside["floor"])
        return None
