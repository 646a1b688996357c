"""Putting each row's own choices after its query, with the answer as one of them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from tersest.errors import InputError
from tersest.options.tasks import TaskOptions
from tersest.tables.cells import structure
from tersest.tables.rows import Unusable, is_blank, json_safe
from tersest.tasks import own_choices
from tersest.tasks.cells import answers_in, label_text
from tersest.tasks.choice_columns import WRONG
from tersest.tasks.own_choices import FROM_0, FROM_1, LETTER, READINGS, TEXT, Offer, Unfitting
from tersest.tasks.pairs import Pair, Pairs
from tersest.tasks.shapes import Record, Shape

_BY_FLAG = dict(zip(("text", "letter", "index0", "index1"), (TEXT, LETTER, FROM_0, FROM_1), strict=True))
_INDEX_NAMES = ("label", "gold", "cop")
"""Data sets count from 0 in a column of one of these names."""


def offer_choices(
    pairs: Pairs, records: Sequence[Record], shape: Shape, options: TaskOptions, like: Pairs
) -> None:
    """Raises `Unfitting`, with nothing changed, if the columns are not choices that the answers name."""
    only_wrong, offers = all(map(WRONG.fullmatch, shape.choices)), list[Offer]()
    for row, (pair, record) in enumerate(zip(pairs, records, strict=True)):
        cells = [record.cells.get(column) for column in shape.choices]
        try:
            offers.append(own_choices.offer_in(_shuffled(pair, cells) if only_wrong else _listed(cells)))
        except Unusable as fault:
            raise Unfitting(row, str(fault)) from None
    reading, right = TEXT, [list[int]() for _ in pairs]
    if all(pair.answer is not None for pair in pairs):
        keys = (record.cells.get(shape.answer or "") for record in records)
        flagged = list(map(own_choices.flagged, keys, offers))
        told = TEXT if only_wrong or all(flagged) else _BY_FLAG.get(options.answers_are or "")
        usual = [told] if told else [*filter(None, [like.reading]), *_customary(offers, records[0], shape)]
        given = flagged if all(flagged) else [list(pair.answers) for pair in pairs]
        reading, right, rivals = own_choices.reading_of(offers, given, usual if told else [*usual, *READINGS])
        if rivals and reading not in usual:
            flags = " or ".join(flag for flag, name in _BY_FLAG.items() if name in (reading, *rivals))
            raise InputError(
                f"At {pairs[0].place} and after it, each answer could be {' or '.join([reading, *rivals])}. "
                f"Say which, with --answers-are {flags}."
            )
        if rivals and reading != like.reading:
            pairs.notices.append(f"Each answer is taken as {reading}, as is usual. See --answers-are.")
    offers = own_choices.marked(offers, reading, options.choices or ())
    graded = not (options.objective or options.match or options.within or options.behaviours)
    for row, (pair, offer) in enumerate(zip(pairs, offers, strict=True)):
        answers = list(dict.fromkeys(offer.labels[index] for index in right[row]))
        pairs[row] = replace(
            pair,
            query=f"{pair.query}\n{offer.listing}",
            answer=answers[0] if answers else None,
            also=tuple(answers[1:]),
            choices=tuple(dict.fromkeys(offer.labels)) if graded else (),
            listed=offer.texts,
            added={**pair.added, shape.choices[0]: f"\n{offer.listing}"},
            values={**pair.values, **_as_offered(pair, shape.choices[0])},
            written=(),
        )
    pairs.reading = reading
    if not any(offer.marks for offer in offers) and reading != TEXT and not like:
        pairs.notices.append(
            f"Each answer is {reading}, and the model is to reply with that choice's text. "
            "For a letter instead, add --choices A,B,C and so on."
        )


def _listed(cells: list[Any]) -> Any:
    """A row with fewer choices leaves its last columns empty."""
    return cells[0] if len(cells) == 1 else list(dropwhile(is_blank, cells[::-1]))[::-1]


def _shuffled(pair: Pair, cells: list[Any]) -> list[str]:
    """The answer among the wrong choices, in an order that depends on the row and not on which is right."""
    wrong = structure(cells[0]) if len(cells) == 1 else cells
    wrong = own_choices.split_choices(wrong.strip()) if isinstance(wrong, str) else wrong
    texts = {label_text("choice", text).strip() for text in answers_in(wrong) + answers_in(pair.answers)}
    return sorted(texts, key=lambda text: hashlib.sha256(f"{pair.query}\n{text}".encode()).digest())


def _customary(offers: Sequence[Offer], first: Record, shape: Shape) -> Iterator[str]:
    """The readings that the file's own form speaks for, which settle it where several fit."""
    if any(offer.marks for offer in offers) or shape.choices[0].rstrip(").:").endswith("a"):
        yield LETTER
    answer, listed = first.cells.get(shape.answer or ""), structure(first.cells.get(shape.choices[0]))
    if shape.answer in _INDEX_NAMES and shape.choices[0] != "answera":  # Social IQa counts from 1
        yield FROM_0
    elif len(shape.choices) > 1:
        if (number := shape.choices[0][-1]) in "01" and not _are_numbers(offers):
            yield FROM_0 if number == "0" else FROM_1
    elif not _are_numbers(offers) or (type(answer) in (int, float) and all(type(c) is str for c in listed)):
        yield FROM_0  # as a list counts; were a choice meant, it would be written as the choices are


def _are_numbers(offers: Sequence[Offer]) -> bool:
    return all(any(text.isdigit() for text in offer.texts) for offer in offers)


def _as_offered(pair: Pair, column: str) -> dict[str, Any]:
    """A template loops over the choices even if a CSV holds them as text."""
    named = column in pair.others and column not in pair.values
    return {column: json_safe(structure(pair.others[column]))} if named else {}
