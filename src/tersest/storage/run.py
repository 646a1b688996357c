"""A run's folder: its settings, every prompt that its sweep has closed, each target's effort, its result."""

import errno
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, get_args

import filelock

from tersest.errors import InputError, StorageError
from tersest.files import FilePath
from tersest.privacy import PRIVATE_FILE, PRIVATE_FOLDER
from tersest.results.audit import AuditResult
from tersest.results.effort import Effort, Limits, exceeds
from tersest.results.find import FindResult
from tersest.results.secrets import SecretsResult
from tersest.results.shrink import ShrinkResult, TaskResult
from tersest.results.suite import SuiteResult
from tersest.results.tasks import CertifyResult, DiagnoseResult, FitResult
from tersest.results.upgrades import EDITION
from tersest.storage import grades
from tersest.storage.database import COMMIT_SECONDS, NO_LOCKS, Database, Row, packed, sealed
from tersest.storage.inputs import Inputs, note_inputs
from tersest.storage.mending import open_mended
from tersest.storage.upgrades import Facts, upgrade

Stored = FindResult | AuditResult | SecretsResult | SuiteResult | TaskResult | CertifyResult
Completion = Literal["interrupted", "out of requests", "whole"]
"""How far the work on a result got, the least first."""
_WHOLE: dict[str, type[Stored]] = {
    "find": FindResult,
    "secrets": SecretsResult,
    "test": SuiteResult,
    "fit": FitResult,
    "shrink": ShrinkResult,
    "diagnose": DiagnoseResult,
    "certify": CertifyResult,
}
"""The results that are stored as one line, by its kind."""
_FILE = "run.sqlite"
_TABLES = (
    "facts (name TEXT PRIMARY KEY, json TEXT, seal INTEGER)",
    "closed (part INTEGER, length INTEGER, prompt BLOB, note TEXT, seal INTEGER, "
    "PRIMARY KEY (part, length, prompt)) WITHOUT ROWID",
    "efforts (part INTEGER, target INTEGER, json TEXT, seal INTEGER, PRIMARY KEY (part, target))",
    "lines (number INTEGER PRIMARY KEY, kind TEXT, json TEXT, seal INTEGER)",
)
_NOTES = ("reject", "capped", "accept", "undecided", "outside")
"""An audit's others are JSON."""
_SHOWN_CHARACTERS = 60
_WAY_OUT = "`tersest report` still shows its result. To search again, choose another --run."
_DERIVED = re.compile(
    r"added code|(its|their) hash|--max-(length|output|reasoning)|the template|the grading|how "
)
"""The settings that Tersest works out from the command, which two versions may do differently."""


def _forget_dependants(connection: Connection, damaged: set[str]) -> None:
    if "efforts" in damaged:  # a prompt that worked is closed only because its witness has been kept
        connection.execute("DELETE FROM closed WHERE note NOT IN ('reject', 'capped')")
    if "lines" in damaged:
        connection.execute("DELETE FROM lines")
        connection.execute("DELETE FROM facts WHERE name IN ('limits', 'ending')")


