"""Finding a prompt in a row's text, whatever the white space and however its placeholders were filled."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from tersest.segments import terms
from tersest.tasks import templates
from tersest.tasks.pairs import Pair
from tersest.tasks.shapes import PLACE_NAMES
from tersest.tasks.templates import Dialect, TemplateFault

_UNMISTAKABLE_WORDS = 8
_CLOSING = tuple(".!?:\u3002\uff01\uff1f\uff1a")
_BLANK = re.compile("\0([^\0]*)\0")


class Copy(NamedTuple):
    before: str
    after: str
    filled: dict[str, str]
    """What stands where the prompt has a placeholder that no column fills. The query is under "query"."""


def squeezed(text: str) -> str:
    return "".join(text.split())


@lru_cache(256)
def is_short(text: str) -> bool:
    """Whether it could be in a row by chance."""
    return len(terms(text)) < _UNMISTAKABLE_WORDS


class Sought:
    """The text of a prompt, or of one of its turns."""

    def __init__(self, text: str, dialect: Dialect) -> None:
        self.text, self._dialect = text, dialect
        edges = [0, *(edge for tag in templates.tags(text, dialect) for edge in tag.span()), len(text)]
        literals = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        self.words = " ".join(terms(" ".join(literals)))
        self._opening = terms(literals[0])[:1]
        self._rendered: dict[str, list[str]] = {}

    def copy_in(self, text: str, pair: Pair) -> Copy | None:
        if not text or not all(word in text for word in self._opening):  # rendering each row is slow
            return None
        given = {
            name: value for name, value in {**pair.others, **pair.values}.items() if name != pair.query_name
        }
        if (key := repr(given)) not in self._rendered:
            self._rendered[key] = list(dict.fromkeys(self._forms(given, pair.query_name)))
        return next(filter(None, (_found(text, form) for form in self._rendered[key])), None)

    def _forms(self, given: dict[str, object], query_name: str) -> Iterator[str]:
        """The text as a row's columns fill it, with a blank for each name that they leave open."""
        blanks = {
            name: "\0query\0" if name in (*PLACE_NAMES, query_name) else f"\0{name}\0"
            for name in templates.names(self.text, self._dialect)
        }
        for values in (given, {name: value for name, value in given.items() if value != ""}):
            with suppress(TemplateFault):
                yield templates.fill(self.text, blanks | values, dialect=self._dialect)
        yield self.text  # logged before it was filled


@lru_cache(256)
def _found(text: str, form: str) -> Copy | None:
    parts, bare = _BLANK.split(form), squeezed(text)
    names, spans, at = parts[1::2], [], 0
    for index, literal in enumerate(map(squeezed, parts[::2])):
        closes_query = index == len(names) and names[-1:] == ["query"]  # which may hold that text too
        start = bare.rfind(literal, at) if closes_query else bare.find(literal, at)
        if start < 0:
            return None
        spans.append((start, at := start + len(literal)))
    if not any(start < end for start, end in spans):
        return None
    ends = [0, *accumulate(map(len, text.split()))]

    def place(count: int) -> int:
        """Where the text's next character stands, after so many that are no white space."""
        words = bisect_right(ends, count) - 1
        return len(text) - len("".join(text.split(None, words)[words:])) + count - ends[words]

    before, after = text[: place(spans[0][0])], text[place(at - 1) + 1 :]
    if is_short(" ".join(parts[::2])) and not _stands_alone(before, form, after):
        return None
    gaps = zip(names, spans, spans[1:], strict=False)
    filled = {name.casefold(): text[place(left[1]) : place(right[0])].strip() for name, left, right in gaps}
    return Copy(before, after, filled)


def _stands_alone(before: str, form: str, after: str) -> bool:
    """Whether it is whole sentences or lines."""
    opens = not before.strip() or before.rstrip(" \t").endswith(("\n", *_CLOSING))
    return opens and (after.lstrip(" \t\r")[:1] in ("", "\n") or form.rstrip().endswith(_CLOSING))
