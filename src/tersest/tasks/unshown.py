"""The columns that the model never sees, and whether the rows can be answered without them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tersest.errors import InputError
from tersest.segments import terms
from tersest.shown import cell_text
from tersest.tables.cells import structure
from tersest.tables.chats import unread_keys
from tersest.tables.columns import listing
from tersest.tables.rows import json_safe
from tersest.tasks.cells import is_empty
from tersest.tasks.choice_columns import own_name
from tersest.tasks.pairs import Pair
from tersest.tasks.shapes import SECOND_HALVES, Record, Shape

# What says where a row came from, or explains its answer. No row needs that, and it may give the answer away.
_ABOUT_THE_ROW = re.compile(
    r"(?:.*[ _])?(?:[uq]?u?id|idx|ind|index|date|time|timestamp|at|url|split|source|annotator|worker|rater|"
    r"score|meta|metadata|solution|explanation|exp|rationale|reason|reasoning|support|notes?|comments?|"
    r"rejected|answer|label|output|response|prediction)|column \d+|unnamed: \d+"
)
_LETTER = re.compile(r"\(?([A-Ja-j])[.)]?")
_SHARE_IN_CONFLICT = 0.25
_WORDS_AROUND = 3
_WAY_OUT = "If the model does not need it, give --context-columns none."


def unshown_columns(records: Sequence[Record], shape: Shape) -> list[str]:
    """Those that hold anything, and the keys of a chat's turns that are not read."""
    found: dict[str, None] = {}
    used = shape.used
    for record in records:
        found |= {name: None for name, cell in record.cells.items() if not (name in used or is_empty(cell))}
        for name in filter(None, (shape.query, shape.answer)):
            found |= {f"{name}.{key}": None for key in unread_keys(record.cells.get(name))}
    return list(found)


def unshown_notice(names: Sequence[str]) -> str:
    return f"The model is never shown {listing(names)}. To show a column, name it with --context-columns."


def require_answerable(
    pairs: Sequence[Pair], records: Sequence[Record], names: Sequence[str], origin: str
) -> None:
    """Refuse rows whose answers plainly depend on one of the unshown columns `names`."""
    columns = {
        name: [json_safe(record.cells.get(name)) for record in records]
        for name in names
        if not _ABOUT_THE_ROW.fullmatch(own_name(name)) and any(name in record.cells for record in records)
    }
    if choices := _unfound_choices(pairs, columns):
        raise InputError(
            f"The answers of {origin} seem to name choices, but none were found to show the model. Name "
            f"them in order, as in --choice-columns {','.join(choices)!r:.200}. If there are none, give "
            "--context-columns none."
        )
    for name, cells in columns.items():
        texts = list(map(cell_text, cells))
        if name in SECOND_HALVES:
            cause = "is half of each question"
        elif _tells_apart(pairs, texts):
            cause = "is all that tells apart rows with the same query"
        elif _holds_the_answers(pairs, texts):
            cause = "holds answers that the queries do not"
        else:
            continue
        raise InputError(
            f"The column {name!r:.60} of {origin} {cause}, but the model would not be shown it. "
            f"To show it before the query, give --context-columns {name!r:.60}. {_WAY_OUT}"
        )


def _unfound_choices(pairs: Sequence[Pair], columns: Mapping[str, list[Any]]) -> list[str]:
    """The columns that may be the choices, where each answer is a letter or an index of nothing shown."""
    if not columns or pairs[0].listed or any(pair.answer is None for pair in pairs):
        return []
    letters = [_LETTER.fullmatch(pair.answer or "") for pair in pairs]
    if not (all(letters) or all(re.fullmatch("[0-9]", pair.answer or "") for pair in pairs)):
        return []
    shown = ("\n".join([pair.query, *pair.others.values()]) for pair in pairs)
    if all(re.search(r"(?<!\w)[Aa0-1][.):].+(?<!\w)[Bb1-2][.):]", text, re.DOTALL) for text in shown):
        return []  # the queries spell out their own choices
    for name, cells in columns.items():
        sizes = {len(each) if isinstance(each, list | dict) else 0 for each in map(structure, cells)}
        if min(sizes) > 1 and (all(letters) or len(sizes) == 1):
            return [name]
    if not all(letters):
        return []
    needed = 1 + max(ord(letter[1].lower()) - ord("a") for letter in letters if letter)
    texts = [name for name, cells in columns.items() if not isinstance(cells[0], bool | list | dict)]
    if len(texts) >= max(2, needed):
        return texts
    return [name for name in texts if re.search("choice|option", name)][:1]


def _tells_apart(pairs: Sequence[Pair], texts: Sequence[str]) -> bool:
    """Whether many rows share a query but not an answer, and this column then settles the answer."""
    groups = defaultdict[tuple[str, ...], list[tuple[str, frozenset[str]]]](list)
    for pair, text in zip(pairs, texts, strict=True):
        groups[pair.input].append((text, frozenset(pair.answers)))
    if len(groups) == 1 and pairs[0].answer is None:
        return len(set(texts)) > 1
    torn = [rows for rows in groups.values() if len({answers for _, answers in rows}) > 1]
    settled = [rows for rows in torn if len(set(rows)) == len({text for text, _ in rows})]
    return sum(map(len, settled)) >= _SHARE_IN_CONFLICT * len(pairs)


def _holds_the_answers(pairs: Sequence[Pair], texts: Sequence[str]) -> bool:
    """As a passage does. A column that repeats the query as well is the row written out."""

    def holds(pair: Pair, text: str) -> bool:
        if not pair.answer or pair.answer.casefold() not in text.casefold():
            return False
        answer, query, own = (f" {' '.join(terms(each))} " for each in (pair.answer, pair.query, text))
        longer = own.count(" ") >= answer.count(" ") + _WORDS_AROUND
        return longer and answer in own and answer not in query and query not in own

    labels = 2 * len({pair.answer for pair in pairs}) <= len(pairs)
    return not labels and 2 * sum(map(holds, pairs, texts)) > len(pairs)
