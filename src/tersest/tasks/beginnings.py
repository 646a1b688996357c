"""Ever longer beginnings of a prompt. Each is a file of the same format, with its template's tags whole."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from tersest.tasks.prompt_file import Turn, parse
from tersest.tasks.templates import PLACEHOLDER, TAG, is_jinja

_ONLY_TEXT = re.compile(r"\{#|\{%-?\s*raw")


def beginnings(prompt: str) -> list[str]:
    """None of its words, and the first eighth, quarter and half, then all."""
    file = parse(prompt)
    starts = [_word_starts(turn.content) for turn in file.turns]
    total = sum(map(len, starts))
    cuts = (
        file.rewritten(list(_first(total * eighths // 8, file.turns, starts))) for eighths in (0, 1, 2, 4)
    )
    return list(dict.fromkeys([*cuts, prompt]))


def _first(words: int, turns: Sequence[Turn], starts: list[list[int]]) -> Iterator[str | None]:
    """Each turn's content. A worked exchange stays or goes whole, so that the roles still take turns."""
    ends, roles = list(accumulate(map(len, starts))), [turn.role for turn in turns]
    for index, (role, content) in enumerate(turns):
        asking = index - (role == "assistant")
        if asking >= 0 and roles[asking : asking + 2] == ["user", "assistant"]:
            templated = any(_tags(turn.content) for turn in turns[asking : asking + 2])
            yield content if templated or ends[asking + 1] <= words else None
        elif ends[index] <= words:
            yield content
        else:
            kept = max(0, words - ends[index] + len(starts[index]))
            yield _up_to(content, starts[index][kept] if starts[index] else 0) or None


def _tags(text: str) -> list[re.Match[str]]:
    return list((TAG if is_jinja(text) else PLACEHOLDER).finditer(text))


def _word_starts(text: str) -> list[int]:
    inside = {place for tag in _tags(text) for place in range(tag.start() + 1, tag.end())}
    return [word.start() for word in re.finditer(r"\S+", text) if word.start() not in inside]


def _up_to(text: str, end: int) -> str:
    """Later tags stay, each after the last break that stood before it."""
    pieces = [text[:end].rstrip()]
    place = len(pieces[0])
    for tag in _tags(text):
        if tag.start() >= end and not _ONLY_TEXT.match(tag[0]):
            gap = text[place : tag.start()]
            breaks = re.findall(r"\n[ \t]*", gap) or [" " * any(map(str.isspace, gap))]
            pieces += [breaks[-1], tag[0]]
            place = tag.end()
    return "".join(pieces).strip()
