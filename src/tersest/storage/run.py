"""A run's folder: its settings, every prompt that its sweep has closed, each target's effort, its result."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import filelock

from tersest.errors import InputError, StorageError
from tersest.files import FilePath
from tersest.results.audit import AuditResult, AuditRow, BadRow
from tersest.results.effort import Effort
from tersest.results.find import FindResult
from tersest.results.tasks import DiagnoseResult, FitResult, ShrinkResult, TaskResult
from tersest.storage.database import COMMIT_SECONDS, Database, packed

Stored = FindResult | AuditResult | TaskResult
VERSION = 1
_WHOLE: dict[str, type[Stored]] = {
    "find": FindResult,
    "fit": FitResult,
    "shrink": ShrinkResult,
    "diagnose": DiagnoseResult,
}
"""The results that are stored as one line, by its kind."""
_FILE = "run.sqlite"
_TABLES = (
    "facts (name TEXT PRIMARY KEY, json TEXT)",
    "closed (part INTEGER, length INTEGER, prompt BLOB, note TEXT, "
    "PRIMARY KEY (part, length, prompt)) WITHOUT ROWID",
    "efforts (part INTEGER, target INTEGER, json TEXT, PRIMARY KEY (part, target))",
    "lines (number INTEGER PRIMARY KEY, kind TEXT, json TEXT)",
)
_SHOWN_CHARACTERS = 60


class Run:
    """A part is one model's share of the run. Only one process has a run open at a time."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder)
        self._lock = filelock.FileLock(self.folder / "lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is using the run {folder}.") from None
        except OSError as error:
            raise InputError(f"Cannot use {folder} as a run's folder: {error.strerror}.") from None
        try:
            self._database = Database(self.folder / _FILE, _TABLES, VERSION)
        except BaseException:
            self._lock.release()
            raise
        self._closed: list[tuple[int, int, bytes, str]] = []
        self._efforts: dict[tuple[int, int], Callable[[], Effort]] = {}
        self._committed = time.monotonic()

    def close(self) -> None:
        self._database.close()
        self._lock.release()

    def fact(self, name: str) -> Any:
        found = self._database.value("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(found) if found else None

    def keep_fact(self, name: str, value: Any) -> None:
        with self._database.transaction() as connection:
            connection.execute("INSERT INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def hold_to(self, name: str, settings: dict[str, Any]) -> None:
        """Record settings the first time, and afterwards refuse any others."""
        settings, recorded = json.loads(json.dumps(settings)), self.fact(name)
        if recorded is None:
            self.keep_fact(name, settings)
        elif differing := [key for key in recorded if recorded[key] != settings.get(key)]:
            was, now = (
                json.dumps(each.get(differing[0]))[:_SHOWN_CHARACTERS] for each in (recorded, settings)
            )
            raise InputError(
                f"The run {self.folder} has other settings: {differing[0]} was {was}, and is now {now}. "
                "Repeat its command, with a larger limit if you like, or choose another --run."
            )

    def efforts(self, part: int) -> dict[int, Effort]:
        found = self._database.read("SELECT target, json FROM efforts WHERE part = ?", part)
        return {target: Effort.model_validate_json(text) for target, text in found}

    def touch(self, part: int, target: int, effort: Callable[[], Effort]) -> None:
        """The effort is asked for at the next commit, so that it agrees with the prompts closed by then."""
        self._efforts[part, target] = effort

    def record(self, part: int, closed: Iterable[tuple[bytes, str]]) -> None:
        """Packed prompts, each with its note."""
        self._closed += [(part, len(prompt) // 4, prompt, note) for prompt, note in closed]

    def recall(self, part: int, prompt: Sequence[int]) -> str | None:
        query = "SELECT note FROM closed WHERE part = ? AND length = ? AND prompt = ?"
        return next((note for (note,) in self._database.read(query, part, len(prompt), packed(prompt))), None)

    def count(self, part: int) -> int:
        return int(self._database.value("SELECT COUNT(*) FROM closed WHERE part = ?", part))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._committed > COMMIT_SECONDS

    def commit(self, result: Stored | None = None, limits: Any = None) -> None:
        try:
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO closed VALUES (?, ?, ?, ?)", self._closed)
                efforts = ((*key, effort().model_dump_json()) for key, effort in self._efforts.items())
                connection.executemany("REPLACE INTO efforts VALUES (?, ?, ?)", efforts)
                if result is not None:
                    connection.execute("DELETE FROM lines")
                    connection.executemany("INSERT INTO lines (kind, json) VALUES (?, ?)", _lines(result))
                    connection.execute("REPLACE INTO facts VALUES ('limits', ?)", (json.dumps(limits),))
        except StorageError as error:
            raise StorageError(
                f"{error} What was committed is safe: make room on the disk and repeat the command to resume."
            ) from error
        self._closed, self._efforts, self._committed = [], {}, time.monotonic()


def _lines(result: Stored) -> Iterable[tuple[str, str]]:
    if not isinstance(result, AuditResult):
        yield "find" if isinstance(result, FindResult) else result.command, result.to_json()
        return
    yield "audit", result.model_copy(update={"rows": [], "controls": []}).to_json()
    for kind, rows in (("rows", result.rows), ("controls", result.controls)):
        yield from ((kind, row.to_json()) for row in rows)


def stored_result(folder: FilePath) -> Stored | None:
    """The result with which the run last ended. Reading it takes no lock."""
    path = Path(folder, _FILE)
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run. Make one by adding --run to a command such as `tersest find`."
        )
    with closing(Database(path, _TABLES, VERSION)) as database:
        lines = database.read("SELECT kind, json FROM lines ORDER BY number")
    if not lines:
        return None
    if lines[0][0] in _WHOLE:
        return _WHOLE[lines[0][0]].model_validate(json.loads(lines[0][1]))
    result = AuditResult.model_validate(json.loads(lines[0][1]))
    for kind, text in lines[1:]:
        value = json.loads(text)
        getattr(result, kind).append((BadRow if "error" in value else AuditRow).model_validate(value))
    return result
