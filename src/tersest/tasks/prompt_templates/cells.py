"""A cell of a table that has only text, such as a CSV, and the value that JSON would have in its place."""

from typing import Any, NamedTuple


class Cell(NamedTuple):
    text: str
    """What is printed, so that 007 and 1.50 stay as they are written."""
    value: Any
    """What a condition, a loop or a sum takes it for."""

    def __str__(self) -> str:
        return self.text
