"""Runs some jobs' dialogues over HTTP, within every limit, and leaves nothing under way when it returns."""

import math
import queue
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from tersest.errors import LimitReached, ServerError
from tersest.models.account import Account, Usage
from tersest.models.meter import Exhausted, Meter
from tersest.options.address import Address
from tersest.servers.dialogue import Dialogue, Garbled, Receiver, Refused, Request
from tersest.servers.wire import KEY_VARIABLES, Event, Fault, Wire

_TICK_SECONDS = 0.2
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_LONGEST_WAIT = 300.0
_PASSING = (408, 409, 425, 429)
_REFUSING = (400, 413, 422)
_UNBILLED = (401, 403, 404, 429)
"""Any other failure, such as a filter's 400, may come after work that is paid for."""
_NOT_TEXT = "Failed to parse input"
"""llama-server's 500 for an output that is not UTF-8. It would say the same again."""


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
    chunk: Chunk
    index: int
    request: Request
    failures: int = 0


@dataclass(eq=False)
class _Flight:
    call: _Call
    receiver: Receiver


class Dispatch:
    """All but the HTTP itself happens on the caller's thread, so targets, meters and run need no locks."""

    def __init__(
        self, address: Address, wire: Wire, account: Account, chunks: Sequence[Chunk], patient: bool
    ) -> None:
        """Unless `patient`, a server that cannot be reached is taken not to be there."""
        self._address, self._wire, self._account, self._patient = address, wire, account, patient
        # Those that go alone come last, so they find the wire empty only when the others have ended.
        self._waiting = {chunk: deque[_Call]() for chunk in sorted(chunks, key=lambda chunk: chunk.alone)}
        self._flights: dict[_Flight, Future[None]] = {}
        self._events: queue.SimpleQueue[tuple[_Flight, Event]] = queue.SimpleQueue()
        self._started, self._size = time.perf_counter(), sum(len(chunk.dialogues) for chunk in chunks)
        self._seconds_before = {chunk: chunk.meter.seconds for chunk in chunks}
        self._quiet_until = 0.0
        self._unsaved = False

    def run(self) -> None:
        try:
            for chunk in self._waiting:
                with self._failing_only(chunk):
                    for index in range(len(chunk.dialogues)):
                        self._resume(chunk, index, None)
            while self._launch():
                self._listen()
        finally:
            for flight in list(self._flights):
                self._land(flight, None)
            if self._unsaved:
                self._account.commit()

    def _calls(self, chunk: Chunk) -> list[_Call]:
        return [*(f.call for f in self._flights if f.call.chunk is chunk), *self._waiting[chunk]]

    def _end(self, chunk: Chunk, failure: Exception) -> None:
        chunk.failure = failure
        self._waiting[chunk].clear()
        for flight in [flight for flight in self._flights if flight.call.chunk is chunk]:
            self._land(flight, None)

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
            (waiting.append if reply is None else waiting.appendleft)(_Call(chunk, index, request))

    def _launch(self) -> bool:
        """Whether there is anything left to wait for."""
        ready: list[_Flight] = []
        quiet = time.monotonic() < self._quiet_until
        for chunk, waiting in self._waiting.items():
            width = 1 if chunk.alone else self._account.terms.concurrency
            while not quiet and waiting and len(self._flights) < width and self._fits(waiting[0]):
                request = waiting[0].request
                if request.most is not None:
                    self._account.reserve(request.most)
                    chunk.meter.promised += request.positions
                    self._unsaved = True
                ready.append(_Flight(waiting.popleft(), request.receiver()))
                self._flights[ready[-1]] = Future()
        if ready and self._unsaved:
            self._account.commit()  # first, so that no crash can lose count of a request
        for flight in ready:
            self._send(flight)
        return bool(self._flights) or any(self._waiting.values())

    def _fits(self, call: _Call) -> bool:
        """If not, its chunk ends, unless requests under way may yet cost less than was set aside."""
        request, meter = call.request, call.chunk.meter
        if request.most is None:
            return True
        if request.positions > meter.left or self._late(call.chunk):
            if not any(flight.call.chunk.meter is meter for flight in self._flights):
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

    def _send(self, flight: _Flight) -> None:
        request, alone, events = flight.call.request, flight.call.chunk.alone, self._events
        self._flights[flight] = self._wire.send(request, alone, lambda event: events.put((flight, event)))

    def _listen(self) -> None:
        pause = self._quiet_until - time.monotonic()
        paying = [chunk for chunk in self._waiting if any(call.request.most for call in self._calls(chunk))]
        with suppress(queue.Empty):
            flight, event = self._events.get(timeout=min(_TICK_SECONDS, pause if pause > 0 else math.inf))
            while True:
                with self._failing_only(flight.call.chunk):
                    self._hear(flight, event)
                flight, event = self._events.get_nowait()
        for chunk in (chunk for chunk in paying if not chunk.failure):
            with self._failing_only(chunk):
                chunk.meter.on_charge()
                if self._late(chunk) and self._calls(chunk):
                    raise Exhausted

    def _hear(self, flight: _Flight, event: Event) -> None:
        if flight not in self._flights:
            return
        if not isinstance(event, Fault):
            try:
                if event is not None and not flight.receiver.feed(event):
                    return
                reply = flight.receiver.reply()
            except Garbled as error:
                event = Fault(str(error))
            except (LookupError, TypeError, ValueError, AttributeError):
                event = Fault("the reply was not in the form that this route should give")
            else:
                self._land(flight, flight.receiver.usage)
                self._resume(flight.call.chunk, flight.call.index, reply)
                return
        unserved = not event.sent or event.status in _UNBILLED
        self._land(flight, Usage(0, 0) if unserved else None)
        if event.status in _REFUSING or _NOT_TEXT in event.cause:
            refusal = Refused(event.cause, not_text=event.status in (None, 500))
            self._resume(flight.call.chunk, flight.call.index, refusal)
            return
        try:
            self._retry(flight.call, event)
        except ServerError as error:  # the other jobs would each pay and wait to learn the same
            for chunk in {flight.call.chunk, *filter(self._calls, self._waiting)}:
                self._end(chunk, error)

    def _land(self, flight: _Flight, usage: Usage | None) -> None:
        self._flights.pop(flight).cancel()
        request = flight.call.request
        if request.most is not None:
            flight.call.chunk.meter.promised -= request.positions
            self._account.settle(request.most, usage or request.most)

    def _retry(self, call: _Call, fault: Fault) -> None:
        address, status = self._address, fault.status or 500
        failed = f"The server at {address.url} failed on {call.request.path}: {fault.cause}."
        if status in (401, 403):
            named = "" if address.keyed else ", and name the server again: a stored URL is sent no key"
            raise ServerError(f"{failed} Put its key in {KEY_VARIABLES[address.kind]}{named}.")
        if status < 500 and status not in _PASSING:
            raise NoRoute(f"{failed} Check the URL, and that the server is of the kind {address.kind}.")
        if not (fault.sent or self._patient):
            raise ServerError(f"{failed} Check that it is running.")
        if (fault.wait or 0) > _LONGEST_WAIT:
            raise ServerError(f"{failed} It asks for a wait of {fault.wait:,.0f} seconds.")
        if call.failures >= self._account.terms.retries:
            raise ServerError(failed + f" It was tried {call.failures + 1} times." * bool(call.failures))
        backoff = min(_FIRST_BACKOFF * 2**call.failures, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
        # A server in trouble is spared every request, not only the one that failed.
        self._quiet_until = max(self._quiet_until, time.monotonic() + max(backoff, fault.wait or 0))
        call.failures += 1
        self._account.note(self._account.retried, fault.cause)
        self._waiting[call.chunk].appendleft(call)
