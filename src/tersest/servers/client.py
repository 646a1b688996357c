"""One server, as the rest of Tersest talks to it: dialogues in, results out, and its replies remembered."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from tersest.errors import ServerError
from tersest.models import scheduler
from tersest.models.meter import Exhausted, Meter
from tersest.options.address import Address
from tersest.prompts.template import TemplateOptions
from tersest.results.base import Record, Server
from tersest.servers.dialogue import Dialogue, Request, T, Whole, answer
from tersest.servers.dispatch import Chunk, Dispatch
from tersest.servers.wire import Wire

R = TypeVar("R", bound=Record)

_FIRST_ROUNDS, _MOST_ROUNDS = 2, 16
"""A long chunk keeps the server busy, but may pay for much that a search no longer needs, so they grow."""


class Client:
    """Every job shares it, and it is the `Batcher` of their dialogues."""

    def __init__(self, address: Address, meter: Meter, options: TemplateOptions | None = None) -> None:
        """`meter` pays for probing the server. `options` are those that its chat template will be given."""
        self.address, self.meter, self.account = address, meter, meter.account
        self.options = options or {}
        self._wire = Wire(address, self.account.terms.request_timeout)
        self.keys = self._wire.keys
        self.identity = ""
        """A hash of how the server describes its model."""
        self.refusals_in_a_row = 0
        self.took_a_prompt = False
        """It has answered a request other than the probe's."""
        self.before_paying: Callable[[Meter], None] | None = None
        """A check that must pass once, before the next request that runs the model."""
        self._scope = ""
        self._reached = False

    def identify(self, *facts: Any) -> None:
        self.identity = _hash(self.address.kind, *facts).hex()
        # A judge may be the same model without the template's options, and then it replies otherwise.
        self._scope = self.account.scope(self.identity, f"{self.address.url} {self.options}")

    def serve(self, chunks: Sequence[Chunk]) -> Sequence[Chunk]:
        self._dispatch(chunks, self._check)
        return chunks

    def _dispatch(self, chunks: Sequence[Chunk], before_paying: Callable[[Meter], None] | None) -> None:
        Dispatch(self.address, self._wire, self.account, chunks, self._reached).run(before_paying)
        self._reached |= not all(chunk.failure for chunk in chunks)

    def _check(self, meter: Meter) -> None:
        if self.before_paying:
            self.before_paying(meter)
            self.before_paying = None

    def run(self, dialogues: Iterable[Dialogue[T]], meter: Meter, alone: bool = False) -> Iterator[list[T]]:
        """The results of each chunk, in order. Those of a chunk that is cut short are still given."""
        waiting, width = iter(dialogues), 1 if alone else self.account.terms.concurrency
        rounds = _FIRST_ROUNDS
        while batch := list(islice(waiting, rounds * width)):
            rounds = min(2 * rounds, _MOST_ROUNDS)
            chunk: Chunk = scheduler.ask(self, Chunk(batch, meter, alone), len(batch))
            if isinstance(chunk.failure, Exhausted | ServerError | None):
                yield [chunk.results[index] for index in sorted(chunk.results)]
            if chunk.failure:
                raise chunk.failure

    def gather(self, dialogues: Iterable[Dialogue[T]], alone: bool = False) -> list[T]:
        return [result for results in self.run(dialogues, self.meter, alone) for result in results]

    def one(self, dialogue: Dialogue[T]) -> T:
        return self.gather([dialogue], alone=True)[0]

    def ask(
        self, path: str, body: dict[str, Any] | None, parse: Callable[[Any], T], needed: bool = True
    ) -> T:
        """A request that runs no model. It is free and quick, so it does not wait for a batch."""
        reply: T = self.at_once(answer(Request(path, body, lambda: Whole(parse), needed=needed)), self.meter)
        return reply

    def at_once(self, dialogue: Dialogue[T], meter: Meter) -> T:
        """Outside the scheduler, so other jobs wait for it."""
        chunk = Chunk([dialogue], meter)
        self._dispatch([chunk], None)
        if chunk.failure:
            raise chunk.failure
        reply: T = chunk.results[0]
        return reply

    def remark(self, notice: str) -> None:
        self.account.remarks[notice] = None

    def saw_noise(self, server: Server) -> None:
        """Results share the record, so they all say so. So does a resume."""
        server.repeatable = False
        self.keep(server, server.token_ids)
        self.account.commit()

    def recall(self, kind: type[R], *question: Any) -> R | None:
        found = next(filter(None, map(self.account.replies.recall, self._keys(kind, *question))), None)
        return None if found is None else kind.model_validate_json(found)

    def keep(self, reply: Record, *question: Any) -> None:
        for key in self._keys(type(reply), *question):
            self.account.replies.keep(key, reply.model_dump_json())

    def _keys(self, kind: type[Record], *question: Any) -> list[bytes]:
        """A server's record is kept twice: if it were lost, a new probe might miss noise that was seen."""
        key = self._key(kind, *question)
        return [key, key[::-1]] if kind is Server else [key]

    def _key(self, kind: type[Record], *question: Any) -> bytes:
        return _hash(self._scope, getattr(kind, "stored_as", kind.__name__), *question)


def _hash(*values: Any) -> bytes:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()[:16]
