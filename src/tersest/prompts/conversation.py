"""The turns around a prompt, from --system or --messages."""

import os
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tersest.errors import InputError
from tersest.files import first_fault, read_json
from tersest.options.base import checked_text
from tersest.results.base import Message

PLACEHOLDER = "{prompt}"


def conversation(system: str | None, messages: Any) -> list[Message] | None:
    """None if the user asked for nothing, which leaves the model's own frame."""
    if messages is not None:
        turns = _turns(read_json(messages) if isinstance(messages, str | os.PathLike) else messages)
    elif system is not None:
        turns = [Message(role="system", content=system), Message(role="user", content=PLACEHOLDER)]
    else:
        return None
    count = sum(checked_text(turn.content, f"{turn.role} turn").count(PLACEHOLDER) for turn in turns)
    if count != 1:
        raise InputError(
            f"The conversation must hold {PLACEHOLDER} exactly once, but holds it {count} times."
        )
    return turns


def _turns(value: Any) -> list[Message]:
    if isinstance(value, dict):
        value = _lowered(value).get("messages", [value])
    if isinstance(value, list):
        value = [_lowered(turn) if isinstance(turn, dict) else turn for turn in value]
    try:
        turns = TypeAdapter(list[Message]).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f'The conversation must be a list of turns with "role" and "content" ({first_fault(error)}).'
        ) from None
    return [
        Message(role=checked_text(turn.role, "role").strip().lower(), content=turn.content) for turn in turns
    ]


def _lowered(record: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in record.items()}
