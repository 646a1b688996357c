"""An audit's inputs: any number of documents, folders and tables, as one list of texts."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tersest.auditing.formats import File, NoText
from tersest.auditing.formats.prose import is_prose
from tersest.auditing.formats.secret_lists import lists_secrets
from tersest.auditing.inputs import TextRow, read_texts, text_column
from tersest.errors import InputError
from tersest.files import unix_lines
from tersest.results.inputs import InputFile
from tersest.tables import EXTENSIONS, opens_as_table
from tersest.tables.columns import listing
from tersest.tables.folders import files_in
from tersest.tables.limits import check_size, limited
from tersest.tables.rows import Unusable, printable

_FILE_NAME = re.compile(r"[^\n]{0,4096}(\.[A-Za-z]\w{0,7}|/[\w.-]*)")
_DOCUMENT_NAME = re.compile(r"[^\n]{1,4096}\.(pdf|docx|epub|rtf|txt|md)", re.IGNORECASE)
_OPENING_CHARACTERS = 20_000
_NAMED = 3
_SECRETS = (
    "it looks like a list of secrets. Audit it by itself, or pass --format document to read it unmasked"
)


@dataclass
class Inputs:
    source: str
    """A name for them all."""
    rows: list[TextRow] = field(default_factory=list)
    files: list[InputFile] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def separate_sources(given: Sequence[Any]) -> list[Any]:
    """A list of paths stands for its files. Any other list holds texts."""
    sources: list[Any] = []
    for source in given:
        source = limited(source, "the input") if isinstance(source, Iterator) else source
        sources += source if isinstance(source, list | tuple) and _are_paths(source) else [source]
    return sources


def _are_paths(items: Sequence[Any]) -> bool:
    """One that is misspelt must not turn the others into texts."""
    if not items or not all(map(_is_path, items)):
        return False
    if any(isinstance(item, os.PathLike) for item in items) or all(map(_DOCUMENT_NAME.fullmatch, items)):
        return True
    plausible = all(_FILE_NAME.fullmatch(item) or os.path.exists(item) for item in items)
    return plausible and any(_FILE_NAME.fullmatch(item) and os.path.exists(item) for item in items)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def read_inputs(sources: Sequence[Any], column: str | None, format: str | None) -> Inputs:
    names = _names(sources)
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    reader = _Reader(Inputs(", ".join(names[:_NAMED]) + more), column, format, len(names) > 1)
    for source, name in zip(sources, names, strict=True):
        if not _is_path(source):
            reader.add_rows(read_texts(source, column, None if format == "document" else format), name)
        elif os.fspath(source) != "-" and os.path.isdir(source):
            reader.add_folder(Path(source), name)
        else:
            reader.add_file(File(os.fspath(source)), name)
    rows = reader.inputs.rows
    if all(row.fault for row in rows):
        if not rows:
            raise InputError(f"There is no text in {reader.inputs.source}.")
        others = f" Nor can the other {len(rows) - 1:,}." if rows[1:] else ""
        raise InputError(f"{rows[0].place} cannot be audited: {rows[0].fault}.{others}")
    return reader.inputs


def read_controls(source: Any, column: str | None, format: str | None) -> Inputs:
    """--column and --format describe the main file, and the controls need not be saved the same way."""
    sources = separate_sources([source])
    tries = [(column, None), (column, format), (None, None)]
    if isinstance(source, str) and source == "-":  # it can be read only once
        tries = [(column, format)]
    for each in tries[:-1]:
        with suppress(InputError):
            return _as_controls(read_inputs(sources, *each))
    return _as_controls(read_inputs(sources, *tries[-1]))


def _as_controls(inputs: Inputs) -> Inputs:
    for file in inputs.files:
        file.control = True
    return inputs


def _names(sources: Sequence[Any]) -> list[str]:
    """A file goes by its last name, unless another has the same."""

    def last_name(source: Any) -> str:
        if not _is_path(source):
            return "a list"
        return "standard input" if source == "-" else os.path.basename(os.path.abspath(source))

    names = list(map(last_name, sources))
    uses = Counter(names)
    return [
        printable(os.path.normpath(source) if uses[name] > 1 and _is_path(source) else name)
        for source, name in zip(sources, names, strict=True)
    ]


def _own_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Without Word's lock files, and without runs, whose reports quote the very documents beside them."""
    runs = {path.parent for path in paths if path.name == "run.sqlite"}
    return (path for path in paths if runs.isdisjoint(path.parents) and not path.name.startswith("~$"))


