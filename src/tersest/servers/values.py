"""The values of a reply, held to their types. One taken loosely could refute a prompt that works."""

import math
from typing import Any, TypeVar

_Kind = TypeVar("_Kind")
_MOST = 2**31 - 1


def held(value: Any, kind: type[_Kind]) -> _Kind:
    if type(value) is not kind:
        raise TypeError
    return value


def optional(value: Any, kind: type[_Kind]) -> _Kind:
    """Null stands for an empty one."""
    return kind() if value is None else held(value, kind)


def count(value: Any, most: int = _MOST) -> int:
    if not 0 <= (number := held(value, int)) <= most:
        raise ValueError
    return number


def token_ids(values: Any) -> tuple[int, ...]:
    return tuple(map(count, held(values, list)))


def text(value: Any) -> str:
    """JSON can hold half a character, which cannot be stored or sent on."""
    return held(value, str).encode().decode()


def logprob(value: Any) -> float:
    """Servers write the logarithm of 0 as null, as -9999 or as the least float."""
    if value is not None and (type(value) not in (int, float) or not value < _MOST):
        raise ValueError
    return -math.inf if value is None else float(value)
