"""The failures that Tersest reports, each with its exit code."""

from typing import Any


class TersestError(Exception):
    """A failure whose message names the cause."""

    exit_code = 3
    result: Any = None
    """Everything established until then, if a server failed or the result could not be saved or exported."""


class InputError(TersestError, ValueError):
    """An argument or file cannot be used."""

    exit_code = 2


class ModelError(TersestError):
    """The model could not be loaded or run."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` holds everything established until then."""

    exit_code = 130

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class StorageError(TersestError):
    """A run or the atlas could not be read or written."""


class ServerError(ModelError):
    """A server failed in a way that trying again did not mend."""


class OutOfMemory(ModelError):
    """Work that cannot be made any smaller does not fit."""


class LimitReached(InputError):
    """The limit on requests or money ended work that has no partial result."""
