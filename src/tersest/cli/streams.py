"""Standard output and error that outlast their reader, so that a command keeps its own exit code."""

import errno
import io
import os
from typing import Any, TextIO

_READER_GONE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


class _Descriptor(io.FileIO):
    def __init__(self, number: int) -> None:
        super().__init__(number, "w", closefd=False)
        self._gone = (*_READER_GONE, errno.EIO) if self.isatty() else _READER_GONE

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in self._gone:
                raise
            return len(data)


def forgiving(stream: TextIO | None) -> TextIO:
    """What is written after a pipe or terminal has closed is dropped."""
    if stream is None:  # it was closed from the start
        return open(os.devnull, "w", errors="backslashreplace")
    try:
        descriptor = _Descriptor(stream.fileno())
    except OSError:  # it is no file, as in a notebook
        return stream
    if os.name == "nt" and stream.isatty():  # the console is not written to as a file
        return stream
    buffer = io.BufferedWriter(descriptor)
    return io.TextIOWrapper(buffer, stream.encoding, errors="backslashreplace", line_buffering=True)
