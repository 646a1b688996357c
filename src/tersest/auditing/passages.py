"""Where in a document the search is worth its cost."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tersest.auditing.texts import Book, Subject, Texts
from tersest.results.effort import Effort

_MOSTLY = 0.75
"""A window is searched if this much of it is recited."""


class Recited(NamedTuple):
    key: int
    """Of its effort. It follows from the text, since a later sitting may find other passages."""
    start: int
    subject: Subject
    recalled: int


def recited(
    texts: Texts, book: Book, efforts: Mapping[int, Effort], longest: int
) -> tuple[list[Recited], set[int]]:
    """Its passages, and the subjects of the windows that they do not mostly cover."""
    screens = ((cut, efforts[index].screen) for cut, index in book.windows if index in efforts)
    marked = ((cut, screen.marks) for cut, screen in screens if screen)
    found, covered = [], np.zeros(len(book.document.tokens), bool)
    for cut, recalled in book.document.stretches(marked, max(1, longest)):
        covered[cut.start : cut.end] = True
        if passage := texts.passage(book, cut):
            start, subject = passage
            digest = hashlib.sha256(repr((subject.text, subject.context, subject.given)).encode()).digest()
            found.append(Recited(2**62 + int.from_bytes(digest[:7], "big"), start, subject, recalled))
    return found, {index for cut, index in book.windows if covered[cut.start : cut.end].mean() < _MOSTLY}
