"""Rows that hold a conversation, in the forms that logs and fine-tuning sets use."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tersest.tables.cells import members, structure
from tersest.tables.columns import folded
from tersest.tables.rows import Unusable, as_text, is_blank, json_safe

CHAT_NAMES = ("messages", "conversations", "conversation")
MAX_TURNS = 2000
_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "function": "tool",
    "observation": "tool",
    "function_call": "call",
}

_READ = ("role", "from", "content", "value", "parts", "tool_calls", "function_call", "tool_call_id")


class ChatTurn(NamedTuple):
    """A turn that any chat template can show. A tool's call and its result are spelled out as text."""

    role: str
    content: str
    tool_message: dict[str, Any] | None = None
    """The same call or result as transformers takes it, for a template that knows tools."""


def is_chat(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(members(t).keys() & {"role", "from"} for t in value)


def row_turns(cells: Mapping[Any, Any]) -> list[ChatTurn] | None:
    """A row's whole conversation, from a list of turns or a prompt and its completion. None if it has none.

    Raises `Unusable` for one that cannot be read.
    """
    row = members(cells)
    if chat := next(filter(is_chat, (structure(row.get(name)) for name in CHAT_NAMES)), None):
        turns = chat_turns(chat)
    elif not (is_blank(row.get("prompt")) or is_blank(row.get("completion"))):
        turns = [
            *_side(row["prompt"], "user", "prompt"),
            *_side(row["completion"], "assistant", "completion"),
        ]
    else:
        return None
    if is_blank(system := row.get("system")):
        return turns
    return [ChatTurn("system", as_text("system text", system)), *turns]


def _side(cell: Any, role: str, name: str) -> list[ChatTurn]:
    return chat_turns(chat) if is_chat(chat := structure(cell)) else [ChatTurn(role, as_text(name, cell))]


def chat_turns(value: Any) -> list[ChatTurn]:
    """OpenAI's or Anthropic's role and content, or ShareGPT's from and value."""
    if not isinstance(value, list | tuple) or not value:
        raise Unusable('the chat is not a list of turns, each with a "role" and a "content"')
    if len(value) > MAX_TURNS:
        raise Unusable(f"the chat has more than the limit of {MAX_TURNS:,} turns")
    return [turn for number, item in enumerate(value, 1) for turn in _read(members(item), f"turn {number}")]


def _read(turn: Mapping[str, Any], name: str) -> Iterator[ChatTurn]:
    given = turn.get("role") or turn.get("from")
    if (role := _ROLES.get(folded(given))) is None:
        raise Unusable(f"{name} has the role {given!r:.40}, and not system, user, assistant or tool")
    content = next((turn[key] for key in ("content", "value", "parts") if turn.get(key) is not None), None)
    if role == "tool":
        yield _result(content, turn.get("tool_call_id"), name)
        return
    calls = structure(turn.get("tool_calls") or turn.get("function_call") or [])
    if role == "call":
        role, calls, content = "assistant", structure(content), None
    calls = list(calls) if isinstance(calls, list | tuple) else [calls]
    if isinstance(content, list | tuple):
        # Anthropic's calls and results are parts of a turn. No template shows earlier reasoning.
        kinds = [members(part).get("type") for part in content]
        calls += (part for part, kind in zip(content, kinds, strict=True) if kind == "tool_use")
        results = [members(part) for part, kind in zip(content, kinds, strict=True) if kind == "tool_result"]
        yield from (_result(part.get("content"), part.get("tool_use_id"), name) for part in results)
        unspoken = ("tool_use", "tool_result", "thinking", "redacted_thinking")
        content = _joined([p for p, kind in zip(content, kinds, strict=True) if kind not in unspoken], name)
        if results and not content:
            return
    if calls:
        yield _calling(calls, "" if is_blank(content) else as_text(f"content of {name}", content), name)
    elif role != "system" or not is_blank(content):
        yield ChatTurn(role, as_text(f"content of {name}", content))


def _joined(parts: Any, name: str) -> str:
    texts = [part if isinstance(part, str) else members(part).get("text") for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise Unusable(f"{name} has a part that is not text")
    return "\n".join(map(str, texts))


def _calling(calls: list[Any], said: str, name: str) -> ChatTurn:
    listed = []
    for call in map(members, calls):
        function = members(call.get("function")) or call
        arguments = structure(function.get("arguments") or function.get("input") or {})
        called = {"name": as_text(f"tool's name in {name}", function.get("name"))}
        identity = {"id": json_safe(call["id"])} if call.get("id") else {}
        listed.append(
            identity | {"type": "function", "function": called | {"arguments": json_safe(arguments)}}
        )
    lines = [f"Tool call: {json.dumps(call['function'], ensure_ascii=False)}" for call in listed]
    message = {"role": "assistant", "content": said, "tool_calls": listed}
    return ChatTurn("assistant", "\n".join(filter(None, [said, *lines])), message)


def _result(content: Any, call: Any, name: str) -> ChatTurn:
    if isinstance(content, list | tuple) and all("type" in members(part) for part in content):
        content = _joined(content, name)
    content = json_safe("" if content is None else content)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    message = {"role": "tool", "content": text} | ({"tool_call_id": json_safe(call)} if call else {})
    return ChatTurn("user", f"Tool result: {text}", message)


def unread_keys(value: Any) -> list[str]:
    """The keys of a chat's turns that hold something, and that no turn shows."""
    turns = map(members, value) if is_chat(value) else ()
    return [key for turn in turns for key, item in turn.items() if key not in _READ and not is_blank(item)]


def history_turns(value: Any) -> list[ChatTurn]:
    """LLaMA-Factory's earlier (query, answer) rounds, or turns as a chat has them."""
    if is_blank(value) or value in ([], ()):
        return []
    if is_chat(value):
        return chat_turns(value)
    if not isinstance(value, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in value
    ):
        raise Unusable("the history is not a list of [query, answer] rounds")
    return chat_turns(
        [{"role": ("user", "assistant")[side], "content": pair[side]} for pair in value for side in (0, 1)]
    )
