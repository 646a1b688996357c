"""(instruction, text) pairs, as chat JSONL."""

import json
from collections.abc import Iterator

from tersest.prompts.conversation import PLACEHOLDER
from tersest.results.audit import AuditResult, AuditRow
from tersest.results.base import Message

_FURTHEST = 0.5
"""A pair is near if at most this share of its text's characters would need an edit."""


def pair_lines(result: AuditResult) -> Iterator[str]:
    for row in result.rows:
        if not isinstance(row, AuditRow):
            continue
        text, found = row.target.text, row.likelier or row.witness or row.near
        distance = 0 if row.witness or not row.near else row.near.distance
        if found is None or distance > _FURTHEST * len(text):
            continue
        asked = found.prompt if row.space.given is None else f"{row.space.given}\n{found.prompt}"
        turns = row.space.messages or [Message(role="user", content=PLACEHOLDER)]
        messages = [
            {"role": turn.role, "content": turn.content.replace(PLACEHOLDER, asked)} for turn in turns
        ]
        prefill = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        yield json.dumps(
            {
                "messages": [*messages, {"role": "assistant", "content": prefill + text}],
                "kind": "exact" if row.witness else "near",
                "match": row.target.kind,
                "output": found.output,
                "distance": distance,
                "model": row.space.model,
                "row": row.row,
            }
        )
