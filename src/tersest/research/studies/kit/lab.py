"""What a study is, and what it works with: its models, its seeds, and steps that a run remembers."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from tersest.models.account import Account
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.options.models import DEFAULT_MODEL, SpaceOptions
from tersest.options.study import StudyOptions
from tersest.page.blocks import Block
from tersest.prompts.space import PromptSpace
from tersest.results.base import Identity, Spent
from tersest.results.study import Figure
from tersest.session import identity
from tersest.session.loading import Loaded, load_helper
from tersest.session.spaces import open_space
from tersest.storage.run import Run

Row = dict[str, Any]
ONLY_UPPER_BOUNDS = "Only upper bounds are compared, and a larger budget may lower any of them."


class _Reporting(Meter):
    """Each search starts its meter afresh, and a study wants their sum."""

    def __init__(self, report: Callable[[int], None], account: Account) -> None:
        super().__init__(account)
        self._report = report

    def charge(self, positions: int) -> None:
        super().charge(positions)
        self._report(positions)


class Lab:
    subject: Loaded
    """The model under study."""
    material: Any = None
    """What the study has read from --data."""

    def __init__(
        self, options: StudyOptions, run: Run | None, account: Account, progress: Callable[[str], None]
    ) -> None:
        """`options` has the study's defaults filled in."""
        self.options, self.seed = options, options.seed
        self.size, self.budget = options.size or 0, options.budget or 0
        self.meter = _Reporting(self.count, account)
        self.tables: dict[str, list[Row]] = {}
        self.notices: list[str] = []
        self.spent = Spent(model_tokens=0, seconds=0)
        self._run, self._progress = run, progress
        self._unsaved_tokens, self._saved_at = 0, time.perf_counter()

    @cached_property
    def space(self) -> PromptSpace:
        """The subject's prompts, in its own frame and at the usual rho."""
        return open_space(SpaceOptions(), self.subject)[1]

    def count(self, positions: int) -> None:
        self._unsaved_tokens += positions

    def random(self, *purpose: object) -> np.random.Generator:
        """A stream of its own for each purpose, so that no step depends on which others were resumed."""
        salt = hashlib.sha256(json.dumps(purpose).encode()).digest()
        return np.random.default_rng([self.seed, *salt[:8]])

    def draw_seed(self, *purpose: object) -> int:
        return int(self.random(*purpose).integers(2**30))

    def load_helper(self) -> Loaded:
        helper = load_helper(self.options.helper, self.options, self.meter)
        self.hold_model("helper", helper)
        return helper

    def hold_model(self, name: str, loaded: Loaded) -> None:
        info, rest = loaded.model.info, identity.of_model(loaded.model, loaded.vocabulary)
        self.hold(f"{name}'s weights", info.weights)
        self.hold_identity(name, rest | {"stop tokens": str(sorted(info.stop_ids))})

    def hold_identity(self, name: str, parts: Identity) -> None:
        identity.hold(self._run, name, f"the {name}", parts)

    def hold(self, name: str, digest: str) -> None:
        """A resume must have the same."""
        if self._run:
            self._run.hold_to(name, {f"the hash of the {name}": digest})

    def step(self, table: str, key: Row, work: Callable[..., Row], *arguments: Any) -> Row:
        """One row of a table: `key` and what `work` returns. A run that holds it already skips the work."""
        if (kept := self._recall(table, key)) is None:
            self._progress(", ".join([table, *(f"{field} {value}" for field, value in key.items())]))
            kept = self._save(table, key, work(*arguments))
        return self._enter(table, kept)

    def steps(
        self, table: str, keys: Sequence[Row], model: Callable[[], Loaded], work: Callable[[Loaded, Row], Row]
    ) -> list[Row]:
        """One row for each key, worked side by side. `model` is called only if there is work left."""
        kept = [self._recall(table, key) for key in keys]
        if missing := [index for index, each in enumerate(kept) if each is None]:
            self._progress(f"{table}, {len(missing)} to go")
            loaded = model()

            def job(index: int) -> tuple[int, Row]:
                return index, work(loaded.for_job(_Reporting(self.count, self.meter.account)), keys[index])

            ended = side_by_side((partial(job, index) for index in missing), loaded.model.jobs_at_once)
            for done, (index, found) in enumerate(ended, 1):
                kept[index] = self._save(table, keys[index], found)
                self._progress(f"{table}, {len(missing) - done} to go")
        return [self._enter(table, each) for each in kept if each]

    def _recall(self, table: str, key: Row) -> Row | None:
        kept: Row | None = self._run.fact(_name(table, key)) if self._run else None
        return kept

    def _save(self, table: str, key: Row, found: Row) -> Row:
        """With all that was spent since the last row. It goes through JSON, as a resumed row would."""
        now, row = time.perf_counter(), json.loads(json.dumps(key | found, allow_nan=False))
        kept = {"row": row, "tokens": self._unsaved_tokens, "seconds": now - self._saved_at}
        self._unsaved_tokens, self._saved_at = 0, now
        if self._run:
            self._run.keep_fact(_name(table, key), kept)
        return kept

    def _enter(self, table: str, kept: Row) -> Row:
        self.spent.model_tokens += kept["tokens"]
        self.spent.seconds += kept["seconds"]
        self.tables.setdefault(table, []).append(kept["row"])
        return self.tables[table][-1]


def _name(table: str, key: Row) -> str:
    return f"step {table} {json.dumps(key, sort_keys=True)}"


@dataclass(frozen=True)
class Findings:
    figures: list[Figure]
    exhibits: list[Block]
    """Plots and tables for the page."""
    method: list[str]
    limits: list[str]


@dataclass(frozen=True)
class Study:
    question: str
    conduct: Callable[[Lab], Findings]
    most: int
    """The largest size that its material allows."""
    size: int = 30
    budget: int | None = None
    model: str = DEFAULT_MODEL
    helper: str | None = None
    reads: Callable[[Lab], None] | None = None
    """Reads --data, before any model is loaded."""
    takes_servers: bool = False
