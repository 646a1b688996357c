"""Reading the user's files."""

import json
import os
import sys
from typing import Any

import charset_normalizer
from pydantic import ValidationError

from tersest.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
# A short text fits dozens of legacy code pages equally well, so only the commonest is tried.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]

FilePath = str | os.PathLike[str]


def read_text(path: FilePath, limit: int = MAX_FILE_BYTES) -> str:
    """A file's text, with Unix line ends. `-` is standard input."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB.")
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise InputError(f"Cannot tell the encoding of {path}. Save it as UTF-8 text.")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: FilePath) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, origin: FilePath) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{origin} is not one JSON value: {error}.") from None
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply to read.") from None


def first_fault(error: ValidationError) -> str:
    """Where a validated value first goes wrong, and how."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {fault['msg']}" if place else fault["msg"]
