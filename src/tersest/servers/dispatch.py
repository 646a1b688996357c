"""Runs some jobs' dialogues over HTTP, within every limit, and leaves nothing under way when it returns."""

import math
import queue
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tersest.errors import LimitReached, ServerError
from tersest.models.account import Account, Usage
from tersest.models.meter import Exhausted, Meter
from tersest.options.address import Address
from tersest.servers.dialogue import Dialogue, Garbled, Receiver, Refused, Request
from tersest.servers.faults import Fault
from tersest.servers.wire import KEY_VARIABLES, Event, Wire

_TICK_SECONDS = 0.2
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_LONGEST_WAIT = 300.0


class NoRoute(ServerError):
    """The server has no such route or model."""


class AccountExhausted(Exhausted, LimitReached):
    """It ends a search as any limit does. Work that has no partial result fails with its message."""


@dataclass(eq=False)
class Chunk:
    """Some dialogues of one job, and what became of them."""

    dialogues: Sequence[Dialogue[Any]]
    meter: Meter
    alone: bool = False
    results: dict[int, Any] = field(default_factory=dict)
    failure: Exception | None = None


@dataclass(eq=False)
class _Call:
    """One attempt at a request. A retry is a new one, so that the late events of the last are ignored."""

    chunk: Chunk
    index: int
    request: Request
    receiver: Receiver
    failures: int = 0


