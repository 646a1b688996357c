"""Words that no prompt may hold, however they are cased, spaced or accented."""

import unicodedata
from collections.abc import Iterable

import regex

from tersest.errors import InputError

_UNSEEN = regex.compile(r"[\p{M}\p{Default_Ignorable_Code_Point}]")
_SYMBOL = regex.compile(r"\p{S}")


def folded(text: str) -> str:
    """With no case, accents, invisible characters or compatibility forms."""
    if text.isascii():
        return text.lower()
    return _UNSEEN.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))


class Forbidden:
    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = sorted(set(words))
        self._tests = []
        for word in self.words:
            # A word's own symbols count, or forbidding C++ would forbid every c.
            symbols = regex.escape("".join(_SYMBOL.findall(folded(word))))
            filler = regex.compile(rf"[^\p{{L}}\p{{N}}{symbols}]+")
            if not (core := filler.sub("", folded(word))):
                raise InputError(f"--forbid takes a word with a letter, digit or symbol, not {word!r:.60}.")
            self._tests.append((word, filler, core))

    def __bool__(self) -> bool:
        return bool(self.words)

    def found_in(self, text: str) -> str | None:
        """The first word that `text` spells, whatever stands between its letters."""
        text = folded(text)
        return next((word for word, filler, core in self._tests if core in filler.sub("", text)), None)
