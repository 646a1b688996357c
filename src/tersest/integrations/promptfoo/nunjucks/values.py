"""JavaScript's values: how they print, compare and add up. Any mix of kinds not written here is refused."""

import datetime
import json
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from tersest.errors import InputError

UNDEFINED: Any = type("Undefined", (), {"__bool__": lambda self: False})()
SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
INHERITED = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(?:Locale)?String|valueOf"
)
"""What every object has, and the way from a template to any code."""
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_OTHER_NUMBER = re.compile(r"0[xXoObB]\w+|[+-]?Infinity")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}


class Unlike(InputError):
    """Its message names something that Nunjucks might render in another way."""


def kind(value: Any) -> str:
    if isinstance(value, datetime.date):
        return "a date that is not in quotes"
    names = {str: "a text", bool: "true or false", int: "a number", float: "a number", list: "a list"}
    return "an object" if isinstance(value, dict) else names.get(type(value), "a missing value")


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_missing(value: Any) -> bool:
    return value is None or value is UNDEFINED


def truthy(value: Any) -> bool:
    return isinstance(value, list | dict) or bool(value)


def units(text: str) -> memoryview:
    """JavaScript counts in UTF-16."""
    return memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H")


def narrow(text: str) -> str:
    """A text whose places are the same in Python and in JavaScript."""
    if len(units(text)) != len(text):
        raise Unlike("a place within a text that holds emoji or the like")
    return text


def entries(value: dict[str, Any]) -> list[tuple[str, Any]]:
    """Keys that are whole numbers come first, in order."""
    return sorted(value.items(), key=lambda item: int(item[0]) if _INDEX.fullmatch(item[0]) else math.inf)


def printed(value: Any) -> str:
    """As {{ value }} gives it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ",".join(map(printed, value))
    if isinstance(value, dict):
        return "[object Object]"
    return "" if is_missing(value) else stringified(value)


def joined(value: Any) -> str:
    """As it is beside a text under + or ~."""
    if is_missing(value):
        return "null" if value is None else "undefined"
    return printed(value)


def stringified(value: Any, indent: int = 0, margin: str = "\n") -> str:
    """As JSON.stringify gives it."""
    if is_number(value):
        if value and not 1e-6 <= abs(value) < 1e21:
            raise Unlike("a very large or very small number")
        return format(Decimal(repr(float(value) + 0.0)).normalize(), "f")  # adding 0 turns -0 into 0
    if isinstance(value, str | bool | None):
        return json.dumps(value, ensure_ascii=False)
    inner = margin + " " * indent
    if isinstance(value, list):
        ends, items = "[]", [stringified(item, indent, inner) for item in value]
    elif isinstance(value, dict):
        ends, colon = "{}", ": " if indent else ":"
        items = [stringified(key) + colon + stringified(item, indent, inner) for key, item in entries(value)]
    else:
        raise Unlike(kind(value))
    if indent and items:
        return ends[0] + inner + f",{inner}".join(items) + margin + ends[1]
    return ends[0] + ",".join(items) + ends[1]


def member(value: Any, key: Any) -> Any:
    if is_missing(value):
        return UNDEFINED
    if isinstance(value, dict) and (isinstance(key, str) or is_number(key)):
        if (name := printed(key)) in value or not INHERITED.fullmatch(name):
            return value.get(name, UNDEFINED)
    elif isinstance(value, str | list) and key == "length":
        return len(units(value) if isinstance(value, str) else value)
    elif isinstance(value, str | list) and is_number(key):
        items = narrow(value) if isinstance(value, str) else value
        return items[int(key)] if key == int(key) and 0 <= key < len(items) else UNDEFINED
    raise Unlike(f"the member {printed(key)!r:.40} of {kind(value)}")


def _as_number(value: Any) -> float:
    if isinstance(value, str) and not _OTHER_NUMBER.fullmatch(text := value.strip(SPACES)):
        return float(text) if _DECIMAL.fullmatch(text) else math.nan if text else 0.0
    if isinstance(value, int | float):
        return float(value)
    if is_missing(value):
        return 0.0 if value is None else math.nan
    raise Unlike(f"{kind(value)} as a number")


def _equal(left: Any, right: Any) -> bool:
    """Under ==, a text that meets a number is read as one."""
    if is_missing(left) or is_missing(right):
        return is_missing(left) and is_missing(right)
    if isinstance(left, str) and isinstance(right, str):
        return left == right
    return _as_number(left) == _as_number(right)


def _holds(whole: Any, part: Any) -> bool:
    if isinstance(whole, list) and isinstance(part, str | int | float):
        return any(item == part and kind(item) == kind(part) for item in whole)
    if isinstance(whole, str | dict) and isinstance(part, str) and not INHERITED.fullmatch(part):
        return part in whole
    if isinstance(whole, list) and part is UNDEFINED:
        return False
    raise Unlike(f"looking for {kind(part)} in {kind(whole)}")


def compared(left: Any, how: str, right: Any) -> bool:
    """`how` is Jinja's name for the operator."""
    if how in ("eq", "ne"):
        return _equal(left, right) == (how == "eq")
    if how in ("in", "notin"):
        return _holds(right, left) == (how == "in")
    if isinstance(left, str) and isinstance(right, str):
        return bool(_ORDERS[how](narrow(left), narrow(right)))
    return bool(_ORDERS[how](_as_number(left), _as_number(right)))


ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": math.fmod,
}


def calculated(left: Any, sign: str, right: Any) -> Any:
    if sign == "+" and (isinstance(left, str) or isinstance(right, str)):
        return joined(left) + joined(right)
    one, other = _as_number(left), _as_number(right)
    defined = math.isfinite(one + other) and (other or sign not in "/%")
    if defined and math.isfinite(result := ARITHMETIC[sign](one, other)):
        return result
    raise Unlike(f"{kind(left)} {sign} {kind(right)} that gives no number")
