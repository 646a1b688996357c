"""Lists of turns, and what holds them: the bodies of requests to a model, and GitHub's .prompt.yml."""

from collections.abc import Iterator
from typing import Any

from tersest.errors import InputError
from tersest.tasks.prompt_formats import settings
from tersest.tasks.prompt_formats.base import Part, Turn, require_few_turns, role_named
from tersest.tasks.prompt_formats.documents import Language, Path, at, folded, key_in, member
from tersest.tasks.prompt_formats.structured import Slot, Structured, TurnList, text_at

SYSTEM_KEYS = ("system", "system_instruction", "instructions", "system_prompt", "system_message", "preamble")
TURN_KEYS = ("messages", "contents", "input", "prompt")
USER_KEYS = ("user", "user_prompt", "user_message", "template", "prompt", "input", "contents")
_CONTENT_KEYS = ("content", "parts")
_TEXT_TYPES = ("text", "inputtext", "outputtext")
_NO_TURNS = 'The prompt must be a list of turns, each with a "role" and a "content".'


def is_turn(record: Any) -> bool:
    """Whether it is meant as one, even if it is a broken one."""
    if isinstance(record, list):
        return len(record) == 2 and record[0] in ("system", "human", "user", "ai", "assistant")
    role = member(record, "role")
    named = isinstance(role, str) and len(role.split()) == 1
    return key_in(record, "parts") is not None or (
        role is not None and (named or key_in(record, "content") is not None)
    )


def turns_key(document: Any) -> Any:
    """The key of a request's list of turns."""
    for name in TURN_KEYS:
        records = member(document, name)
        if is_turn(records) or (isinstance(records, list) and any(map(is_turn, records))):
            return key_in(document, name)
    return None


def read(source: str, language: Language, document: Any) -> Structured:
    system = key_in(document, *SYSTEM_KEYS)
    asked = turns_key(document) or key_in(document, "messages") or key_in(document, *USER_KEYS)
    path: Path = () if isinstance(document, list) else (asked,)
    slots, turn_list, unshown = list[Slot](), None, list[str]()
    if system is not None and document[system]:
        # Gemini refuses an instruction that has no parts. Elsewhere the user's code may expect the key.
        last = (system,) if isinstance(document[system], dict) else None
        slots += _slots(document, (system,), "system", 0, last)
    if asked is not None and folded(asked) != "messages" and turns_key(document) is None:
        slots += _slots(document, path, "user" if system is not None else "", 1, None)
    elif asked is not None or isinstance(document, list):
        records = at(document, path)
        if not isinstance(records, list):
            raise InputError(_NO_TURNS)
        require_few_turns(len(records))
        for number, record in enumerate(records, 1):
            slots += _turn_slots(document, (*path, number - 1), number)
            if member(record, "tool_calls", "function_call"):
                unshown.append(f"the tool calls of turn {number}")
        turn_list = TurnList(path, len(records), _like(records[0])) if records else None
    if not slots:
        raise InputError(_NO_TURNS)
    if isinstance(document, dict):
        unshown += settings.unshown(document, (system, asked))
    return Structured(
        source=source,
        kind=language,
        parts=tuple(slot.part for slot in slots),
        slots=tuple(slots),
        turn_list=turn_list,
        unshown=tuple(unshown),
        is_request=member(document, "model") is not None,
    )


def _turn_slots(document: Any, path: Path, number: int) -> Iterator[Slot]:
    record = at(document, path)
    if isinstance(record, list) and len(record) == 2:
        role, content = record[0], 1
    else:
        role, content = member(record, "role"), key_in(record, *_CONTENT_KEYS)
        if role is None and key_in(record, "parts") is not None:  # Gemini's default
            role = "user"
    if role is None or content is None:
        raise InputError(f'Turn {number} of the prompt needs both a "role" and a "content".')
    role = role_named(role, number)
    if not record[content] and member(record, "tool_calls", "function_call"):
        raise InputError(f"Turn {number} of the prompt calls a tool, and only text can be shown. Remove it.")
    return _slots(document, (*path, content), role, number, path)


def _slots(document: Any, path: Path, role: str, number: int, last: Path | None) -> Iterator[Slot]:
    """Content is a text, a list of parts, or an object that holds either."""
    content, what = at(document, path), f"turn {number}" if number else "the system text"
    if (inner := key_in(content, *_CONTENT_KEYS)) is not None:
        content, path = content[inner], (*path, inner)
    listed = isinstance(content, list)
    for place in [(*path, index) for index in range(len(content))] if listed else [path]:
        block, text = at(document, place), place
        if isinstance(block, dict):
            kind, key = member(block, "type"), key_in(block, "text")
            is_text = key is not None if kind is None else folded(kind) in _TEXT_TYPES
            if is_text and key is None:
                raise InputError(f'A part of {what} of the prompt has no "text".')
            if is_text:
                text = (*place, key)
            elif listed and key_in(block, "cache_point") is not None:
                continue
            elif listed:
                name = kind or next(iter(block), "nothing")
                raise InputError(
                    f"The prompt has a part of type {name!r:.40} in {what}, and only text can be shown."
                )
        part = Part(role, text_at(document, text, f"content of {what}"), number)
        yield Slot(part, text, place if listed else None, last)


def _like(record: Any) -> Any:
    """How to write another turn in the manner of this one."""

    def written(turn: Turn) -> Any:
        if isinstance(record, list):
            return list(turn)
        if key_in(record, "parts") is not None:
            return {
                "role": "model" if turn.role == "assistant" else "user",
                "parts": [{"text": turn.content}],
            }
        blocks = member(record, "content")
        if isinstance(blocks, list) and not any(member(block, "type") for block in blocks):  # Bedrock's
            return {"role": turn.role, "content": [{"text": turn.content}]}
        return turn._asdict()

    return written
