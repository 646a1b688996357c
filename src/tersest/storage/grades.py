"""What a run on a data set has paid for: each prompt that was tried, and what it got on each row."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tersest.storage.database import Database

VERSION = 1
_TABLES = (
    "prompts (id INTEGER PRIMARY KEY, text TEXT UNIQUE, strategy TEXT)",
    "grades (prompt INTEGER, row INTEGER, json TEXT, PRIMARY KEY (prompt, row)) WITHOUT ROWID",
)


class GradeStore(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "grades.sqlite", _TABLES, VERSION)
        self._grades: dict[tuple[str, int], Any] = {}
        self._strategies: dict[str, str] = {}

    def keep(self, prompt: str, row: int, grade: Any) -> None:
        self._grades[prompt, row] = grade

    def keep_entry(self, prompt: str, strategy: str) -> None:
        self._strategies[prompt] = strategy

    def grades(self) -> Iterator[tuple[str, int, Any]]:
        texts = dict(self.read("SELECT id, text FROM prompts"))
        for prompt, row, grade in self.read("SELECT prompt, row, json FROM grades"):
            yield texts[prompt], row, json.loads(grade)

    def entries(self) -> list[tuple[str, str]]:
        """The prompts that entered the race, in order, each with the strategy that proposed it."""
        return self.read("SELECT text, strategy FROM prompts WHERE strategy NOT NULL ORDER BY id")

    def commit(self) -> None:
        with self.transaction() as connection:
            texts = dict.fromkeys([*self._strategies, *(text for text, _ in self._grades)])
            connection.executemany("INSERT OR IGNORE INTO prompts (text) VALUES (?)", zip(texts))
            connection.executemany(
                "UPDATE prompts SET strategy = ?2 WHERE text = ?1", self._strategies.items()
            )
            connection.executemany(
                "REPLACE INTO grades SELECT id, ?, ? FROM prompts WHERE text = ?",
                ((row, json.dumps(grade), text) for (text, row), grade in self._grades.items()),
            )
        self._grades, self._strategies = {}, {}
