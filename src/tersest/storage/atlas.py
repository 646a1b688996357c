"""What sweeps have learnt about each model and frame, whatever their targets were."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from tersest.errors import StorageError
from tersest.results.tools import AtlasEntry
from tersest.storage.database import COMMIT_SECONDS, Database, packed

VERSION = 1
DEFAULT_LIMIT = 2**30
_TABLES = (
    "settings (name TEXT PRIMARY KEY, value)",
    "pages (key BLOB PRIMARY KEY, model TEXT, dtype TEXT, frame_tokens INTEGER, used REAL)",
    "outputs (page BLOB, prompt BLOB, tokens BLOB, margins BLOB, PRIMARY KEY (page, prompt)) WITHOUT ROWID",
    "nuclei (page BLOB, temperature REAL, parent BLOB, whole_at REAL, children BLOB, "
    "PRIMARY KEY (page, temperature, parent))",
)
CHILD = np.dtype([("id", "<i4"), ("need", "<f8"), ("floor", "<f8")])


def usual_path() -> Path:
    return Path(os.environ.get("TERSEST_CACHE_DIR") or platformdirs.user_cache_dir("tersest"), "atlas.sqlite")


class Atlas(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path, _TABLES, VERSION)

    @property
    def limit(self) -> int:
        return next(
            (int(n) for (n,) in self.read("SELECT value FROM settings WHERE name = 'limit'")), DEFAULT_LIMIT
        )

    @property
    def size(self) -> int:
        pages, free, size = (
            self.read(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def set_limit(self, limit: int) -> None:
        with self.transaction() as connection:
            connection.execute("REPLACE INTO settings VALUES ('limit', ?)", (limit,))
            self.make_room(connection, 0)
        self._shrink()

    def clear(self) -> None:
        with self.transaction() as connection:
            for table in ("outputs", "nuclei", "pages"):
                connection.execute(f"DELETE FROM {table}")
        self._shrink()

    def entries(self) -> list[AtlasEntry]:
        found = self.read(
            "SELECT model, dtype, frame_tokens, (SELECT COUNT(*) FROM outputs WHERE page = key), "
            "datetime(used, 'unixepoch') FROM pages ORDER BY used DESC"
        )
        return [AtlasEntry(**dict(zip(AtlasEntry.model_fields, values, strict=True))) for values in found]

    def make_room(self, connection: Connection, needed: int, spared: bytes = b"") -> bool:
        """Drop the pages that were used longest ago until `needed` more bytes fit, if that can be done."""
        for (key,) in self.read("SELECT key FROM pages WHERE key != ? ORDER BY used", spared):
            if self.size + needed <= self.limit:
                break
            for table, column in (("outputs", "page"), ("nuclei", "page"), ("pages", "key")):
                connection.execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))
        return self.size + needed <= self.limit

    def _shrink(self) -> None:
        self.read("VACUUM")
        self.read("PRAGMA wal_checkpoint(TRUNCATE)")


class Page:
    """One model and frame. It only saves work, so any failure turns it off with a `notice`."""

    def __init__(self, path: Path, identity: bytes, model: str, dtype: str, frame_tokens: int) -> None:
        self._key, self._label = hashlib.sha256(identity).digest()[:12], (model, dtype, frame_tokens)
        self._outputs: list[tuple[Any, ...]] = []
        self._nuclei: list[tuple[Any, ...]] = []
        self._flushed = time.monotonic()
        self._atlas: Atlas | None = None
        self.notice: str | None = None
        with self._optional():
            self._atlas = Atlas(path)

    def output(self, prompt: Sequence[int]) -> tuple[list[int], list[float]]:
        """The greedy tokens known so far, and the margin by which each won."""
        query = "SELECT tokens, margins FROM outputs WHERE page = ? AND prompt = ?"
        for tokens, margins in self._read(query, packed(prompt)):
            return np.frombuffer(tokens, "<i4").tolist(), np.frombuffer(margins, "<f4").tolist()
        return [], []

    def keep_output(self, prompt: Sequence[int], tokens: list[int], margins: list[float]) -> None:
        self._outputs.append((self._key, packed(prompt), packed(tokens), np.array(margins, "<f4").tobytes()))
        self._flush_if_due()

    def nucleus(self, temperature: float, parent: Sequence[int]) -> tuple[NDArray[Any], float]:
        """The likeliest children known, and a rho at which they are all there are, or 0."""
        query = "SELECT children, whole_at FROM nuclei WHERE page = ? AND temperature = ? AND parent = ?"
        for children, whole_at in self._read(query, temperature, packed(parent)):
            return np.frombuffer(children, CHILD), whole_at
        return np.empty(0, CHILD), 0.0

    def keep_nucleus(
        self, temperature: float, parent: Sequence[int], children: NDArray[Any], whole_at: float
    ) -> None:
        self._nuclei.append((self._key, temperature, packed(parent), whole_at, children.tobytes()))
        self._flush_if_due()

    def flush(self) -> None:
        outputs, nuclei, self._outputs, self._nuclei = self._outputs, self._nuclei, [], []
        self._flushed = time.monotonic()
        if self._atlas is None:
            return
        needed = sum(40 + len(row[1]) + 2 * len(row[2]) for row in outputs) + sum(
            60 + len(row[4]) for row in nuclei
        )
        with self._optional(), self._atlas.transaction() as connection:
            connection.execute(
                "REPLACE INTO pages VALUES (?, ?, ?, ?, ?)", (self._key, *self._label, time.time())
            )
            if not self._atlas.make_room(connection, needed, spared=self._key):
                self.notice = "The atlas is at its size limit, so new work is not kept. See `tersest atlas`."
                return
            # Another process may have gone further with the same prompt.
            connection.executemany(
                "INSERT INTO outputs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET tokens = excluded.tokens, "
                "margins = excluded.margins WHERE length(excluded.tokens) >= length(tokens)",
                outputs,
            )
            connection.executemany(
                "INSERT INTO nuclei VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET children = excluded.children, whole_at = excluded.whole_at "
                "WHERE length(excluded.children) >= length(children)",
                nuclei,
            )

    def close(self) -> None:
        self.flush()
        if self._atlas is not None:
            self._atlas.close()
            self._atlas = None

    def _flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > COMMIT_SECONDS:
            self.flush()

    def _read(self, query: str, *values: Any) -> list[Any]:
        with self._optional():
            return self._atlas.read(query, self._key, *values) if self._atlas else []
        return []

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            self.notice = f"{error} The run goes on without it."
            if self._atlas is not None:
                self._atlas.close()
            self._atlas = None
