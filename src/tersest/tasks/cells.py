"""The texts in a row's cells: a label, a list of answers, a passage, or a question that is an object."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from tersest.shown import cell_text
from tersest.tables.cells import members, structure
from tersest.tables.rows import as_text, is_blank, json_safe

_STEM_NAMES = ("messages", "stem", "question", "query", "text", "input", "prompt")


def is_empty(value: Any) -> bool:
    return is_blank(value) or value in ([], (), {})


def label_text(role: str, value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool) else as_text(role, value)


def answers_in(value: Any) -> list[Any]:
    """One answer, a list of them, or SQuAD's {"text": [...]}."""
    value = members(value).get("text", value)
    listed = [item for item in value if not is_blank(item)] if isinstance(value, list | tuple) else [value]
    return listed or [None]


def reply_in(value: Any) -> Any:
    """The turn in a logged response of OpenAI's. Any other value stays as it is."""
    match structure(value):
        case {"choices": [{"message": turn}, *_]} | {"message": {"role": _} as turn}:
            return turn
    return value


def passage_text(name: str, value: Any) -> str:
    """A list of passages gives a paragraph for each, and an object its JSON."""
    if isinstance(listed := structure(value), list | tuple) and all(isinstance(each, str) for each in listed):
        value = "\n\n".join(listed)
    if isinstance(value, Mapping | list | tuple | bool):
        value = cell_text(json_safe(value))
    return "" if is_blank(value) else as_text(f"column {name!r:.60}", value).strip()


def unpacked(cells: Mapping[str, Any], column: str, answer_names: Collection[str]) -> Mapping[str, Any]:
    """Where `column` is an object, its question takes its place, and each other member is `column.member`."""
    own = members(structure(cell := cells.get(column)))
    if not own or (isinstance(cell, str) and not own.keys() & {"stem", "messages"}):  # other JSON is a query
        return cells
    if stem := next((name for name in _STEM_NAMES if name in own), None):
        question = own.pop(stem)
    else:  # the whole object is the question, but for what would give it away
        question = cell_text(json_safe({key: own.pop(key) for key in list(own) if key not in answer_names}))
    return {**cells, column: question} | {f"{column}.{key}": item for key, item in own.items()}