class Run:
    """A part is one model's share of the run. Only one process has a run open at a time."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder)
        self.inputs: Callable[[], Inputs] | None = None
        """They are noted with the first work that is saved."""
        self._lock = filelock.FileLock(self.folder / "lock", mode=PRIVATE_FILE)
        try:
            self.folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is using the run {folder}.") from None
        except NotImplementedError:
            raise InputError(f"Cannot use {folder} as a run's folder. {NO_LOCKS}") from None
        except OSError as error:
            advice = f" {NO_LOCKS}" if error.errno in (errno.ENOLCK, errno.ENOTSUP) else ""
            raise InputError(f"Cannot use {folder} as a run's folder: {error.strerror}.{advice}") from None
        self._notices: list[str] = []
        self._closed: list[tuple[int, int, bytes, str]] = []
        self._efforts: dict[tuple[int, int], Callable[[], Effort]] = {}
        self._committed = time.monotonic()
        with ExitStack() as self._closing:
            self._closing.callback(self._lock.release)
            self._database = open_mended(
                self.folder / _FILE, _TABLES, self._notices, ["facts"], _forget_dependants
            )
            self._closing.callback(self._database.close)
            self._saved = dict(self._database.read("SELECT name, json FROM facts"))
            self._facts = {name: json.dumps(value) for name, value in _facts_of(self._database).items()}
            if not self._saved and grades.any_in(self.folder):
                raise StorageError(
                    f"The run {folder} has lost its settings, so nothing says what its grades are of. "
                    f"Restore its {_FILE}, or choose another --run."
                )
            self._closing = self._closing.pop_all()
        self.hold_fact("edition", EDITION)

    def close(self) -> None:
        self._closing.close()

    @property
    def inherited(self) -> bool:
        """It began in format 1."""
        return self._database.inherited

    @property
    def is_current(self) -> bool:
        """Its main file is of today's format."""
        return not self._database.upgrading

    @property
    def notices(self) -> list[str]:
        """What the run cannot vouch for."""
        return [*(self.fact("doubts") or []), *self._notices, *filter(None, [self._bar()])]

    def _bar(self) -> str | None:
        if cause := self.fact("barred"):
            return (
                f"An earlier version of Tersest began the run {self.folder}. That version {cause}, so the "
                f"run cannot go on. {_WAY_OUT}"
            )
        return None

    def require_continuable(self, limits: Limits) -> None:
        """A run that cannot go on may still be asked for its result, under the limits that it ended with."""
        if (bar := self._bar()) and exceeds(limits, self.fact("limits")):
            raise InputError(bar)

    def doubt(self, notices: list[str]) -> None:
        """For good, since the work that is added now stays in the run."""
        if notices:
            self.hold_fact("doubts", list(dict.fromkeys((self.fact("doubts") or []) + notices)))

    def fact(self, name: str) -> Any:
        return json.loads(self._facts.get(name, "null"))

    def hold_fact(self, name: str, value: Any) -> None:
        """It is saved with the first work that rests on it, so a command that is refused leaves nothing."""
        self._facts[name] = json.dumps(value)

    def keep_fact(self, name: str, value: Any) -> None:
        self.hold_fact(name, value)
        self._write()

    def hold_to(self, name: str, settings: dict[str, Any]) -> None:
        """Record settings the first time, and afterwards refuse any others."""
        settings, recorded = json.loads(json.dumps(settings)), self.fact(name)
        if recorded is None:
            self.hold_fact(name, settings)
        elif differing := [key for key in recorded if recorded[key] != settings.get(key)]:
            was, now = (
                json.dumps(each.get(differing[0]))[:_SHOWN_CHARACTERS] for each in (recorded, settings)
            )
            raise self.refusal(f"{differing[0]} was {was}, and is now {now}")

    def refusal(self, change: str) -> InputError:
        if self.fact("upgraded") and _DERIVED.search(change.partition(" was ")[0]):
            return InputError(
                self._bar()
                or f"An earlier version of Tersest began the run {self.folder}, and {change}. If the command "
                f"and its files are as they were, the two versions read them differently. {_WAY_OUT}"
            )
        return InputError(
            f"The run {self.folder} has other settings: {change}. "
            "Repeat its command, with a larger limit if you like, or choose another --run."
        )

    def result(self) -> Stored | None:
        return _result_in(self._database)

    def efforts(self, part: int) -> dict[int, Effort]:
        found = self._database.read("SELECT target, json FROM efforts WHERE part = ?", part)
        return {target: self._database.parsed(Effort.model_validate_json, text) for target, text in found}

    def touch(self, part: int, target: int, effort: Callable[[], Effort]) -> None:
        """The effort is asked for at the next commit, so that it agrees with the prompts closed by then."""
        self._efforts[part, target] = effort

    def record(self, part: int, closed: Iterable[tuple[bytes, str]]) -> None:
        """Packed prompts, each with its note."""
        self._closed += [(part, len(prompt) // 4, prompt, note) for prompt, note in closed]

    def recall(self, part: int, prompt: Sequence[int]) -> str | None:
        query = "SELECT note FROM closed WHERE part = ? AND length = ? AND prompt = ?"
        note = self._database.value(query, part, len(prompt), packed(prompt))
        if note is not None and note not in _NOTES:
            self._database.parsed(json.loads, note)
        return None if note is None else str(note)

    def count(self, part: int) -> int:
        return int(self._database.value("SELECT COUNT(*) FROM closed WHERE part = ?", part))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._committed > COMMIT_SECONDS

    def outlasts(self, completion: Completion) -> bool:
        """Whether the stored result got further than one of this kind, and so is not to be replaced by it."""
        order = get_args(Completion)
        return order.index(self.fact("ending") or order[0]) > order.index(completion)

    def keep_result(self, result: Stored, completion: Completion, limits: Limits) -> None:
        self.hold_fact("ending", completion)
        self.hold_fact("limits", limits if completion == "whole" else None)
        self._write(result)

    def commit(self) -> None:
        if self._closed or self._efforts:
            self._write()
        self._committed = time.monotonic()

    def _write(self, result: Stored | None = None) -> None:
        database, facts = self._database, self._facts
        efforts = ((*map(int, key), effort().model_dump_json()) for key, effort in self._efforts.items())
        try:
            if self.inputs:
                note_inputs(self.folder, self.inputs())
                self.inputs = None
            with database.transaction() as connection:
                added = connection.executemany(
                    "INSERT OR IGNORE INTO closed VALUES (?, ?, ?, ?, ?)", sealed(self._closed)
                )
                database.tally({"closed": database.tallies.get("closed", 0) + max(0, added.rowcount)})
                changed = [(name, text) for name, text in facts.items() if self._saved.get(name) != text]
                connection.executemany("REPLACE INTO facts VALUES (?, ?, ?)", sealed(changed))
                connection.executemany("REPLACE INTO efforts VALUES (?, ?, ?, ?)", sealed(efforts))
                database.recount("facts", "efforts")
                if result is not None:
                    lines = ((number, *line) for number, line in enumerate(_lines(result), 1))
                    connection.execute("DELETE FROM lines")
                    connection.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", sealed(lines))
                    database.recount("lines")
        except StorageError as error:
            raise StorageError(
                f"{error} What was committed is safe: make room on the disk and repeat the command to resume."
            ) from error
        self._saved, self._closed, self._efforts = dict(facts), [], {}


def _facts_of(database: Database) -> Facts:
    def read(rows: Iterable[Row]) -> Facts:
        facts = {name: json.loads(text) for name, text in rows}
        upgrade(facts, had_checksums=not database.inherited)
        return facts

    return database.parsed(read, database.intact("SELECT * FROM facts"))


def _lines(result: Stored) -> Iterable[tuple[str, str]]:
    if not isinstance(result, AuditResult):
        yield next(name for name, kind in _WHOLE.items() if isinstance(result, kind)), result.to_json()
        return
    yield "audit", result.model_copy(update={"rows": [], "controls": []}).to_json()
    for kind, rows in (("rows", result.rows), ("controls", result.controls)):
        yield from ((kind, row.to_json()) for row in rows)


def stored_result(folder: FilePath, notices: list[str] | None = None) -> Stored | None:
    """The result with which the run last ended. Reading it takes no lock, and writes nothing.

    `notices` is given what the run cannot vouch for.
    """
    path = Path(folder, _FILE)
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run. Make one by adding --run to a command such as `tersest find`."
        )
    with closing(Database(path, _TABLES, reading=True)) as database, database.transaction("DEFERRED"):
        if database.version == 0 and not database.value("SELECT COUNT(*) FROM sqlite_master"):
            return None
        facts, result = _facts_of(database), _result_in(database)
        if notices is not None:
            notices += facts.get("doubts", [])
        if isinstance(result, AuditResult) and result.settings is None:
            result.settings = facts.get("audit settings")
        return result


def _result_in(database: Database) -> Stored | None:
    found, count = list(database.intact("SELECT * FROM lines ORDER BY number")), database.tallies.get("lines")
    if count is None or [row[0] for row in found] != list(range(1, count + 1)):
        raise StorageError(
            f"The result in {database.path} is damaged. Repeat the run's command to write it again."
        )
    return database.parsed(_result_of, [row[1:] for row in found])


def _result_of(lines: list[tuple[str, str]]) -> Stored | None:
    if not lines:
        return None
    if lines[0][0] in _WHOLE:
        return _WHOLE[lines[0][0]].model_validate(json.loads(lines[0][1]))
    result = json.loads(lines[0][1])
    for kind, text in lines[1:]:
        result[kind].append(json.loads(text))
    return AuditResult.model_validate(result)
