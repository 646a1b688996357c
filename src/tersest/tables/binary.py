"""Workbooks and Parquet files, whose readers are an optional extra."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tersest.errors import InputError
from tersest.files import read_bytes
from tersest.tables.columns import Column, listing, positions
from tersest.tables.grid import GridRecord, column_rows, find_header, grid_rows
from tersest.tables.limits import MAX_BYTES, MAX_CELLS, MAX_ROWS, check_count, check_size, limited
from tersest.tables.rows import Row, is_blank

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,7})"[^<>/]*>')


def workbook_rows(path: str, columns: Sequence[Column], origin: str) -> list[Row]:
    with _reading(origin, "a workbook"):
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        file = _in_memory(path)
        if zipfile.is_zipfile(file):
            _check_archive(file, origin)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        sheets = {
            sheet.name: limited(_records(book.get_sheet_by_name(sheet.name)), origin)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    filled = [name for name, records in sheets.items() if records]
    headed = [name for name in filled if find_header(sheets[name], columns) is not None]
    if len(headed) > 1:
        raise InputError(
            f"{origin} has several sheets with the wanted columns: {listing(headed)}. "
            "Save the one you mean as a file of its own."
        )
    if not headed and len(filled) > 1:
        tops = "; ".join(f"{name!r} starts with {listing(sheets[name][0].filled)}" for name in filled[:10])
        flags = " and ".join(column.flag for column in columns)
        raise InputError(f"No sheet of {origin} has the wanted columns: {tops}. Name them with {flags}.")
    return grid_rows(sheets[(headed or filled)[0]], columns, origin, delimited=False) if filled else []


def parquet_rows(path: str, columns: Sequence[Column], origin: str) -> list[Row]:
    with _reading(origin, "Parquet"):
        from pyarrow import parquet  # type: ignore[import-untyped, unused-ignore]

        file = parquet.ParquetFile(_in_memory(path))
        about, header = file.metadata, file.schema_arrow.names
        check_count(about.num_rows, MAX_ROWS, "rows", origin)
        check_count(about.num_rows * about.num_columns, MAX_CELLS, "cells", origin)
        check_size(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), origin)
        positions(header, columns, origin)  # a missing column is told before all is unpacked
        # The declared size counts a repeated value once, so the unpacked size is measured too.
        batches, size = [], 0
        for batch in file.iter_batches(batch_size=256, use_threads=False):
            size += batch.nbytes
            check_size(size, origin)
            batches.append(batch)
        table = [cells for batch in batches for cells in zip(*map(_values, batch.columns), strict=True)]
    return column_rows(header, table, columns, origin)


def _values(column: Any) -> Any:
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):
        # Python's dates hold no nanoseconds and no year past 9999.
        return column.cast("string").to_pylist()


def _records(sheet: Any) -> Iterator[GridRecord]:
    after_gap = False
    for number, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
        is_empty = all(map(is_blank, cells))
        if not is_empty:
            yield GridRecord(f"row {number}", [_as_shown(cell) for cell in cells], after_gap)
        after_gap = is_empty


def _as_shown(cell: Any) -> Any:
    """A sheet stores the number 7 as 7.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _check_archive(file: io.BytesIO, origin: str) -> None:
    with zipfile.ZipFile(file) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), origin)
        # A sheet is loaded as a full rectangle, so one stray cell far away would exhaust the memory.
        area = 0
        for member in archive.infolist():
            if "worksheets/" in member.filename:
                letters, height = set(), 0
                for cell in _FILLED_CELL.finditer(archive.read(member)):
                    letters.add(cell[1])
                    height = max(height, int(cell[2]))
                area += height * max(map(_column_number, letters), default=0)
    if area > MAX_CELLS:
        raise InputError(
            f"{origin} spans more than the limit of {MAX_CELLS:,} cells. Delete stray cells, or split it."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _in_memory(path: str) -> io.BytesIO:
    return io.BytesIO(read_bytes(path, MAX_BYTES, unpack=True))


@contextmanager
def _reading(origin: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f'Reading {kind} needs the extra tersest[tables]. In a clone, run: pip install ".[tables]"'
        ) from None
    except InputError:
        raise
    except Exception as error:  # Damage surfaces as any of a dozen types from three libraries.
        raise InputError(
            f"Cannot read {origin} as {kind} ({error}). Save it again, or name its real format with --format."
        ) from None
