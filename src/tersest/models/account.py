"""What one command has asked of servers, and their replies. A request is paid for before it is sent."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple, Protocol

from tersest.options.models import ServerOptions
from tersest.results.base import Bill

_REMEMBERED_CHARACTERS = 64 * 2**20
_KEPT_BACK = 0.1
"""The most of a limit that ordinary work leaves for replaying a witness found at the last moment."""
_REASONS_KEPT = 8


class Usage(NamedTuple):
    """In the server's own tokens."""

    input: int
    output: int


class Replies(Protocol):
    def recall(self, key: bytes) -> str | None: ...

    def keep(self, key: bytes, reply: str) -> None: ...

    def commit(self, bill: Bill) -> None: ...

    def bill(self) -> Bill:
        """What earlier sittings ran up."""


class RecentReplies:
    """For a command with no run. The oldest are forgotten."""

    def __init__(self) -> None:
        self._replies: dict[bytes, str] = {}
        self._size = 0

    def recall(self, key: bytes) -> str | None:
        return self._replies.get(key)

    def keep(self, key: bytes, reply: str) -> None:
        self._size += len(key + reply.encode()) - self._forget(key)
        self._replies[key] = reply
        while self._size > _REMEMBERED_CHARACTERS:
            self._size -= self._forget(next(iter(self._replies)))

    def commit(self, bill: Bill) -> None:
        """Nothing outlives the command."""

    def bill(self) -> Bill:
        return Bill()

    def _forget(self, key: bytes) -> int:
        return len(key + self._replies.pop(key).encode()) if key in self._replies else 0


class Account:
    """Shared by the generator, the judge and the proposer."""

    def __init__(self, replies: Replies | None = None) -> None:
        self.replies = replies or RecentReplies()
        self.terms = ServerOptions()
        self.used = False
        self.limit_reached: str | None = None
        self.retried: Counter[str] = Counter()
        self.unusable: Counter[str] = Counter()
        self.remarks: dict[str, None] = {}
        """What a user should know of the servers, each thing once."""
        self.held_back = 0.0
        """The share of both limits that is kept for later work."""
        self._bill = Bill()
        self._urls: defaultdict[str, list[str]] = defaultdict(list)

    def open(self, terms: ServerOptions) -> None:
        self.terms = terms
        if not self.used:
            self.used, self._bill = True, self.replies.bill()
            self._add(Usage(0, 0))  # at today's prices

    def scope(self, identity: str, url: str) -> str:
        """What a server's replies are kept under. It may move between sittings, but shares with no other."""
        urls = self._urls[identity]
        urls += [url] if url not in urls else []
        return identity + "'" * urls.index(url)  # two checkpoints of one model describe themselves alike

    @property
    def bill(self) -> Bill | None:
        """None if no server is involved."""
        return self._bill.model_copy() if self.used else None

    @property
    def is_limited(self) -> bool:
        return bool(self.terms.max_requests or self.terms.max_cost)

    @property
    def share_used(self) -> float:
        """Of the nearer limit."""
        terms, bill = self.terms, self._bill
        return max(
            bill.requests / (terms.max_requests or math.inf), (bill.cost or 0) / (terms.max_cost or math.inf)
        )

    def obstacle(self, most: Usage, overtime: bool) -> str | None:
        """The limit that one more request, using all that it may, could pass."""
        terms, cost = self.terms, self._price(most) or 0
        requests, money = (
            (limit or math.inf) * (1 - self.held_back) for limit in (terms.max_requests, terms.max_cost)
        )
        spare = 0 if overtime else terms.replays
        if self._bill.requests + 1 + int(min(spare, requests * _KEPT_BACK)) > requests:
            return f"--max-requests {terms.max_requests}"
        if (self._bill.cost or 0) + cost + min(spare * cost, money * _KEPT_BACK) > money:
            return f"--max-cost {terms.max_cost:g}"
        return None

    def reserve(self, most: Usage) -> None:
        """The bill holds the worst case until `settle`, so it is never too low, even after a crash."""
        self._bill.requests += 1
        self._add(most)

    def settle(self, most: Usage, actual: Usage) -> None:
        self._add(Usage(actual.input - most.input, actual.output - most.output))

    def commit(self) -> None:
        self.replies.commit(self._bill)

    @staticmethod
    def note(tally: Counter[str], reason: str) -> None:
        tally[reason if reason in tally or len(tally) < _REASONS_KEPT else "other reasons"] += 1

    @property
    def notices(self) -> list[str]:
        limit = self.limit_reached
        return [
            *self.remarks,
            *([f"{limit} leaves no room for another request. Raise it to go on."] if limit else []),
            *(
                f"Requests that failed and were tried again, {n:,} in all: {why}."
                for why, n in self.retried.items()
            ),
            *(f"Replies that decide nothing, {n:,} in all: {why}." for why, n in self.unusable.items()),
        ]

    def _price(self, usage: Usage) -> float | None:
        terms = self.terms
        if terms.price_input is None or terms.price_output is None:
            return None
        return (usage.input * terms.price_input + usage.output * terms.price_output) / 1e6

    def _add(self, usage: Usage) -> None:
        self._bill.input_tokens += usage.input
        self._bill.output_tokens += usage.output
        self._bill.cost = self._price(Usage(self._bill.input_tokens, self._bill.output_tokens))
