"""Who may read what Tersest writes. A store is private, and an output is as closed as its sources."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


class _Access(NamedTuple):
    mode: int
    group: int


class Sources:
    """The files and folders that one command has drawn on."""

    def __init__(self) -> None:
        self.private = False
        """It has also drawn on a run or a result that was made from a private file."""
        self._access: dict[str, _Access] = {}

    @property
    def paths(self) -> list[str]:
        return list(self._access)

    def add(self, path: str | os.PathLike[str]) -> None:
        """`-` is standard input. A pipe's mode says nothing of what flows through it, so it is left out."""
        with suppress(OSError):
            status = os.stat(0 if path == "-" else path)
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                name = "-" if path == "-" else os.path.abspath(path)
                self._access[name] = _Access(status.st_mode, status.st_gid)

    @property
    def any_private(self) -> bool:
        return self.private or any(not each.mode & stat.S_IROTH for each in self._access.values())

    def widest_mode(self, folder: str) -> int:
        """The permissions that a file made from them may have in `folder`."""
        is_open = cache(_is_open)
        places = (os.path.realpath(path) if os.path.islink(path) else path for path in self._access)
        homes = (os.path.dirname(place) for place in places if place != "-")
        if self.private or (is_open(folder) and not all(map(is_open, homes))):
            return stat.S_IRWXU
        closed = {each for each in self._access.values() if not each.mode & stat.S_IROTH}
        if not closed:
            return 0o777
        groups = {os.getegid(), os.stat(folder).st_gid, *(each.group for each in closed)}
        shared = len(groups) == 1 and all(each.mode & stat.S_IRGRP for each in closed)
        return stat.S_IRWXU | stat.S_IRWXG if shared else stat.S_IRWXU


def _is_open(folder: str) -> bool:
    """Anyone may pass through it and through all the folders above it."""
    with suppress(OSError):
        place = Path(folder).resolve()
        return all(each.stat().st_mode & stat.S_IXOTH for each in (place, *place.parents))
    return True


_current: ContextVar[Sources | None] = ContextVar("sources", default=None)


def current_sources() -> Sources:
    """Outside any command there are none."""
    return _current.get() or Sources()


@contextmanager
def noting_reads() -> Iterator[Sources]:
    """Around a command. One that runs inside another shares its sources."""
    token = _current.set(sources := current_sources())
    try:
        yield sources
    finally:
        _current.reset(token)


def create_private(path: Path) -> None:
    """An empty file, and its folder. Either is left as it is if it exists."""
    path.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(PRIVATE_FILE, exist_ok=False)
