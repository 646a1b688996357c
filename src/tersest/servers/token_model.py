"""A `Model` on a server that takes and gives token ids."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tersest.errors import InputError, ServerError
from tersest.models.base import LOST, Floats, Rollout, Tokens, Watcher
from tersest.servers.dialogue import Dialogue, Refused, Request
from tersest.servers.served import Draw, Parts, Served
from tersest.servers.token_api import Decoded, Logprobs, Scored, TokenApi

_ROUGH_DEPTH = 2048
_SCORED_DEPTH = 20
_FIRST_REPLAYED = 4
_MOST_AT_FIRST = 16
_MOST_AT_ONCE = 64


class TokenModel(Served):
    """An output is asked for in growing pieces, so the server never runs far past a rejected token."""

    def __init__(self, api: TokenApi, parts: Parts) -> None:
        super().__init__(parts)
        self._api, self._size = api, self.info.vocabulary_size

    def _logits(self, sequences: Sequence[Tokens], counts: Sequence[int], rough: bool) -> Iterator[Floats]:
        if not (rough or self.offers.distribution):
            raise InputError(f"{self.info.name} rates only {self.offers.logprobs} tokens, not all of them.")
        pairs = zip(sequences, counts, strict=True)
        for results in self._run(self._rows_after(*pair, rough) for pair in pairs):
            yield from map(self._stacked, results)

    def _logits_along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], plainly: bool
    ) -> Iterator[Floats]:
        if not self.offers.scores:
            raise InputError(f"{self.info.name} cannot score a continuation.")

        def in_turn(pairs: list[tuple[Tokens, int]]) -> Dialogue[list[list[Logprobs]]]:
            """Continuations of one context share rows, which side by side they would each ask for."""
            found = []
            for sequence, count in pairs:
                found.append((yield from self._rows_along(sequence, count, plainly)))
            return found

        groups = groupby(zip(sequences, counts, strict=True), lambda pair: pair[0][: -pair[1]])
        for results in self._run((in_turn(list(pairs)) for _, pairs in groups), alone=plainly):
            yield from (self._stacked(rows) for found in results for rows in found)

    def openings(self, contexts: Iterable[Tokens], plainly: bool = False) -> Iterator[dict[str, float]]:
        label = self.vocabulary.label
        for rows in self._run((self._row(each, _SCORED_DEPTH, plainly) for each in contexts), alone=plainly):
            yield from (dict(zip(map(label, row.ids), row.logprobs, strict=True)) for row in rows)

    def _stacked(self, rows: list[Logprobs]) -> Floats:
        return np.array([row.logits(self._size) for row in rows])

    def _rows_after(self, sequence: Tokens, count: int, rough: bool) -> Dialogue[list[Logprobs]]:
        if rough and count > 1 and self.offers.prompt_logprobs and not self.offers.distribution:
            return (yield from self._scored(sequence, count - 1))
        depth, rows = _ROUGH_DEPTH if rough else self._size, []
        for end in range(len(sequence) - count + 1, len(sequence) + 1):
            rows.append((yield from self._row(sequence[:end], depth)))
        return rows

    def _rows_along(self, sequence: Tokens, count: int, plainly: bool) -> Dialogue[list[Logprobs]]:
        whole = plainly and self.offers.distribution
        if self.offers.prompt_logprobs and not whole:
            return (yield from self._scored(sequence, count, plainly))[:-1]
        rows = []
        for end in range(len(sequence) - count, len(sequence)):
            row = yield from self._row(sequence[:end], self._size if whole else _ROUGH_DEPTH, plainly)
            if sequence[end] not in row.ids:
                row = yield from self._row(sequence[:end], self._size, plainly)
            rows.append(row)
        return rows

    def _row(self, sequence: Tokens, depth: int, fresh: bool = False) -> Dialogue[Logprobs]:
        depth = min(depth, self.offers.logprobs)
        row = self.client.recall(Logprobs, sequence, depth, fresh)
        if row is None:
            row = yield from self._paid(self._api.rate(sequence, depth, fresh), sequence, fresh)
            if len(row.ids) < depth:  # a nucleus made from it would leave out prompts
                raise ServerError(
                    f"The server at {self.record.url} gave {len(row.ids):,} logprobs, not {depth:,}."
                )
            row.require_normalised(self._size)
            self.client.keep(row, sequence, depth, fresh)
        return row

    def _scored(self, sequence: Tokens, count: int, plainly: bool = False) -> Dialogue[list[Logprobs]]:
        scored = self.client.recall(Scored, sequence, count, plainly)
        if scored is None:
            request = self._api.score(sequence, count, min(_SCORED_DEPTH, self.offers.logprobs))
            assert request is not None
            scored = yield from self._paid(request, sequence, fresh=True)
            if not scored.rows:
                raise Refused("it no longer gives a prompt's logprobs")
            for row in scored.rows:
                row.require_normalised(self._size)
            self.client.keep(scored, sequence, count, plainly)
        return scored.rows

    def _paid(self, request: Request, sequence: Tokens, fresh: bool, known: int = 0) -> Dialogue[Any]:
        """`known` tokens of the sequence are output that was charged as it came."""
        read = len(sequence) if fresh else 1 if known else self._unshared(sequence)
        assert request.most is not None
        reply = yield dataclasses.replace(request, positions=read + request.most.output - 1)
        self._answered(read + (len(reply.tokens) - 1 if isinstance(reply, Decoded) else 0))
        return reply

    def _rollout(self, job: Rollout, watcher: Watcher) -> Dialogue[Rollout]:
        output = yield from self._output(job.context, watcher, Draw())
        job.tokens, job.margins = output.tokens, output.margins
        job.thin = self.offers.repeatable and any(margin < self.tolerance for margin in job.margins)
        return job

    def _replay(self, context: Tokens, watcher: Watcher, draw: Draw, expected: int) -> Dialogue[list[int]]:
        output = yield from self._output(context, watcher, draw, expected)
        for other, tolerance in ((Draw(), self.tolerance), (Draw(replay=1), 0)):
            self._compare(self.client.recall(Decoded, context, other) or Decoded(), output, tolerance)
        return output.tokens

    def _compare(self, earlier: Decoded, output: Decoded, tolerance: float) -> None:
        steps = zip(earlier.tokens, output.tokens, earlier.margins, strict=False)
        if next((margin for was, now, margin in steps if was != now and now != LOST), -1) >= tolerance:
            self.saw_noise()

    def _sample(self, context: Tokens, watcher: Watcher, draw: Draw) -> Dialogue[list[int]]:
        return (yield from self._output(context, watcher, draw)).tokens

    def _output(self, context: Tokens, watcher: Watcher, draw: Draw, expected: int = 0) -> Dialogue[Decoded]:
        known = self.client.recall(Decoded, context, draw) or Decoded()
        state, read = watcher.start(context), 0
        while state is not None:
            if read == len(known.tokens):
                wanted = expected if expected > read else _wanted(watcher, read, draw)
                wanted = max(read + 1, min(wanted, watcher.longest, self.info.context - len(context)))
                try:
                    known = yield from self._extended(context, known, wanted, draw)
                except Refused as refusal:
                    return Decoded(tokens=self._refused(known.tokens, refusal))
                if not all(0 <= token < self._size for token in known.tokens):
                    return Decoded(tokens=self._lost([], "it held a token that the tokenizer lacks"))
                stored = self.client.recall(Decoded, context, draw) or Decoded()  # another job may have asked
                if not draw.sampling:
                    self._compare(stored, known, self.tolerance)
                if len(known.tokens) > len(stored.tokens):
                    self.client.keep(known, context, draw)
            state, read = watcher.step(state, known.tokens[read]), read + 1
        return Decoded(tokens=known.tokens[:read], margins=known.margins[:read])

    def _extended(self, context: Tokens, known: Decoded, wanted: int, draw: Draw) -> Dialogue[Decoded]:
        """`known` and at least one more token. A replay starts again, so that it is one uncached request."""
        fresh, read = bool(draw.replay), len(known.tokens)
        kept = 0 if fresh and not known.stepped else read
        sequence, sampling = context + tuple(known.tokens[:kept]), draw.sampling
        try:
            seeded = sampling and (sampling[0] + read, sampling[1])
            request = self._api.generate(sequence, wanted - kept, fresh, seeded)
            more: Decoded = yield from self._paid(request, sequence, fresh, kept)
        except Refused as refusal:
            if sampling or not refusal.not_text:
                raise
            # llama-server sends no output that is not UTF-8, but it still says which token is likeliest.
            sequence, kept = context + tuple(known.tokens), read
            row = yield from self._paid(self._api.rate(sequence, 2, fresh), sequence, fresh, kept)
            more = Decoded(tokens=row.ids[:1], margins=[row.margin], stepped=True)
        if more.stopped and more.tokens[-1] not in self.info.stop_ids:
            more.tokens[-1] = min(self.info.stop_ids)  # a server stops on tokens that it never lists
        tokens = known.tokens[:kept] + more.tokens
        if tokens[:read] != known.tokens or len(tokens) == read:
            if tokens[:read] != known.tokens[: len(tokens)]:
                self.saw_noise()
            # What the watcher has read must stand, so the output goes on from there.
            stepped = known.model_copy(update={"stepped": True})
            return (yield from self._extended(context, stepped, wanted, draw))
        margins = known.margins[:kept] + more.margins
        return Decoded(tokens=tokens, margins=margins, stepped=known.stepped or more.stepped)


def _wanted(watcher: Watcher, read: int, draw: Draw) -> int:
    """How long an output to have after the next request."""
    if draw.replay:
        return max(_FIRST_REPLAYED, 4 * read) if watcher.typical_steps <= _MOST_AT_FIRST else watcher.longest
    return read + min(max(min(watcher.typical_steps, _MOST_AT_FIRST), read), _MOST_AT_ONCE)
