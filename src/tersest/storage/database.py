"""A versioned SQLite file whose every write is one transaction."""

import sqlite3
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tersest.errors import StorageError

COMMIT_SECONDS = 2.0
_WAIT_SECONDS = 60


class Database:
    def __init__(self, path: Path, tables: Sequence[str], version: int) -> None:
        self.path = path
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        try:
            self._prepare(tables, version)
        except BaseException:
            self.close()
            raise

    def _prepare(self, tables: Sequence[str], version: int) -> None:
        found = self.value("PRAGMA user_version")
        if found > version:
            raise StorageError(f"{self.path} has format {found}, which needs a newer Tersest.")
        if found == 0:
            self._use_write_ahead_log()
            with self.transaction() as connection:
                for table in tables:
                    connection.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                connection.execute(f"PRAGMA user_version = {version}")

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this one lock, which another process may hold while it makes the file.
        deadline = time.monotonic() + _WAIT_SECONDS
        with self._explained():
            while True:
                try:
                    self._connection.execute("PRAGMA journal_mode = WAL")
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        return next((row[0] for row in self.read(query, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(f"Cannot use {self.path}: {cause}.") from error


def packed(tokens: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(tokens)}i", *tokens)
