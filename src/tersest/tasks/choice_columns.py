"""Which columns hold a row's choices: one list of them, or a column for each."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile
from string import ascii_lowercase
from typing import Any

from tersest.tables.rows import is_blank


def spellings(names: str) -> tuple[str, ...]:
    """Each name, with each way of joining its words."""
    return tuple(
        dict.fromkeys(name.replace("_", gap) for name in names.split() for gap in ("_", " ", "-", ""))
    )


LIST_NAMES = spellings("choices options endings answer_choices answer_options alternatives")
WRONG = re.compile(r"(?:distractor|(?:incorrect|wrong)[ _-]?(?:answer|choice|option))s?[ _-]?(?:\d+|[a-h])?")
"""The name of a column that holds only wrong choices."""
_ONE_OF_MANY = re.compile(
    r"(?:(options?|opt?|choices?|endings?|sol|answer|ans|alternative)[ _.-]?|(?=\(?[a-z]))"
    r"\(?([a-z]|\d\d?)[).:]?"
)
_FEWEST_UNNAMED = 4


def own_name(column: str) -> str:
    """Of `question.choices`, the last part."""
    return column.rstrip(".").rpartition(".")[2]


def choice_columns(names: Sequence[str]) -> tuple[str, ...]:
    """One column such as choices, or a run such as A, B, C or option1, option2."""
    for wanted in LIST_NAMES:
        if listing := next((name for name in names if own_name(name) == wanted), None):
            return (listing,)
    families = defaultdict[str, dict[str, str]](dict)
    for name in names:
        if found := _ONE_OF_MANY.fullmatch(name) or _ONE_OF_MANY.fullmatch(own_name(name)):
            families[found[1] or ""][found[2]] = name
    runs = (_run(family, marks) for family in families.values() for marks in _sequences())
    longest = max(runs, key=len, default=())
    return longest if len(longest) > 1 else tuple(filter(WRONG.fullmatch, names))


def _sequences() -> list[list[str]]:
    return [list(ascii_lowercase), *([str(number) for number in range(first, 100)] for first in (0, 1))]


def _run(family: dict[str, str], marks: list[str]) -> tuple[str, ...]:
    length = next((index for index, mark in enumerate(marks) if mark not in family), len(marks))
    return tuple(family[mark] for mark in marks[:length])


def surely_choices(columns: Sequence[str]) -> bool:
    """A table may have a column called options, or a and b, for other ends."""
    if len(columns) == 1:
        return own_name(columns[0]) != "options"
    return own_name(columns[0]).startswith(("opt", "choice", "ending")) or len(columns) > 2


def mmlu_header(rows: Sequence[Sequence[Any]]) -> tuple[int, list[str]] | None:
    """For a table of a question, its choices and a letter: how many title rows it has, and its columns."""
    body = list(dropwhile(lambda cells: sum(not is_blank(cell) for cell in cells) < _FEWEST_UNNAMED, rows))
    used = [index for index, cell in enumerate(body[0] if body else ()) if not is_blank(cell)]
    if not used or (count := used[-1] - used[0] - 1) > len(ascii_lowercase):
        return None
    letters = list(ascii_lowercase[:count])
    answers = [str(cells[used[-1]]).strip().casefold() for cells in body if len(cells) > used[-1]]
    # A few bad rows are then named as such. A first row that is bad may be a header.
    if answers[0] not in letters or 2 * sum(answer in letters for answer in answers) <= len(body):
        return None
    margins = [""] * used[0], [""] * (len(body[0]) - used[-1] - 1)
    return len(rows) - len(body), [*margins[0], "question", *letters, "answer", *margins[1]]
