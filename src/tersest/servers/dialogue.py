"""A piece of work for a server is a generator that yields requests and is sent their replies."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from tersest.errors import ServerError
from tersest.models.account import Usage
from tersest.servers.values import count

T = TypeVar("T")


class Refused(ServerError):
    """The server will not take this request, however often it is sent. The dialogue is told so."""

    def __init__(self, cause: str, not_text: bool = False, filtered: bool = False) -> None:
        """`not_text`: the output was not UTF-8, and could not be sent. `filtered`: a filter stopped it."""
        super().__init__(f"The server refused a request: {cause}.")
        self.cause, self.not_text, self.filtered = cause, not_text, filtered


class Garbled(Exception):
    """A reply lacks what was asked for, for the reason in the message. The request is sent again."""


class Receiver(Protocol):
    usage: Usage | None
    """As the server reported it."""

    def feed(self, document: dict[str, Any]) -> bool:
        """Take one JSON object of the reply. True hangs up."""

    def reply(self) -> Any: ...


class Whole(Generic[T]):
    """Receives a reply that is one JSON object."""

    usage: Usage | None = None

    def __init__(
        self, parse: Callable[[Any], T], usage_of: Callable[[Any], Usage | None] = lambda document: None
    ) -> None:
        self._parse, self._usage_of = parse, usage_of
        self._document: dict[str, Any] = {}

    def feed(self, document: dict[str, Any]) -> bool:
        self._document, self.usage = document, self._usage_of(document)
        return False

    def reply(self) -> T:
        return self._parse(self._document)


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any] | None
    receiver: Callable[[], Receiver]
    """Makes a new one for each attempt."""
    most: Usage | None = None
    """The most that it can be billed for. None if it runs no model."""
    positions: int = 0
    """The most that its dialogue will charge the meter for it."""
    needed: bool = True
    """If not, its first failure is a refusal."""


Dialogue = Generator[Request, Any, T]


def answer(request: Request) -> Dialogue[Any]:
    return (yield request)


def usage_of(document: dict[str, Any]) -> Usage | None:
    """In OpenAI's form. Some servers report no input for a cached prompt, which is not believed."""
    usage = document.get("usage") or {}
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if not read or written is None:
        return None
    # Some count reasoning only in the total.
    return Usage(count(read), max(count(written), count(usage.get("total_tokens") or 0) - read))
