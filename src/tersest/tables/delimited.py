"""CSV and TSV whose cells are prose, so that counting commas says little about the separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from tersest.errors import InputError
from tersest.tables.columns import Column
from tersest.tables.grid import HEADER_WINDOW, GridRecord, find_header, grid_rows
from tersest.tables.limits import MAX_BYTES, limited
from tersest.tables.rows import Row

_SEPARATORS = ",;\t|"
# Decoded text holds no lone surrogate, so this separator leaves every line whole.
_WHOLE_LINES = "\ud800"
_MAX_REREADS = 8
_BAD_QUOTE = "a quoted cell is not closed properly; close it, and double each quote inside it"


class _Layout(NamedTuple):
    separator: str
    padded: bool = False


def delimited_rows(lines: list[str], columns: Sequence[Column], origin: str, tabs: bool) -> list[Row]:
    separators = _SEPARATORS
    if declared := re.fullmatch(r'"?sep=([,;\t|])"?[,;\s]*', lines[0], re.IGNORECASE):
        lines, separators = ["" if line == lines[0] else line for line in lines], declared[1]
    with _long_cells():
        layout = _by_header(lines, columns, separators, origin) or _by_shape(lines, separators, origin)
        if tabs and layout.separator == _WHOLE_LINES:
            layout = _Layout("\t")
        records = limited(_records(lines, layout, origin), origin)
    return grid_rows(records, columns, origin, delimited=True)


def header_separator(lines: list[str], columns: Sequence[Column], origin: str) -> str | None:
    """What separates the cells of a header at the top of `lines`: "" if it has one cell, None if none is."""
    with _long_cells():
        layout = _by_header(lines, columns, _SEPARATORS, origin)
    return layout.separator.replace(_WHOLE_LINES, "") if layout else None


def has_columns(lines: list[str], origin: str) -> bool:
    with _long_cells():
        return _by_shape(lines, _SEPARATORS, origin).separator != _WHOLE_LINES


def _by_header(lines: list[str], columns: Sequence[Column], separators: str, origin: str) -> _Layout | None:
    """The layout under which the wanted names appear soonest."""
    ranks: dict[_Layout, tuple[int, int]] = {}
    for separator in [_WHOLE_LINES, *separators]:
        # A text's leading space is kept, unless the header shows that a space follows each separator.
        for layout in _Layout(separator), _Layout(separator, padded=True):
            top = list(islice(_records(lines, layout, origin), HEADER_WINDOW))
            if (index := find_header(top, columns)) is None:
                continue
            after_first = [cell for cell in top[index].cells[1:] if cell]
            if layout.padded or not after_first or not all(cell[0] == " " for cell in after_first):
                # Under the right separator, a title that is itself a wanted name has been passed over.
                soonest = find_header(top[:index], columns)
                ranks[layout] = index if soonest is None else soonest, -len(top[index].cells)
                break
    return min(ranks, key=ranks.__getitem__, default=None)


def _by_shape(lines: list[str], separators: str, origin: str) -> _Layout:
    """The layout of a file without a known header. In prose, a space follows each comma."""
    for separator in separators:
        layout = _Layout(separator)
        top = [record.cells for record in islice(_records(lines, layout, origin), HEADER_WINDOW)]
        tight = sum(any(cell[:1] != " " for cell in cells[1:]) for cells in top)
        is_regular = len(top) > 2 and all(len(cells) == len(top[0]) > 1 for cells in top)
        if 2 * tight > len(top) or is_regular:
            return layout
    return _Layout(_WHOLE_LINES)


def _records(lines: list[str], layout: _Layout, origin: str) -> Iterator[GridRecord]:
    """After a broken quote, reading starts again on the next line, so that it swallows no rows."""
    separator, padded = layout
    start, after_gap, reread, size = 0, False, 0, 0
    while start < len(lines):
        offset = start
        remaining = (lines[index] + "\n" for index in range(offset, len(lines)))
        reader = csv.reader(remaining, delimiter=separator, skipinitialspace=padded, strict=True)
        try:
            for cells in reader:
                is_empty = not any(map(str.strip, cells))
                if not is_empty:
                    yield GridRecord(f"line {start + 1}", cells, after_gap)
                start, after_gap = offset + reader.line_num, is_empty
        except csv.Error:
            place, line = f"line {start + 1}", lines[start]
            # TSV files and single columns are often written with no quoting: "Go," she said.
            if separator in ("\t", _WHOLE_LINES) and line.count('"') % 2 == 0:
                yield GridRecord(place, line.split(separator), after_gap)
            else:
                yield GridRecord(place, [], after_gap, _BAD_QUOTE)
            size = size or sum(map(len, lines))
            reread += sum(map(len, lines[start + 1 : offset + reader.line_num]))
            if reread > _MAX_REREADS * size:
                raise InputError(
                    f"{origin} has too many unclosed quotes, as on {place}. Close them."
                ) from None
            start, after_gap = start + 1, False


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(MAX_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)