class Dispatch:
    """All but the HTTP itself happens on the caller's thread, so targets, meters and run need no locks."""

    def __init__(
        self, address: Address, wire: Wire, account: Account, chunks: Sequence[Chunk], reached_before: bool
    ) -> None:
        """Unless `reached_before`, a server that cannot be reached is taken not to be there."""
        self._address, self._wire, self._account, self._reached_before = (
            address,
            wire,
            account,
            reached_before,
        )
        # Those that go alone come last, so they find the wire empty only when the others have ended.
        self._waiting = {chunk: deque[_Call]() for chunk in sorted(chunks, key=lambda chunk: chunk.alone)}
        self._flights: dict[_Call, Future[None]] = {}
        self._events: queue.SimpleQueue[tuple[_Call, Event]] = queue.SimpleQueue()
        self._started, self._size = time.perf_counter(), sum(len(chunk.dialogues) for chunk in chunks)
        self._seconds_before = {chunk: chunk.meter.seconds for chunk in chunks}
        self._quiet_until = 0.0
        self._unsaved = False

    def run(self, before_paying: Callable[[Meter], None] | None) -> None:
        try:
            for chunk in self._waiting:
                with self._failing_only(chunk):
                    for index in range(len(chunk.dialogues)):
                        self._resume(chunk, index, None)
            if before_paying and (paying := self._paying()):
                try:
                    before_paying(paying[0].meter)
                except Exception as error:
                    for chunk in paying:
                        self._end(chunk, error)
            while self._launch():
                self._listen()
        finally:
            for call in list(self._flights):
                self._land(call, None)
            if self._unsaved:
                self._account.commit()

    def _calls(self, chunk: Chunk) -> list[_Call]:
        return [call for call in (*self._flights, *self._waiting[chunk]) if call.chunk is chunk]

    def _paying(self) -> list[Chunk]:
        return [chunk for chunk in self._waiting if any(call.request.most for call in self._calls(chunk))]

    def _end(self, chunk: Chunk, failure: Exception) -> None:
        chunk.failure = failure
        self._waiting[chunk].clear()
        for call in self._calls(chunk):
            self._land(call, None)

    @contextmanager
    def _failing_only(self, chunk: Chunk) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._end(chunk, error)

    def _resume(self, chunk: Chunk, index: int, reply: Any) -> None:
        dialogue, waiting = chunk.dialogues[index], self._waiting[chunk]
        try:
            request = dialogue.throw(reply) if isinstance(reply, Refused) else dialogue.send(reply)
        except StopIteration as end:
            chunk.results[index] = end.value
        else:
            # One that is begun goes first, while the server still has its prefix.
            add = waiting.append if reply is None else waiting.appendleft
            add(_Call(chunk, index, request, request.receiver()))

    def _launch(self) -> bool:
        """Whether there is anything left to wait for."""
        ready: list[_Call] = []
        quiet = time.monotonic() < self._quiet_until
        for chunk, waiting in self._waiting.items():
            width = 1 if chunk.alone else self._account.terms.concurrency
            while not quiet and waiting and len(self._flights) < width and self._fits(waiting[0]):
                ready.append(call := waiting.popleft())
                self._flights[call] = Future()
                if call.request.most is not None:
                    self._account.reserve(call.request.most)
                    chunk.meter.promised += call.request.positions
                    self._unsaved = True
        if ready and self._unsaved:
            self._account.commit()  # first, so that no crash can lose count of a request
        for call in ready:
            self._flights[call] = self._send(call)
        return bool(self._flights) or any(self._waiting.values())

    def _fits(self, call: _Call) -> bool:
        """If not, its chunk ends, unless requests under way may yet cost less than was set aside."""
        request, meter = call.request, call.chunk.meter
        if request.most is None:
            return True
        if request.positions > meter.left or self._late(call.chunk):
            if not any(other.chunk.meter is meter for other in self._flights):
                self._end(call.chunk, Exhausted())
            return False
        limit = self._account.obstacle(request.most, meter.in_overtime)
        if limit and not self._flights:
            self._account.limit_reached = limit
            self._end(call.chunk, AccountExhausted(f"{limit} is too low for this. Raise it."))
        return not limit

    def _late(self, chunk: Chunk) -> bool:
        """A job's clock stands still while it waits, and is then moved on by its share of the wait."""
        meter, share = chunk.meter, len(chunk.dialogues) / self._size
        seconds = self._seconds_before[chunk] + share * (time.perf_counter() - self._started)
        return (meter.out_of_time or seconds >= meter.time_limit) and not meter.in_overtime

    def _send(self, call: _Call) -> Future[None]:
        events = self._events
        return self._wire.send(call.request, call.chunk.alone, lambda event: events.put((call, event)))

    def _listen(self) -> None:
        pause = self._quiet_until - time.monotonic()
        paying = self._paying()
        with suppress(queue.Empty):
            call, event = self._events.get(timeout=min(_TICK_SECONDS, pause if pause > 0 else math.inf))
            while True:
                with self._failing_only(call.chunk):
                    self._hear(call, event)
                call, event = self._events.get_nowait()
        for chunk in (chunk for chunk in paying if not chunk.failure):
            with self._failing_only(chunk):
                chunk.meter.on_charge()
                if self._late(chunk) and self._calls(chunk):
                    raise Exhausted

    def _hear(self, call: _Call, event: Event) -> None:
        if call not in self._flights:
            return
        if not isinstance(event, Fault):
            try:
                if event is not None and not call.receiver.feed(event):
                    return
                reply = call.receiver.reply()
            except Garbled as error:
                event = Fault(str(error))
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
                event = Fault("the reply was not in the form that this route should give")
            else:
                self._land(call, call.receiver.usage)
                self._resume(call.chunk, call.index, reply)
                return
        self._land(call, None if event.billed else Usage(0, 0))
        if event.refuses or not call.request.needed:
            self._resume(call.chunk, call.index, Refused(event.cause, event.not_text, event.filtered))
            return
        try:
            self._retry(call, event)
        except ServerError as error:  # the other jobs would each pay and wait to learn the same
            for chunk in {call.chunk, *filter(self._calls, self._waiting)}:
                self._end(chunk, error)

    def _land(self, call: _Call, usage: Usage | None) -> None:
        self._flights.pop(call).cancel()
        if (most := call.request.most) is not None:
            call.chunk.meter.promised -= call.request.positions
            self._account.settle(most, usage or most)

    def _retry(self, call: _Call, fault: Fault) -> None:
        address, status = self._address, fault.status
        failed = f"The server at {address.url} failed on {call.request.path}: {fault.cause}."
        if status in (401, 403):
            named = "" if address.keyed else ", and name the server again: a stored URL is sent no key"
            key = "its key" if status == 401 else "a key that is allowed this"
            raise ServerError(f"{failed} Put {key} in {KEY_VARIABLES[address.kind]}{named}.")
        if status == 402 and not fault.may_pass:
            raise ServerError(f"{failed} The account or key is out of credit. Add some, and run this again.")
        if not fault.may_pass:
            raise NoRoute(f"{failed} Check the URL, and that the server is of the kind {address.kind}.")
        if not (fault.sent or self._reached_before):
            raise ServerError(f"{failed} Check that it is running.")
        if (fault.wait or 0) > _LONGEST_WAIT:
            raise ServerError(f"{failed} It asks for a wait of {fault.wait:,.0f} seconds.")
        if call.failures >= self._account.terms.retries:
            raise ServerError(
                f"{failed} It was tried {call.failures + 1} times." if call.failures else failed
            )
        # Most rate limits are for a minute, so the default retries must last that long between them.
        growth = 4 if status == 429 and not fault.wait else 2
        backoff = min(_FIRST_BACKOFF * growth**call.failures, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
        # A server in trouble is spared every request, not only the one that failed.
        self._quiet_until = max(self._quiet_until, time.monotonic() + max(backoff, fault.wait or 0))
        self._account.note(self._account.retried, fault.cause)
        again = replace(call, receiver=call.request.receiver(), failures=call.failures + 1)
        self._waiting[call.chunk].appendleft(again)
