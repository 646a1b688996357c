"""Ever longer beginnings of a prompt. Each is a file of the same format, with its template's tags whole."""

import re
from collections.abc import Iterator
from itertools import accumulate

from tersest.tasks.prompt_file import PromptFile, parse
from tersest.tasks.templates import Dialect, tags

_ONLY_TEXT = re.compile(r"\{#|\{%-?\s*raw|\{\{!")


def beginnings(prompt: str) -> list[str]:
    """None of its words, and the first eighth, quarter and half, then all."""
    file = parse(prompt)
    starts = [_word_starts(part.content, file.dialect) for part in file.parts]
    total = sum(map(len, starts))
    cuts = (file.rewritten(list(_first(total * eighths // 8, file, starts))) for eighths in (0, 1, 2, 4))
    return list(dict.fromkeys([*cuts, prompt]))


def _first(words: int, file: PromptFile, starts: list[list[int]]) -> Iterator[str | None]:
    """Each part's content. A worked exchange stays or goes whole, so that the roles still take turns."""
    ends, roles = list(accumulate(map(len, starts))), [part.role for part in file.parts]
    for index, (role, content, _, whole) in enumerate(file.parts):
        asking = index - (role == "assistant")
        if asking >= 0 and roles[asking : asking + 2] == ["user", "assistant"]:
            templated = any(tags(part.content, file.dialect) for part in file.parts[asking : asking + 2])
            yield content if templated or ends[asking + 1] <= words else None
        elif ends[index] <= words:
            yield content
        elif whole:
            yield None
        else:
            kept = max(0, words - ends[index] + len(starts[index]))
            yield _up_to(content, starts[index][kept] if starts[index] else 0, file.dialect) or None


def _word_starts(text: str, dialect: Dialect) -> list[int]:
    inside = {place for tag in tags(text, dialect) for place in range(tag.start() + 1, tag.end())}
    return [word.start() for word in re.finditer(r"\S+", text) if word.start() not in inside]


def _up_to(text: str, end: int, dialect: Dialect) -> str:
    """Later tags stay, each after the last break that stood before it."""
    pieces = [text[:end].rstrip()]
    place = len(pieces[0])
    for tag in tags(text, dialect):
        if tag.start() >= end and not _ONLY_TEXT.match(tag[0]):
            gap = text[place : tag.start()]
            breaks = re.findall(r"\n[ \t]*", gap) or [(" " if any(map(str.isspace, gap)) else "")]
            pieces += [breaks[-1], tag[0]]
            place = tag.end()
    return "".join(pieces).strip()