class _Reader:
    def __init__(self, inputs: Inputs, column: str | None, format: str | None, several: bool) -> None:
        self.inputs, self._column, self._format, self._several = inputs, column, format, several
        self._seen: set[str] = set()
        self._characters = 0

    def add_file(self, file: File, name: str) -> None:
        if not self._is_new(file):
            return
        if self._is_document(file):
            try:
                self._add_document(file, name)
            except NoText as fault:
                self._add_fault(name, str(fault))
            return
        rows = read_texts(file.path, self._column, self._format, lambda *_, **__: unix_lines(file.source))
        form = self._format or EXTENSIONS.get(file.suffix, "lines")
        is_list = form == "lines" and not self._opens_as_table(file)
        self.add_rows(rows, name, "list of lines" if is_list else "table", file.digest())

    def add_folder(self, folder: Path, name: str) -> None:
        """Each file is one document, except a list of secrets, which a passage would give away."""
        if self._is_table_by_request() and not self._several:
            raise InputError(
                f"{name} is a folder, where each file is one document, with no format or columns. "
                "To read a table, name its file."
            )
        left_out = []
        for path in _own_files(sorted(limited(files_in(folder), name))):
            place = printable((Path(name if self._several else "") / path.relative_to(folder)).as_posix())
            try:
                if not os.path.isfile(path):
                    self._add_fault(place, "it is not a regular file, or is a folder that cannot be opened")
                elif not self._is_new(file := File(os.fspath(path))):
                    continue
                elif self._holds_secrets(file):
                    self._add_fault(place, _SECRETS)
                else:
                    self._add_document(file, place)
            except NoText:
                left_out.append(place)
            except InputError as error:
                check_size(self._characters, self.inputs.source)
                self._add_fault(place, printable(str(error)).removesuffix("."))
        if left_out:
            self.inputs.notices.append(f"Empty or binary files in {name}, left out: {listing(left_out)}.")

    def add_rows(
        self, rows: Sequence[TextRow], name: str, read_as: str = "list", sha256: str | None = None
    ) -> None:
        before, prefix = self._count(), f"{name}, " if self._several else ""
        self.inputs.rows += (
            replace(row, number=before + row.number, place=prefix + row.place) for row in rows
        )
        self.inputs.files.append(InputFile(name=name, read_as=read_as, sha256=sha256, rows=rows[-1].number))

    def _add_document(self, file: File, name: str) -> None:
        try:
            read = file.document()
        except NoText:
            raise
        except Unusable as fault:
            self._add_fault(name, printable(str(fault)))
            return
        self._characters += len(read.text)
        check_size(self._characters, self.inputs.source)
        self.inputs.rows.append(TextRow(self._count() + 1, name, read.text, {}, file=read))
        self.inputs.files.append(
            InputFile(name=name, read_as=read.read_as, sha256=file.digest(), unread=read.unread)
        )
        if read.unread:
            self.inputs.notices.append(f"{name}: {read.unread}. Those were not audited.")

    def _add_fault(self, name: str, fault: str) -> None:
        self.inputs.rows.append(TextRow(self._count() + 1, name, "", {}, fault))

    def _count(self) -> int:
        return self.inputs.rows[-1].number if self.inputs.rows else 0

    def _is_new(self, file: File) -> bool:
        """A file may be named by itself, and lie in a folder that is named too."""
        known = len(self._seen)
        self._seen.add(os.path.realpath(file.path))
        return len(self._seen) > known

    def _holds_secrets(self, file: File) -> bool:
        is_plain = file.kind in (None, "Markdown") and not file.is_binary()
        return self._format != "document" and is_plain and lists_secrets(file.source)

    def _is_table_by_request(self) -> bool:
        return bool(self._column) or self._format not in (None, "document")

    def _is_document(self, file: File) -> bool:
        if self._format == "document":
            return True
        if EXTENSIONS.get(file.suffix, "lines") != "lines":
            return False
        if self._is_table_by_request():  # among several, the flags are for the tables
            return self._several and file.kind is not None
        if file.kind == "Markdown" and not file.is_binary() and lists_secrets(file.source):
            return False
        if file.kind or (file.suffix != ".txt" and file.is_binary()):
            return True
        return is_prose(file.source) and not (self._opens_as_table(file) or lists_secrets(file.source))

    def _opens_as_table(self, file: File) -> bool:
        opening = unix_lines(file.source[:_OPENING_CHARACTERS])
        return opens_as_table(opening, [text_column(self._column)], file.path)
