"""Cells in rows, as CSV files and sheets have them: which row is the header, and what lies below it."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.tables.columns import (
    Column,
    header_cells,
    is_header,
    listing,
    missing_column,
    positions,
    takes_any_name,
)
from tersest.tables.rows import Row, bad_row, is_blank, make_row
from tersest.tables.secrets import is_surely_secret, looks_secret

HEADER_WINDOW = 20


class GridRecord(NamedTuple):
    """A row that is not empty. `after_gap` says that the row before it was."""

    place: str
    cells: list[Any]
    after_gap: bool = False
    fault: str | None = None

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if not is_blank(cell)]


def find_header(records: Sequence[GridRecord], columns: Sequence[Column]) -> int | None:
    """The index of the first record that names every wanted column."""
    top = records[:HEADER_WINDOW]
    for index, (record, below) in enumerate(pairwise([*top, GridRecord("", [])])):
        # A title can itself be one of the names, such as "Quote".
        is_title = len(record.filled) == 1 < len(below.filled) and is_header(below.cells, columns)
        if is_header(record.cells, columns) and not is_title:
            return index
    return None


def grid_rows(
    records: list[GridRecord], columns: Sequence[Column], origin: str, delimited: bool
) -> list[Row]:
    if not records:
        return []
    start = find_header(records, columns)
    name_them = columns[0].header_for
    if start is None and name_them and (found := name_them([record.cells for record in records])):
        start, records = 0, [GridRecord("the header", list(found[1])), *records[found[0] :]]
    if start is None:
        return _unnamed_column(records, columns, origin, delimited)
    header = records[start]
    # A gap sets a title apart, unless the whole file is double-spaced.
    set_apart = header.after_gap and not all(below.after_gap for below in records[start + 1 : start + 3])
    for above in [] if set_apart else records[:start]:
        if len(above.filled) >= len(header.filled) or any(_is_sentence(str(cell)) for cell in above.filled):
            raise InputError(
                f"In {origin}, {header.place} looks like the header, but {above.place} above it may not be "
                f"a title. Make the header the first row, and name its column with {columns[0].flag}."
            )
    wanted = positions(header.cells, columns, origin)
    names = distinct_names(header.cells)
    rest = [index for index in range(len(names)) if index not in wanted.values()]
    unnamed = {index for index in rest if is_blank(header.cells[index])}
    named_width = 1 + max(set(range(len(names))) - unnamed)

    def row(place: str, cells: list[Any], _: bool, fault: str | None) -> Row:
        # An unquoted separator in a text pushes the cells after it to the right.
        if delimited and (len(cells) > len(names) or not all(map(is_blank, cells[named_width:]))):
            fault = "it has more cells than the header; put a text that holds the separator in double quotes"
        if fault:
            return bad_row(place, fault)
        texts = {role: cells[index] if index < len(cells) else None for role, index in wanted.items()}
        others = {
            names[index]: cells[index]
            for index in rest[: len(cells)]
            if index < len(cells) and not (index in unnamed and is_blank(cells[index]))
        }
        return make_row(place, texts, others, columns[0].raw, untyped=True)

    titles, body = [record.cells for record in records[:start]], records[start + 1 :]
    again = headers_again(header.cells, [record.cells for record in body])
    again |= {at - up for at in again for up in range(1, min(at, start) + 1) if body[at - up].cells in titles}
    return [row(*record) for index, record in enumerate(body) if index not in again]


def headers_again(header: Sequence[Any], table: Sequence[Sequence[Any]]) -> set[int]:
    """A single name may be a text like any other, unless the first row follows it again."""
    counts = enumerate(header_cells(cells, header) for cells in table)
    return {at for at, count in counts if count > 1 or (count and table[at + 1 : at + 2] == table[:1])}


def column_rows(
    header: Sequence[Any], table: Sequence[Sequence[Any]], columns: Sequence[Column], origin: str
) -> list[Row]:
    """The rows of a table whose header is known, and whose rows are all as wide."""
    wanted, again = positions(header, columns, origin), headers_again(header, table)
    rest = {name: index for index, name in enumerate(distinct_names(header)) if index not in wanted.values()}
    return [
        make_row(
            f"row {number}",
            {role: cells[index] for role, index in wanted.items()},
            {name: cells[index] for name, index in rest.items()},
            columns[0].raw,
        )
        for number, cells in enumerate(table, 1)
        if not all(map(is_blank, cells)) and number - 1 not in again
    ]


def distinct_names(header: Sequence[Any]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if is_blank(cell) else str(cell)
        while name in names:
            name = f"{name} (column {number})"
        names[name] = None
    return list(names)


def _unnamed_column(
    records: list[GridRecord], columns: Sequence[Column], origin: str, delimited: bool
) -> list[Row]:
    """The rows of a table in which no header was recognised, which is usable if it has one column."""
    used = {index for record in records for index, cell in enumerate(record.cells) if not is_blank(cell)}
    if len(used) > 1 or not takes_any_name(columns):
        top = records[:HEADER_WINDOW]
        widths = [len(record.filled) for record in top]
        names = top[widths.index(max(widths, key=lambda width: (widths.count(width), width)))].filled
        column = next(column for column in columns if not is_header(names, [column]))
        raise InputError(f"{missing_column(names, column, origin)} If it has no header, add one.")
    role, flag = columns[0].role, columns[0].flag
    rows = [
        bad_row(record.place, record.fault)
        if record.fault
        else make_row(record.place, {role: record.filled[0]}, {})
        for record in records
    ]
    first, *below = [row.texts.get(role, "").strip() for row in rows]
    if not first or _is_sentence(first) or (is_surely_secret(first) and all(map(looks_secret, below[:3]))):
        return rows
    if below and not looks_secret(first) and all(map(is_surely_secret, below[:HEADER_WINDOW])):
        return rows[1:]
    if below and re.fullmatch("[a-z][a-z0-9_]*", first) and all(map(_is_unlike_a_name, {*below} - {first})):
        return [row for row, text in zip(rows[1:], below, strict=True) if text != first]
    as_lines = " or pass --format lines" if delimited else ""
    raise InputError(
        f"Cannot tell whether {rows[0].place} of {origin}, {listing([first])}, is a header or a {role}. "
        f"If it is the header, name it with {flag}. If not, add the header {role!r} above it{as_lines}."
    )


def _is_sentence(text: str) -> bool:
    # Questions are left out: surveys use them as headers.
    return len(text.split()) >= 3 and text.rstrip("\"'\u201d\u2019").endswith((".", "!"))


def _is_unlike_a_name(text: str) -> bool:
    return not text or (" " in text and not text[0].islower())
