"""Replies that are right by what they come to: a final answer after some working, or a call of a tool."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tersest.prompts.vocabulary import readable
from tersest.tables.cells import structure
from tersest.targets.base import Target, Verdict
from tersest.tasks.worked import arrives_at

# A base model seldom stops. It goes on to a paragraph or a question of its own.
_MOVES_ON = re.compile(
    r"(?<=\S)[ \t]*\n(?:\s*\n(?!####)(?=[^#\s])|(?:Q|Question|Problem|User):)|####.*\S.*\n"
)


def _verdict(passed: bool) -> Verdict:
    return Verdict.ACCEPT if passed else Verdict.REJECT


class FinalAnswer(Target):
    """The state is the output so far."""

    def __init__(self, answer: str, base: bool) -> None:
        self.example: str = answer
        self._base = base

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        seen: bytes = state + data
        if self._base and (end := _MOVES_ON.search(text := readable(seen))):
            own = text[: end.end() if end[0].startswith("####") else end.start()]
            return _verdict(arrives_at(own, self.example, finished=True))
        return seen

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return _verdict(arrives_at(readable(state), self.example, stopped))


class ToolCalls(Target):
    """The reply holds the answer's calls and no others, as JSON inside any markers."""

    def __init__(self, answer: str) -> None:
        self._wanted = list(_calls(answer))

    def step(self, state: Any, data: bytes) -> bytes:
        return bytes(state + data)

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return _verdict(list(_calls(readable(state))) == self._wanted)


def _calls(text: str) -> Iterator[tuple[Any, Any]]:
    """Each call's name and arguments. Llama's templates call those parameters."""
    end = 0
    for opening in re.finditer(r'\{\s*"', text):
        with suppress(ValueError, RecursionError):
            if opening.start() >= end:
                found, stop = json.JSONDecoder().raw_decode(text, opening.start())
                if "name" in found:
                    end = stop
                    yield found["name"], structure(found.get("arguments") or found.get("parameters") or {})
