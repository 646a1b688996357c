"""A versioned SQLite file whose every write is one transaction, and whose every row has a checksum.

It keeps SQLite's rollback journal. A write-ahead log needs memory that every process shares, which a
network file system cannot give, and a folder in which even a reader may write.
"""

import shutil
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from tersest.errors import StorageError
from tersest.privacy import create_private
from tersest.storage.folders import close_to_others

VERSION = 2
"""Format 1 had no checksums."""
COMMIT_SECONDS = 2.0
SIDE_FILES = ("-journal", "-wal", "-shm")
_WAIT_SECONDS = 60
_FORMAT_IN_HEADER = slice(60, 64)
_TALLIES = "tallies (name TEXT PRIMARY KEY, count INTEGER, seal INTEGER)"
INHERITED = "rows of format 1"
_NO_LOCKS = (sqlite3.SQLITE_IOERR_LOCK, sqlite3.SQLITE_IOERR_RDLOCK, sqlite3.SQLITE_IOERR_SHMMAP)
NO_LOCKS = "Its file system may have no locks, like some network ones. Use a local disk."
Row = tuple[Any, ...]
_Value = TypeVar("_Value")


def seal(*values: Any) -> int:
    """The checksum of a row's key and value. They must have the types in which SQLite returns them."""
    return xxh3_64_intdigest(ascii(values).encode()) >> 1


def sealed(rows: Iterable[Row]) -> Iterator[Row]:
    return ((*row, seal(*row)) for row in rows)


class Database:
    def __init__(self, path: Path, tables: Sequence[str], reading: bool = False) -> None:
        """Each table's last column is its `seal`. If `reading`, the file must exist, and is left as it is.

        A file of format 1 is seen in today's format, but stays as it is until something is written.
        """
        self.path, self._tables, self._closing = path, {t.split()[0]: t for t in tables}, ExitStack()
        self.upgrading, self._may_be_open = False, not reading
        try:
            with self._explained():
                self._open_to_read() if reading else self._open_to_write()
        except BaseException:
            self.close()
            raise

    def _connect(self, path: Path | str, **more: Any) -> None:
        self._connection: sqlite3.Connection = sqlite3.connect(
            path, timeout=_WAIT_SECONDS, isolation_level=None, **more
        )
        self._closing.callback(self._connection.close)
        self._connection.text_factory = partial(str, encoding="utf-8", errors="replace")
        self._connection.create_function("seal_of", -1, seal, deterministic=True)
        (self.version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if self.version > VERSION:
            raise StorageError(f"{self.path} has format {self.version}, which needs a newer Tersest.")

    def _open_to_read(self) -> None:
        """SQLite would change a file of format 1, or one that crashed, so those are read through a copy."""
        with open(self.path, "rb") as file:
            first = int.from_bytes(file.read(_FORMAT_IN_HEADER.stop)[_FORMAT_IN_HEADER]) == 1
        try:
            if not (first or Path(f"{self.path}-wal").exists()):
                self._connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)
                return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise
        self.close()
        folder = self._closing.enter_context(TemporaryDirectory())
        for name in (self.path.name + side for side in ("", "-journal", "-wal")):
            if self.path.with_name(name).exists():
                shutil.copyfile(self.path.with_name(name), Path(folder, name))
        self._connect(Path(folder, self.path.name))
        if self.version == 1:
            self._bring_up_to_date()

    def _open_to_write(self) -> None:
        create_private(self.path)  # SQLite gives a journal the mode of its file
        self._connect(self.path)
        if self.version != VERSION:
            self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        connection = self._connection
        connection.execute("BEGIN IMMEDIATE")
        found = self.value("PRAGMA user_version")  # another process may have come first
        if found == 0 and self.value("SELECT COUNT(*) FROM sqlite_master"):
            raise StorageError(f"Cannot use {self.path}: it is damaged, or is not Tersest's.")
        if found != VERSION:
            connection.execute(f"CREATE TABLE {_TALLIES}")
            for name, table in self._tables.items():
                self._seal_all(name) if found == 1 else connection.execute(f"CREATE TABLE {table}")
            self.recount(*self._tables)
            self.tally({INHERITED: self.value("SELECT SUM(count) FROM tallies")})
            connection.execute(f"PRAGMA user_version = {VERSION}")
        self.version, self.upgrading = VERSION, found == 1
        if not self.upgrading:
            connection.commit()

    def keep_upgrade(self) -> None:
        if self.upgrading:
            with self._explained():
                self._connection.commit()
                self.upgrading = False
                self._connection.execute("PRAGMA journal_mode = DELETE")

    def _seal_all(self, table: str) -> None:
        columns = ", ".join(
            f'"{name}"' for (name,) in self.read("SELECT name FROM pragma_table_info(?)", table)
        )
        self._connection.execute(f"ALTER TABLE {table} ADD COLUMN seal INTEGER")
        self._connection.execute(f"UPDATE {table} SET seal = seal_of({columns})")

    def tally(self, counts: dict[str, int]) -> None:
        """Within a transaction, record how many rows tables have, so that a lost one is missed."""
        self._connection.executemany("REPLACE INTO tallies VALUES (?, ?, ?)", sealed(counts.items()))

    def recount(self, *tables: str) -> None:
        self.tally({table: self.value(f"SELECT COUNT(*) FROM {table}") for table in tables})

    @property
    def tallies(self) -> dict[str, int]:
        return dict(self.intact("SELECT * FROM tallies"))

    @property
    def inherited(self) -> bool:
        """It holds rows that format 1 wrote, and that had no checksum until it was first opened by this."""
        return self.tallies.get(INHERITED) != 0

    def intact(self, query: str, *values: Any) -> Iterator[Row]:
        """The whole rows of a table that a query finds, without their seals, and without the damaged ones."""
        with self._explained():
            for row in self._connection.execute(query, values):
                if row[-1] == seal(*row[:-1]):
                    yield row[:-1]

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        return next((row[0] for row in self.read(query, *values)), None)

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        if self._may_be_open:
            close_to_others(self.path.parent)
            self._may_be_open = False
        self.keep_upgrade()
        with self._explained(), self._connection:
            self._connection.execute(f"BEGIN {kind}")
            yield self._connection

    def parsed(self, parse: Callable[[Any], _Value], stored: Any) -> _Value:
        """A row may have been damaged while it was of format 1, before it had a checksum."""
        try:
            return parse(stored)
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
            raise StorageError(f"{self.path} is damaged. Restore it, or choose another --run.") from error

    def close(self) -> None:
        self._closing.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:  # SQLite's own message quoted the damage
            raise StorageError(f"Cannot use {self.path}: it is damaged.") from error
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            advice = f" {NO_LOCKS}" if getattr(error, "sqlite_errorcode", None) in _NO_LOCKS else ""
            raise StorageError(f"Cannot use {self.path}: {cause}.{advice}") from error


def packed(tokens: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(tokens)}i", *tokens)
