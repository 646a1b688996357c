"""The replies that a run has had from servers, and its bill, so that a resume pays for nothing twice."""

import zlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from tersest.results.base import Bill
from tersest.storage.database import Database, sealed
from tersest.storage.mending import open_mended

_TABLES = (
    "replies (key BLOB PRIMARY KEY, json BLOB, seal INTEGER)",
    "bill (only INTEGER PRIMARY KEY, json TEXT, seal INTEGER)",
)


class StoredReplies:
    """A key is a hash of the question. The file is made only once a server is used."""

    def __init__(self, folder: Path, may_upgrade: Callable[[], bool] = lambda: True) -> None:
        """A server is probed before a resume is checked, which must leave an old run as it was."""
        self._path, self._may_upgrade = folder / "replies.sqlite", may_upgrade
        self._unwritten: dict[bytes, str] = {}
        self.notices: list[str] = []

    @cached_property
    def _database(self) -> Database:
        return open_mended(self._path, _TABLES, self.notices, vital=["bill"])

    def recall(self, key: bytes) -> str | None:
        if key in self._unwritten:
            return self._unwritten[key]
        found = self._database.value("SELECT json FROM replies WHERE key = ?", key)
        return self._database.parsed(zlib.decompress, found).decode() if found else None

    def keep(self, key: bytes, reply: str) -> None:
        self._unwritten[key] = reply

    def bill(self) -> Bill:
        found = self._database.value("SELECT json FROM bill")
        return self._database.parsed(Bill.model_validate_json, found) if found else Bill()

    def commit(self, bill: Bill) -> None:
        rows = ((key, zlib.compress(reply.encode(), 1)) for key, reply in self._unwritten.items())
        database = self._database
        if database.upgrading and not self._may_upgrade():
            return
        with database.transaction() as connection:
            known = sum(
                database.value("SELECT COUNT(*) FROM replies WHERE key = ?", key) for key in self._unwritten
            )
            connection.executemany("REPLACE INTO replies VALUES (?, ?, ?)", sealed(rows))
            connection.executemany(
                "REPLACE INTO bill VALUES (?, ?, ?)", sealed([(0, bill.model_dump_json())])
            )
            database.tally(
                {"bill": 1, "replies": database.tallies.get("replies", 0) + len(self._unwritten) - known}
            )
        self._unwritten = {}

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()
