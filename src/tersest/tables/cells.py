"""Cells that hold a list or an object."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tersest.tables.columns import folded

_LONGEST_LITERAL = 100_000


def structure(value: Any) -> Any:
    """A list or an object, also if a CSV holds it as JSON or as pandas writes it. Else the value itself."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    for read in (json.loads, _literal):
        try:
            if isinstance(found := read(value), list | dict):
                return found
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return value


def _literal(text: str) -> Any:
    # numpy writes no commas between texts, and Python would read them as one.
    if len(text) > _LONGEST_LITERAL or re.match(r"""\s*\[\s*('[^']*'|"[^"]*")\s+['"]""", text):
        return None
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        return ast.literal_eval(text.strip())


def members(value: Any) -> dict[str, Any]:
    """An object's members, by their names in lower case. Anything else has none."""
    if isinstance(value, str) or not isinstance(value, dict | Mapping):  # the last test is the slow one
        return {}
    return {folded(key): item for key, item in value.items()}
