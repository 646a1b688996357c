"""A row's optional columns, and how its context joins its text."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import regex

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.prompts.vocabulary import Vocabulary
from tersest.segments import UNSPACED, splits_a_grapheme
from tersest.tables.columns import folded, listing
from tersest.tables.rows import is_blank

_UNSPACED = regex.compile(rf"{UNSPACED}|[\u0e00-\u0eff\u3000-\u30ff\uff00-\uffef]")
_LONGEST_TOKEN = 64
"""In characters, as a bound on how much of a context is worth spelling."""


class Joined(NamedTuple):
    tokens: Tokens
    first: int
    """The text's first token. Those before it are the context's."""
    cut: bool = False

    def keeping(self, most: int) -> "Joined":
        lost = max(0, self.first - max(0, most))
        return Joined(self.tokens[lost:], self.first - lost, self.cut or lost > 0)


def cell(others: Mapping[str, Any], name: str | None) -> str:
    """Empty if the row has nothing in that column."""
    keys = [key for key in others if folded(key) == folded(name)] if name is not None else []
    values = [others[key] for key in keys if not is_blank(others[key])]
    if len(values) > 1:
        raise InputError(f"It has the column {name!r} twice.")
    if values and isinstance(values[0], list | dict | bool):
        raise InputError(f"Its {name!r} is a value of type {type(values[0]).__name__}, not text.")
    return str(values[0]) if values else ""


def require_column(rows: Iterable[Mapping[str, Any]], name: str | None, flag: str) -> None:
    names = list(dict.fromkeys(key for others in rows for key in others)) if name is not None else []
    if name is not None and folded(name) not in map(folded, names):
        rest = f"Beside the text's, its columns are {listing(names)}" if names else "It has only texts"
        raise InputError(f"{flag} names {name!r}, but the file has no such column. {rest}.")


def joined(vocabulary: Vocabulary, context: str, written: str, text: str, most: int) -> Joined:
    """`text` is `written`, perhaps trimmed. A space joins the two, unless they have one or use none."""
    tail, joint = context[-most * _LONGEST_TOKEN :], written[: written.index(text)]
    meeting = tail[-1] + written[0]
    if not (any(map(str.isspace, meeting)) or _UNSPACED.search(meeting) or splits_a_grapheme(meeting, 1)):
        joint = " "
    tokens, owed = vocabulary.spell(tail + joint + text), len(text.encode())
    first = len(tokens)
    while first and owed > 0:
        first -= 1
        owed -= len(vocabulary.pieces[tokens[first]])
    return Joined(tokens, first, len(tail) < len(context)).keeping(most)
