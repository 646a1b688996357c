"""The columns that the model never sees, and whether the rows can be answered without them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tersest.errors import InputError
from tersest.segments import terms
from tersest.shown import cell_text
from tersest.tables.cells import structure
from tersest.tables.chats import unread_keys
from tersest.tables.rows import json_safe
from tersest.tasks.cells import is_empty
from tersest.tasks.choice_columns import own_name
from tersest.tasks.own_choices import picks_one
from tersest.tasks.pairs import Pair
from tersest.tasks.shapes import ORIGIN, SECOND_HALVES, Record, Shape

# What judges or explains a row's answer. No row needs that, and it may give the answer away.
_ABOUT_THE_ROW = re.compile(
    r"(?:.*[ _])?(?:split|source|annotator|worker|rater|score|meta|metadata|solutions?|explanation|exp|steps|"
    r"workings?|equation|rationale|reason|reasoning|support|notes?|comments?|resolution|rejected|answer|label|"
    r"output|response|reply|prediction|truth|gold)|(?:correct|expected|predicted|answer[ _](?:text|key)).*|"
    + ORIGIN.pattern
)
_LETTER = re.compile(r"\(?([A-Ja-j])[.)]?")
_SHARE_OF_NOISE = 0.125
_WORDS_AROUND = 3


def unshown_columns(records: Sequence[Record], shape: Shape) -> list[str]:
    """Those that hold anything, and the keys of a chat's turns that are not read."""
    found: dict[str, None] = {}
    used = shape.used
    for record in records:
        for name, cell in record.cells.items():
            if name not in used and name not in found and not is_empty(cell):
                found[name] = None
        for name in filter(None, (shape.query, shape.answer)):
            if not isinstance(cell := record.cells.get(name), str):
                found |= {f"{name}.{key}": None for key in unread_keys(cell)}
    return list(found)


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
        advice = f"Name them in order, as in --choice-columns {','.join(choices)!r:.200}"
        if len(choices) == 1 and not any(picks_one("A", cell) for cell in columns[choices[0]]):
            advice = f"In the column {choices[0]!r:.60}, write them as A) red, B) blue or as red|blue"
        raise InputError(
            f"The answers of {origin} seem to name choices, but none were found to show the model. {advice}. "
            "If there are none, give --context-columns none."
        )
    torn = _torn(pairs) if columns else []
    for name, cells in columns.items():
        texts = list(map(cell_text, cells))
        if name in SECOND_HALVES:
            cause = "is half of each question"
        elif _tells_apart(pairs, torn, texts) and not _gives_away(pairs, texts):
            cause = "is all that tells apart rows with the same query"
        elif _holds_the_answers(pairs, texts):
            cause = "holds answers that the queries do not"
        else:
            continue
        raise InputError(
            f"The column {name!r:.60} of {origin} {cause}, but the model would not be shown it. If it is a "
            f"part of the question, give --context-columns {name!r:.60}. If it was written with the answer "
            "in hand, or is not needed, give --context-columns none."
        )


def _unfound_choices(pairs: Sequence[Pair], columns: Mapping[str, list[Any]]) -> list[str]:
    """The columns that may be the choices, where each answer is a letter or an index of nothing shown."""
    if not columns or pairs[0].listed or any(len(pair.answers) != 1 for pair in pairs):
        return []
    letters = [_LETTER.fullmatch(pair.answer or "") for pair in pairs]
    if not (all(letters) or all(re.fullmatch("[0-9]", pair.answer or "") for pair in pairs)):
        return []
    shown = ("\n".join([pair.query, *pair.others.values()]) for pair in pairs)
    if all(re.search(r"(?<!\w)[Aa0-1][.):].+(?<!\w)[Bb1-2][.):]", text, re.DOTALL) for text in shown):
        return []  # the queries spell out their own choices
    for name, cells in columns.items():
        sizes = {len(each) if isinstance(each, list | dict) else 0 for each in map(structure, cells)}
        if min(sizes) > 1 and (
            all(letters) or (len(sizes) == 1 and max(int(p.answers[0]) for p in pairs) <= min(sizes))
        ):
            return [name]
    if not all(letters):
        return []
    needed = 1 + max(ord(letter[1].lower()) - ord("a") for letter in letters if letter)
    texts = [name for name, cells in columns.items() if not isinstance(cells[0], bool | list | dict)]
    if len(texts) >= max(2, needed):
        return texts
    return [name for name in texts if re.search("choice|option", name)][:1]


def _torn(pairs: Sequence[Pair]) -> list[list[int]]:
    """The rows of each query that has several answers, or that is the only one."""
    groups = defaultdict[tuple[str, ...], list[int]](list)
    for row, pair in enumerate(pairs):
        groups[pair.input].append(row)
    return [rows for rows in groups.values() if len(groups) == 1 or len({pairs[r].answer for r in rows}) > 1]


def _tells_apart(pairs: Sequence[Pair], torn: list[list[int]], texts: Sequence[str]) -> bool:
    """Whether the column settles more of their answers than a few slips in labelling would explain."""
    lost = 0
    for rows in torn:
        answers, own = [frozenset(pairs[row].answers) for row in rows], [texts[row] for row in rows]
        if len(set(zip(own, answers, strict=True))) == len(set(own)) > 1:
            if len(rows) == len(pairs) and (pairs[0].answer is None or len(set(answers)) > 1):
                return True
            lost += len(rows) - max(Counter(answers).values())
    return lost >= max(2, _SHARE_OF_NOISE * len(pairs))


def _gives_away(pairs: Sequence[Pair], texts: Sequence[str]) -> bool:
    """Whether it spells out the answers, or has a few values that each go with one, whatever the query."""
    rows = [(text, pair.answer) for pair, text in zip(pairs, texts, strict=True) if pair.answer]
    spelled = sum(
        f" {' '.join(terms(a))} ".casefold() in f" {' '.join(terms(t))} ".casefold() for t, a in rows
    )
    return 2 * spelled > len(pairs) or len(set(rows)) == len(set(texts)) <= len(pairs) / 2


def _holds_the_answers(pairs: Sequence[Pair], texts: Sequence[str]) -> bool:
    """As a passage does. A column that repeats the query as well is the row written out."""

    def holds(pair: Pair, text: str) -> bool:
        if not pair.answer or pair.answer.casefold() not in text.casefold():
            return False
        answer, query, own = (f" {' '.join(terms(each))} " for each in (pair.answer, pair.query, text))
        longer = own.count(" ") >= answer.count(" ") + _WORDS_AROUND
        return longer and answer in own and answer not in query and query not in own

    labels = 2 * len({pair.answer for pair in pairs}) <= len(pairs)  # a passage holds no label
    return not labels and 2 * sum(map(holds, pairs, texts)) > len(pairs)
