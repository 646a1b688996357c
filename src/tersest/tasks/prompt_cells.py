"""Numbers, flags and lists in a table that has only text, which a template takes as it would JSON's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tersest.tables.cells import structure
from tersest.tasks.pairs import Pair
from tersest.tasks.prompt_templates.cells import Cell

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?")
_AMOUNT = re.compile(r"(-?)[$\xa3\u20ac]?([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(\.[0-9]+)?")
_FLAGS = {"true": True, "false": False}
_LOOSE_FLAGS = dict.fromkeys(("yes", "y", "t", "on"), True) | dict.fromkeys(("no", "n", "f", "off"), False)
_NULLS = ("", "null", "none", "nan", "n/a", "na")


def with_types(pairs: Sequence[Pair]) -> list[Pair]:
    """With a `Cell` among a row's `values` for each text that stands for something else."""
    typed = [dict(pair.values) for pair in pairs]
    for name in {name for pair in pairs for name in pair.others}:
        rows = [row for row, pair in enumerate(pairs) if name in pair.others and name not in pair.values]
        texts = [pairs[row].others[name] for row in rows]
        for row, text, value in zip(rows, texts, _column(texts), strict=True):
            if not isinstance(value, str):
                typed[row][name] = Cell(text, value)
    return [
        pair if len(values) == len(pair.values) else replace(pair, values=values)
        for pair, values in zip(pairs, typed, strict=True)
    ]


def _column(texts: Sequence[str]) -> list[Any]:
    """Among other words, NO may be Norway and [1] a citation. So they need a column without any."""
    sure = [_sure(text) for text in texts]
    likely = [_likely(value) if isinstance(value, str) else value for value in sure]
    is_text = any(isinstance(value, str) for value in likely) or all(value is None for value in likely)
    return sure if is_text else likely


def _sure(text: str) -> Any:
    word = text.strip().casefold()
    if _INTEGER.fullmatch(word):
        return int(word)
    if _NUMBER.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return _FLAGS.get(word, text)


def _likely(text: str) -> Any:
    word = text.strip().casefold()
    if amount := _AMOUNT.fullmatch(word):  # as a spreadsheet saves it
        return _sure("".join(amount.groups("")).replace(",", ""))
    return None if word in _NULLS else _LOOSE_FLAGS.get(word, structure(text))
