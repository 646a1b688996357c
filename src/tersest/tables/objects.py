"""Rows that are bare texts or objects with keys: JSON, JSONL and Python's own."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tersest.errors import InputError
from tersest.tables.columns import Column, folded, header_cells, is_header, listing, positions
from tersest.tables.limits import MAX_NESTING, limited
from tersest.tables.rows import Row, SpelledNumber, bad_row, make_row

# A place and the value there, which is a Row if it could not be read.
Item = tuple[str, Any]


class _RepeatingObject(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    return value if len(value) == len(pairs) else _RepeatingObject(pairs)


_decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=SpelledNumber, strict=False).decode


def object_rows(items: Sequence[Item], columns: Sequence[Column], origin: str) -> list[Row]:
    spellings = dict.fromkeys(key for _, value in items if isinstance(value, Mapping) for key in value)
    names = list({folded(key): key for key in spellings}.values())
    wanted = positions(names, columns, origin) if names else {}
    role_by_name = {folded(names[index]): role for role, index in wanted.items()}
    roles = {key: role_by_name[folded(key)] for key in spellings if folded(key) in role_by_name}

    def row(place: str, value: Any) -> Row:
        if isinstance(value, Row):
            return value
        if not isinstance(value, Mapping):
            if len(columns) > 1:
                return bad_row(place, f"it is not an object with {' and '.join(c.role for c in columns)}")
            return make_row(place, {columns[0].role: value}, {})
        keys = [key for key in (*value, *getattr(value, "repeated", ())) if key in roles]
        texts = {roles[key]: value[key] for key in keys}
        if len(texts) < len(keys):
            return bad_row(place, f"it has a key twice, among {listing(keys)}")
        others = {key: item for key, item in value.items() if key not in roles}
        return make_row(place, dict.fromkeys(wanted) | texts, others, columns[0].raw)

    return [
        row(place, value)
        for place, value in items
        if not isinstance(value, Mapping) or (value and header_cells(value.values(), value) < 2)
    ]


def numbered_lines(lines: list[str], origin: str) -> list[Item]:
    return limited(((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()), origin)


def numbered_items(values: Any, origin: str) -> list[Item]:
    return [(f"item {number}", value) for number, value in enumerate(limited(values, origin), 1)]


def json_items(lines: list[str], columns: Sequence[Column], origin: str, one_per_line: bool) -> list[Item]:
    """JSON or JSONL, whichever it is. `one_per_line` is what its name claims."""
    filled = (number for number, line in enumerate(lines, 1) if line.strip())
    if (start := next(filled, None)) is None:
        return []
    first = lines[start - 1].strip()
    try:
        value = _decode("\n".join(lines))
    except (ValueError, RecursionError) as error:
        first_is_whole = not isinstance(_line("", first), Row)
        opens_document = first.startswith("[") or first.endswith(("[", "{"))
        if first_is_whole or (one_per_line and not opens_document):
            return [(place, _line(place, line)) for place, line in numbered_lines(lines, origin)]
        where = f"line {error.lineno} of " if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"Cannot read {where}{origin}: {_json_fault(error)}. Write one list, or one value a line."
        ) from None
    if isinstance(value, dict):
        lists = [key for key, item in value.items() if isinstance(item, list) and item]
        is_line = one_per_line and len(value) > 1 and next(filled, None) is None
        keys = [key for key in value if columns[0].raw or key not in lists]  # a chat is a list
        if lists and not is_line and not is_header(keys, columns):
            if len(lists) > 1 and columns[0].pools_lists:
                return numbered_items([item for key in lists for item in value[key]], origin)
            if len(lists) > 1:
                raise InputError(
                    f"{origin} holds several lists: {listing(lists)}. Keep the one with the rows."
                )
            value = value[lists[0]]
    return numbered_items(value, origin) if isinstance(value, list) else [(f"line {start}", value)]


def _line(place: str, line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError) as error:
        return bad_row(place, _json_fault(error))


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    if isinstance(error, RecursionError):
        return f"it is nested deeper than the limit of {MAX_NESTING} levels"
    return "it holds a number with too many digits"
