"""Writing a result's exports, so that neither the result nor an earlier file is lost by it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tersest.errors import Interrupted, StorageError, TersestError
from tersest.files import FilePath, is_stream, written
from tersest.privacy import current_sources
from tersest.results.base import Document

_Result = TypeVar("_Result", bound=Document)


class Export(NamedTuple):
    path: FilePath
    text: str | Iterable[str]


class Together(tuple[Export, ...]):
    """Files that are of no use apart. All are written, or none."""


Exports = Callable[[], Iterable[Export | Together] | None]
"""It says what to write, and may add notices to the result."""
_waiting: ContextVar[list[Together] | None] = ContextVar("waiting", default=None)


def deliver(result: _Result, exports: Exports, whole: bool = True) -> _Result:
    """A result that is not `whole` replaces no file. All exports are tried, and an error carries it."""
    result._private = current_sources().any_private
    groups: list[Together] = []
    try:
        try:
            for each in exports() or ():
                group = each if isinstance(each, Together) else Together([each])
                kept = [] if whole else [path for path, _ in group if would_replace(path)]
                result.notices += [
                    f"{path} is left as it was, since the work was cut short." for path in kept
                ]
                if not kept:
                    groups.append(group)
        finally:
            if (waiting := _waiting.get()) is None:
                _write_all(groups)
            else:
                waiting += groups
    except TersestError as error:
        error.result = result
        raise
    except KeyboardInterrupt:
        raise Interrupted(result) from None
    return result


def would_replace(path: FilePath) -> bool:
    return os.path.exists(path) and not is_stream(path)


@contextmanager
def writing_exports(at_the_end: bool) -> Iterator[None]:
    """The command line leaves them to the end, however that comes, so that it prints the result first."""
    waiting: list[Together] = []
    token = _waiting.set(waiting if at_the_end else None)
    try:
        yield
    finally:
        _waiting.reset(token)
        _write_all(waiting)


def _write_all(groups: Iterable[Together]) -> None:
    faults = []
    for group in groups:
        try:
            with ExitStack() as stack:
                for path, text in group:
                    file = stack.enter_context(written(path))
                    file.writelines([text] if isinstance(text, str) else text)
                    file.flush()  # so that a full disk is met before any file of the group is replaced
        except StorageError as error:
            faults.append(str(error))
    if faults:
        raise StorageError(" ".join(faults))
