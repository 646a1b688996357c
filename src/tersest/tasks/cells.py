"""Cells that hold more than one text: a chat, a history, or a list of answers."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tersest.tables.columns import folded
from tersest.tables.rows import Unusable, as_text, is_blank
from tersest.tasks.prompt_file import MAX_TURNS, ROLES, Turn

_ROLES = {role: role for role in ROLES} | {"human": "user", "gpt": "assistant", "model": "assistant"}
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
    return {folded(key): item for key, item in value.items()} if isinstance(value, Mapping) else {}


def label_text(role: str, value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool) else as_text(role, value)


def answers_in(value: Any) -> list[Any]:
    """One answer, a list of them, or SQuAD's {"text": [...]}."""
    value = members(value).get("text", value)
    listed = [item for item in value if not is_blank(item)] if isinstance(value, list | tuple) else [value]
    return listed or [None]


def is_chat(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(members(t).keys() & {"role", "from"} for t in value)


def chat_turns(value: Any) -> list[Turn]:
    """OpenAI's role and content, or ShareGPT's from and value. An empty system turn is left out."""
    if not isinstance(value, list | tuple) or not value:
        raise Unusable('the chat is not a list of turns, each with a "role" and a "content"')
    if len(value) > MAX_TURNS:
        raise Unusable(f"the chat has more than the limit of {MAX_TURNS:,} turns")
    turns = []
    for number, turn in enumerate(map(members, value), 1):
        role, content = turn.get("role") or turn.get("from"), turn.get("content") or turn.get("value")
        if folded(role) not in _ROLES or turn.get("tool_calls"):
            has = "calls a tool" if turn.get("tool_calls") else f"has the role {role!r:.40}"
            raise Unusable(f"turn {number} {has}, and only the text of {', '.join(ROLES)} turns is read")
        if isinstance(content, list | tuple):
            parts = [members(part).get("text") for part in content]
            if not all(isinstance(part, str) for part in parts):
                raise Unusable(f"turn {number} has a part that is not text")
            content = "\n".join(map(str, parts))
        if folded(role) != "system" or not is_blank(content):
            turns.append(Turn(_ROLES[folded(role)], as_text(f"content of turn {number}", content)))
    return turns


def history_turns(value: Any) -> list[Turn]:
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
