"""A data set's rows, and what the model is shown of each."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"  # scripts with no spaces between words
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_TELLING_WORDS = 3
_TELLING_CHARACTERS = 12
_NEARBY_WORDS = 8


@dataclass(frozen=True)
class Pair:
    query: str
    answer: str | None
    others: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The columns that a prompt's placeholders name, in lower case."""
    place: str = field(default="", compare=False)
    values: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Those of `others` that are not text in the file, such as true or an object, for Jinja."""
    query_name: str = field(default="", compare=False)
    """The query's own column, in lower case. A placeholder of that name takes the query."""
    turns: tuple[tuple[str, str], ...] = ()
    """The roles and contents before the query, in a chat row."""
    choices: tuple[str, ...] = ()
    """The labels that this row is graded among, if it has its own. `answer` is one of them."""
    also: tuple[str, ...] = ()
    """Other answers that are right."""

    @property
    def input(self) -> tuple[str, ...]:
        """What tells this row's query from another's."""
        return tuple(" ".join(text.casefold().split()) for text in (self.query, *self.others.values()))

    @property
    def fields(self) -> dict[str, str]:
        return {"query": self.query} | ({} if self.answer is None else {"answer": self.answer})


def distinct(pairs: Iterable[Pair]) -> list[Pair]:
    first: dict[tuple[str | None, ...], Pair] = {}
    for pair in pairs:
        first.setdefault((pair.query, pair.answer, *pair.others.values()), pair)
    return list(first.values())


def conflicts(pairs: Sequence[Pair]) -> int:
    """How many queries have more than one answer."""
    answers = Counter(input_ for input_, _ in {(pair.input, pair.answer) for pair in pairs})
    return sum(count > 1 for count in answers.values())


def unseen(pairs: Iterable[Pair], seen: Iterable[Pair]) -> list[Pair]:
    known = {pair.input for pair in seen}
    return [pair for pair in pairs if pair.input not in known]


def quoted_in(text: str, pairs: Iterable[Pair]) -> list[Pair]:
    """The rows whose query `text` spells out. A word or two counts only if the answer stands near it."""
    words = _words(text)

    def quoted(pair: Pair) -> bool:
        query, answer = _words(pair.query), _words(pair.answer or "")
        if not query.strip() or query not in words:
            return False
        telling = len(query.split()) >= _TELLING_WORDS or len(query.strip()) >= _TELLING_CHARACTERS
        if telling or not answer.strip():
            return True
        first, second = re.escape(query.rstrip()), re.escape(answer.rstrip())
        gap = rf"(?: \S+){{0,{_NEARBY_WORDS}}}"
        return bool(re.search(f"{first}{gap}{second} |{second}{gap}{first} ", words))

    return list(filter(quoted, pairs)) if words.strip() else []


def _words(text: str) -> str:
    return " ".join(["", *_WORD.findall(text.casefold()), ""])
