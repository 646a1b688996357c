"""Rows that bring their own choices: which one an answer names, and how the model is shown them."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from string import ascii_uppercase
from typing import Any, NamedTuple

from tersest.tables.cells import members, structure
from tersest.tables.rows import Unusable, is_blank
from tersest.tasks.cells import answers_in, label_text

MAX_CHOICES = 1000


class Offer(NamedTuple):
    """One row's choices."""

    texts: tuple[str, ...]
    marks: tuple[str, ...] = ()
    """The letters or numbers that stand for them, if any do."""

    @property
    def listing(self) -> str:
        starts = [f"{mark}." for mark in self.marks] or ["-"] * len(self.texts)
        return "\n".join(f"{start} {text}" for start, text in zip(starts, self.texts, strict=True))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.marks or self.texts


def offer_in(value: Any) -> Offer:
    """A list of texts, ARC's lists of text and label, a list of such objects, or an object by letter."""
    value = structure(value)
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        value = split_choices(value.strip())
    texts, marks = value, None
    if "text" in members(value):
        texts, marks = members(value)["text"], members(value).get("label")
    elif isinstance(value, dict):
        present = {mark: text for mark, text in value.items() if text is not None}
        texts, marks = list(present.values()), list(present)
    elif isinstance(value, list | tuple) and all("text" in members(item) for item in value):
        texts, marks = ([members(item).get(key) for item in value] for key in ("text", "label"))
    if not isinstance(texts, list | tuple) or not 2 <= len(texts) <= MAX_CHOICES:
        raise Unusable(f'the choices are not a list of 2 to {MAX_CHOICES:,} texts, such as ["red", "blue"]')
    offer = Offer(tuple(label_text("choice", text).strip() for text in texts))
    if len(set(offer.texts)) < 2:
        raise Unusable("the choices are all the same")
    if not isinstance(marks, list | tuple) or all(map(is_blank, marks)):
        return _with_written_marks(offer)
    own = tuple(label_text("label of a choice", mark).strip() for mark in marks)
    if not len(own) == len({mark.casefold() for mark in own}) == len(texts):
        raise Unusable("the choices do not each have a label of their own")
    return offer._replace(marks=own)


def split_choices(text: str) -> list[str]:
    """At its line breaks, or before each next letter as in "A) red, B) blue", or at | or ;."""
    texts = text.split("\n")
    if len(texts) == 1 and (first := re.match(r"(\(?)([Aa])( ?[.):])", text)):
        for code in range(ord(first[2]) + 1, ord(first[2]) + len(ascii_uppercase)):
            mark, count = re.escape(first[1] + chr(code) + first[3]), len(texts)
            texts += re.split(rf"(?<![\s,;|])[\s,;|]++(?={mark})", texts.pop(), maxsplit=1)
            if len(texts) == count:
                break
    return texts if len(texts) > 1 else text.split("|" if "|" in text else ";")


def _with_written_marks(offer: Offer) -> Offer:
    """Choices that are written as "A) red" and "B) blue" have labels of their own."""
    found = [re.fullmatch(r"\(?([A-Za-z]) ?[.):]\s*(.+)", text, re.DOTALL) for text in offer.texts]
    marks = tuple(each[1] for each in found if each)
    if "".join(marks).upper() != ascii_uppercase[: len(found)] or not all(found):
        return offer
    return Offer(tuple(each[2] for each in found if each), marks)


def _among(texts: Sequence[str], answer: str) -> int | None:
    if answer in texts:
        return texts.index(answer)
    return next((index for index, text in enumerate(texts) if text.casefold() == answer.casefold()), None)


def _by_letter(offer: Offer, answer: str) -> int | None:
    bare = re.sub(r"^\((\w+)\)$|^(\w+)[.)]$", r"\1\2", answer)
    letters = list(ascii_uppercase) if len(offer.texts) <= len(ascii_uppercase) else []
    marks = offer.marks or letters[: len(offer.texts)]
    if both := re.fullmatch(r"\(?(\w+)[.):]\s*(.+)", answer, re.DOTALL):  # as in "B. blue"
        index = _among(marks, both[1])
        return index if index is not None and _among([offer.texts[index]], both[2]) == 0 else None
    return _among(marks, bare)


