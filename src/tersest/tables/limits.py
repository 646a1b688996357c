"""How much is read before a source is refused."""

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from tersest.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_LINES = 10_000_000
MAX_CELLS = 20_000_000
MAX_NESTING = 100

T = TypeVar("T")


def check_count(count: int, limit: int, things: str, origin: str) -> None:
    if count > limit:
        raise InputError(f"{origin} has more than the limit of {limit:,} {things}. Split it.")


def check_size(size: int, origin: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{origin} holds more than the limit of {MAX_BYTES >> 20} MB. Split it.")


def limited(rows: Iterable[T], origin: str) -> list[T]:
    taken = list(islice(rows, MAX_ROWS + 1))
    check_count(len(taken), MAX_ROWS, "rows", origin)
    return taken
