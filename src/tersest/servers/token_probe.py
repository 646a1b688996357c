"""Finding out what a server really offers in token ids."""

import random
from typing import Any

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.prompts.frame import Frame
from tersest.results.base import Message, Record, Server
from tersest.servers import resuming
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused, Request, answer
from tersest.servers.dispatch import NoRoute
from tersest.servers.served_template import as_sent
from tersest.servers.token_api import Decoded, Logprobs, NoIds, TokenApi

LEAST_TOLERANCE = 0.01
_DRIFT_FACTOR = 10
_ROUNDING = 1e-5
_RATED_PROMPTS = 3
_DEPTH = 5
_TEXTS = ("Say hello.", " Two  spaces,\n\nlines and 1234 caf\u00e9s ", "a b ab")


class Depth(Record):
    tokens: int
    by_id: bool = True
    """If not, its logprobs name tokens by their text, and are of no use beside ids."""


class TokenProbe(Record):
    """One of the probe's answers, for a resume to compare."""

    context: Tokens
    row: Logprobs


def reads_alike(api: TokenApi, frame: Frame) -> bool:
    """Whether the server has the frame's tokenizer and template, so that ids mean the same to both."""
    vocabulary = frame.vocabulary
    ascii_ids = tuple(token for token, piece in enumerate(vocabulary.pieces) if piece and piece.isascii())
    try:
        if frame.messages is None:
            alike = all(api.encode(text) == vocabulary.encode(text) for text in _TEXTS)
        else:
            alike = all(_read_alike(api, frame, text) for text in _TEXTS)
            alike = alike and _system_alike(api, frame)
        return alike and api.decode(ascii_ids).encode().split() == vocabulary.bytes(ascii_ids).split()
    except (NoRoute, Refused):
        return False


def _system_alike(api: TokenApi, frame: Frame) -> bool:
    turns = [Message(role="system", content="a"), *(frame.messages or [])]
    try:
        told = Frame(frame.vocabulary, None, turns, frame.rendered_at, options=frame.options)
    except InputError:
        return True  # it takes no system turn
    return _read_alike(api, told, "b")


def _read_alike(api: TokenApi, frame: Frame, text: str) -> bool:
    return api.read(frame.turns(text), **as_sent(frame.options)) == frame.read(text)


def depth_offered(client: Client, api: TokenApi, context: Tokens, size: int) -> Depth:
    """How many of the likeliest tokens the server will rate."""
    found = client.recall(Depth, size)
    if found is None:
        try:
            found = Depth(tokens=_deepest(client, api, context, size))
        except NoIds:
            found = Depth(tokens=0, by_id=False)
        client.keep(found, size)
    return found


def _deepest(client: Client, api: TokenApi, context: Tokens, size: int) -> int:
    """Two are asked for first, so that no server is made to write out a whole distribution in vain."""

    def given(depth: int) -> int:
        row = client.one(_tried(api.rate(context, depth, False)))
        return min(size, len(row.ids)) if row else 0

    if (least := given(2)) < 2:
        return least
    depths = dict.fromkeys(min(size, depth) for depth in (size, 20, _DEPTH))
    return next(filter(None, map(given, depths)), least)


def probe_tokens(client: Client, api: TokenApi, frame: Frame, logprobs: int) -> Server:
    """Each prompt is rated alone and uncached twice, and then in company, with the cache."""
    if server := client.recall(Server, True):
        _watch(client, api, server)
        return server
    usable, draw = np.flatnonzero(frame.vocabulary.usable).tolist(), random.Random(0)
    prompts = [tuple(draw.choices(usable[:2000], k=2 + n)) for n in range(_RATED_PROMPTS)]
    contexts = [frame.context(prompts[0]), *prompts[1:]]  # a server may use other kernels for a short one
    depth = min(_DEPTH, logprobs)

    def rows(fresh: bool) -> list[Logprobs]:
        return client.gather((answer(api.rate(context, depth, fresh)) for context in contexts), alone=fresh)

    first, again, cached = rows(True), rows(True), rows(False)
    for row in first:
        row.require_normalised(len(frame.vocabulary.pieces))
    output: Decoded | None = client.one(_tried(api.generate(contexts[0], 1, False, None)))
    scoring = api.score(contexts[0], 2, depth)
    scored = scoring and client.one(_tried(scoring))
    # A choice that its own logprobs do not explain comes from a sampler that could not be turned off.
    greedy = not output or output.tokens[0] in first[0].ids[:2]
    server = Server(
        kind=client.address.kind,
        url=client.address.url,
        model=api.model,
        token_ids=True,
        logprobs=logprobs,
        distribution=logprobs >= len(frame.vocabulary.pieces),
        prompt_logprobs=bool(scored and scored.rows),
        repeatable=greedy and _drift(first, again) <= _ROUNDING,
        plausibility="server",
        tolerance=round(max(LEAST_TOLERANCE, _DRIFT_FACTOR * _drift(first, cached)), 6),
    )
    client.keep(TokenProbe(context=contexts[1], row=first[1]))
    client.keep(server, True)
    return server


def _watch(client: Client, api: TokenApi, server: Server) -> None:
    def differ(first: Logprobs, second: Logprobs) -> bool:
        return first.ids[0] not in second.ids or _drift([first], [second]) > server.tolerance

    if found := client.recall(TokenProbe):
        request = api.rate(found.context, len(found.row.ids), True)
        resuming.watch(client, server, found.row, lambda: answer(request), differ)


def _drift(first: list[Logprobs], second: list[Logprobs]) -> float:
    """Ranks are compared rather than tokens, since near ties may change places."""
    pairs = zip(first, second, strict=True)
    return max(abs(a - b) for one, other in pairs for a, b in zip(one.logprobs, other.logprobs, strict=False))


def _tried(request: Request) -> Dialogue[Any]:
    """None if the server refuses."""
    try:
        return (yield request)
    except Refused:
        return None