def _by_number(first: int) -> Callable[[Offer, str], int | None]:
    def index(offer: Offer, answer: str) -> int | None:
        number = re.fullmatch(r"([0-9]{1,4})(?:\.0+)?", answer)
        return int(number[1]) - first if number and 0 <= int(number[1]) - first < len(offer.texts) else None

    return index


TEXT, LETTER, FROM_0, FROM_1 = "a choice's text", "a choice's letter", "an index from 0", "an index from 1"
READINGS: dict[str, Callable[[Offer, str], int | None]] = {
    TEXT: lambda offer, answer: _among(offer.texts, answer),
    LETTER: _by_letter,
    FROM_0: _by_number(0),
    FROM_1: _by_number(1),
}


def picks_one(key: Any, listing: Any) -> bool:
    """Whether one cell names some of the choices in another, in any way."""
    try:
        offer, keys = (
            offer_in(listing),
            [label_text("key", each).strip() for each in answers_in(structure(key))],
        )
    except Unusable:
        return False
    named = any(all(read(offer, each) is not None for each in keys) for read in READINGS.values())
    return (named and len(keys) < len(offer.texts)) or bool(flagged(key, offer))


def flagged(key: Any, offer: Offer) -> list[str]:
    """The right choices, if the cell has a flag for each, as in [0, 1, 0]."""
    flags = structure(key)
    fits = isinstance(flags, list) and len(flags) == len(offer.texts) and all(f in (0, 1) for f in flags)
    return list(compress(offer.texts, flags)) if fits else []


class Unfitting(Unusable):
    def __init__(self, row: int, fault: str) -> None:
        super().__init__(fault)
        self.row = row


class Reading(NamedTuple):
    name: str
    right: list[list[int]]
    """Each row's right choices."""
    rivals: list[str]
    """Other readings that fit every row, and give other answers."""


def reading_of(offers: Sequence[Offer], answers: Sequence[Sequence[str]], tried: Iterable[str]) -> Reading:
    """One way for a whole file, so that a row which fits two does not choose for itself."""
    found = {
        name: [
            [READINGS[name](offer, answer.strip()) for answer in own]
            for offer, own in zip(offers, answers, strict=True)
        ]
        for name in dict.fromkeys(tried)
    }
    misfits = {name: [row for row, own in enumerate(rows) if None in own] for name, rows in found.items()}
    best = min(found, key=lambda name: len(misfits[name]))
    if misfits[best]:
        row, others = misfits[best][0], len(offers) - len(misfits[best])
        kind = best if others or len(found) == 1 else "a choice's text, letter or index"
        kind += f", as in {others:,} other rows" if others else ""
        answer = answers[row][found[best][row].index(None)]
        raise Unfitting(row, f"the answer {answer!r:.60} is not {kind}")
    rivals = [name for name in found if not misfits[name] and found[name] != found[best]]
    return Reading(best, [[index for index in own if index is not None] for own in found[best]], rivals)


def marked(offers: Sequence[Offer], reading: str, asked: Sequence[str]) -> list[Offer]:
    """With the labels to grade among: those `asked` for by --choices, or else as the file's answers are."""
    lettering = all(len(label) == 1 or label.isdigit() for label in asked)
    spellings = {label.casefold(): label for label in asked}
    foreign = [[text for text in offer.texts if text.casefold() not in spellings] for offer in offers]
    if not asked:
        letters = tuple(ascii_uppercase) if reading == LETTER else ()
        return [offer._replace(marks=offer.marks or letters[: len(offer.texts)]) for offer in offers]
    if not any(foreign) and not (lettering and reading == LETTER):
        return [Offer(tuple(spellings[text.casefold()] for text in offer.texts)) for offer in offers]
    for row, offer in enumerate(offers):
        if foreign[row] and not lettering:
            raise Unfitting(row, f"the choice {foreign[row][0]!r:.60} is not among --choices")
        if len(offer.texts) > len(asked):
            raise Unfitting(
                row, f"there are {len(offer.texts)} choices, but --choices has {len(asked)} labels"
            )
    return [offer._replace(marks=tuple(asked[: len(offer.texts)])) for offer in offers]
