"""Joins one model's sweep to the atlas, to a run's folder and to workers."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from tersest.errors import StorageError
from tersest.models.base import Tokens
from tersest.options.commands import SearchOptions
from tersest.prompts.space import PromptSpace
from tersest.results.effort import Effort
from tersest.search.nuclei import StoredNuclei
from tersest.search.outputs import Remembered
from tersest.search.problem import Decider
from tersest.search.sweep import Sweep
from tersest.search.sweep_accounts import SweepAccounts
from tersest.search.target_problem import TargetProblem
from tersest.session.workers import Delegated
from tersest.storage.atlas import Page, usual_path
from tersest.storage.run import Run
from tersest.workers.pool import WorkerPool


class Store:
    """Without a run it keeps nothing but the atlas."""

    def __init__(self, space: PromptSpace, options: SearchOptions, run: Run | None, part: int) -> None:
        self._space, self._seed, self._run, self._part = space, options.seed, run, part
        # A server cannot vouch for its weights, so nothing of it is kept beyond a run.
        cached = not (options.no_cache or options.no_sweep or space.model.server)
        self._hooked = cached and space.model.info.configuration is None
        self._atlas = _page(space, usual_path()) if cached and not self._hooked else None
        self._own = _page(space, run.folder / "nuclei.sqlite") if run else None
        self._pages = [page for page in (self._own, self._atlas) if page]
        self._delegated: Delegated | None = None
        self._workers: WorkerPool | None = None
        self.count = run.count(part) if run else 0
        self.efforts = run.efforts(part) if run else {}
        self.live: dict[int, Callable[[], Effort]] = {}
        """The efforts that change all the time, and so are saved at every commit."""

    def sweep(
        self,
        problem: TargetProblem,
        accounts: SweepAccounts,
        workers: WorkerPool | None = None,
        decider: Decider | None = None,
    ) -> Sweep:
        model = self._space.model
        if workers:
            context = len(self._space.frame.context(())) + 8
            self._workers = workers
            problem.outputs = self._delegated = Delegated(workers, model.meter, problem.typical_cost, context)
        if self._atlas:
            problem.outputs = Remembered(self._atlas, problem.outputs, model.tolerance)
        if run := self._run:
            accounts.on_close = lambda prompt, note: run.record(self._part, prompt, note)
        children = StoredNuclei(self._space, self._pages) if self._pages else None
        return Sweep(decider or problem, accounts, self._seed, children, self)

    def end_sweep(self) -> None:
        if self._delegated:
            self._delegated.settle()

    def recall(self, prompt: Tokens) -> str | None:
        return self._run.recall(self._part, prompt) if self._run else None

    def keep(self, target: int, effort: Effort) -> None:
        if self._run:
            self._run.touch(self._part, target, lambda: effort)

    def commit(self, now: bool = False) -> None:
        if self._run and self._own and (now or self._run.due):
            self._own.flush()  # first, so that whatever was closed can be enumerated again for nothing
            for target, effort in self.live.items():
                self._run.touch(self._part, target, effort)
            self._run.commit()

    @property
    def notices(self) -> list[str]:
        deaths = self._workers.deaths if self._workers else 0
        lost = [f"Workers that died: {deaths}. Their work was redone, and only counted once."] * bool(deaths)
        hooked = ["The model has forward hooks, so the atlas is not used."] * self._hooked
        return [page.notice for page in self._pages if page.notice] + lost + hooked

    def close(self) -> None:
        for page in self._pages:
            page.close()


@contextmanager
def open_store(space: PromptSpace, options: SearchOptions, run: Run | None, part: int = 0) -> Iterator[Store]:
    """Whatever ends the work, what it established is committed."""
    with closing(Store(space, options, run, part)) as store:
        try:
            yield store
        except StorageError:
            raise
        except BaseException:
            store.commit(now=True)
            raise
        store.commit(now=True)


def rendered_at(run: Run | None, part: int) -> str | None:
    """A template that reads the clock is shown the moment at which the run began."""
    return (run.fact(f"space {part}") or {}).get("rendered_at") if run else None


def _page(space: PromptSpace, path: Any) -> Page:
    info, frame = space.prior.info, space.frame
    usable = hashlib.sha256(space.vocabulary.usable.tobytes()).hexdigest()
    device = info.device.partition(":")[0]
    identity = (
        info.weights,
        info.configuration,
        info.dtype,
        device,
        usable,
        frame.prefix,
        frame.suffix,
        frame.context(()),
        # Another engine is chosen when the tree is in doubt, so it takes nothing that the tree stored.
        *{space.prior.engine} - {"tree"},
    )
    return Page(path, repr(identity).encode(), info.name, info.dtype, len(frame.context(())))
