"""Prompts that merely say the word that was looked for."""

import re
from collections.abc import Iterable

from tersest.results.base import Target, Witness


def echoed(target: Target, witnesses: Iterable[Witness], text: str) -> str | None:
    """The word by which the target accepted one of the witnesses' outputs, if `text` holds it."""
    if target.kind not in ("regex", "contains"):
        return None
    matched = {_last_match(each.output, target.text.lower()) for each in witnesses}
    return next((word for word in _words(text) if word in matched), None)


def _last_match(output: str, sought: str) -> str | None:
    """Such an output ends where it first matched, or a word later. A short word may be anywhere by chance."""
    *_, before, last = "", "", *_words(output)
    word = before if before and before in sought and last not in sought else last
    return word if len(word) > 2 else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
