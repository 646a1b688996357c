"""A folder in which each file is one text."""

import os
from collections.abc import Iterator
from pathlib import Path

from tersest.errors import InputError
from tersest.files import read_text
from tersest.tables.limits import MAX_BYTES, check_size, limited
from tersest.tables.rows import Row, make_row, printable


def folder_rows(folder: Path, role: str, origin: str) -> list[Row]:
    paths = sorted(limited(files_in(folder), origin))
    sizes = {path: path.stat().st_size for path in paths if os.path.isfile(path)}
    check_size(sum(sizes.values()), origin)
    rows, size = [], 0
    for path in paths:
        place = printable(path.relative_to(folder).as_posix())
        try:
            if path not in sizes:
                raise InputError("it is not a regular file, or is a folder that cannot be opened")
            text = read_text(path, limit=MAX_BYTES, unpack=True).removesuffix("\n")
            size += len(text)
            rows.append(make_row(place, {role: text}, {"file": place}))
        except InputError as error:
            rows.append(Row(place, {}, {"file": place}, printable(str(error)).removesuffix(".")))
        check_size(size, origin)
    return rows


def files_in(folder: Path) -> Iterator[Path]:
    """Links to folders and closed folders are among them, so that they are reported."""
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(Path(entry))
                    else:
                        yield Path(entry)
        except OSError:
            yield current
