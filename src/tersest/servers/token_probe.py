"""Finding out what a server that takes token ids really offers."""

import random
from typing import Any

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.prompts.frame import Frame
from tersest.results.base import Message, Record, Server
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused, Request, answer
from tersest.servers.dispatch import NoRoute
from tersest.servers.rows import Decoded, Logprobs
from tersest.servers.token_api import TokenApi

_LEAST_TOLERANCE = 0.01
_DRIFT_FACTOR = 10
_ROUNDING = 1e-5
_PROMPTS = 3
_DEPTH = 5
_TEXTS = ("Say hello.", " Two  spaces,\n\nlines and 1234 caf\u00e9s ", "a b ab")


class Depth(Record):
    tokens: int


def reads_alike(api: TokenApi, frame: Frame) -> bool:
    """Whether the server has the frame's tokenizer and template, so that ids mean the same to both."""
    vocabulary = frame.vocabulary
    ascii_ids = tuple(token for token, piece in enumerate(vocabulary.pieces) if piece and piece.isascii())
    try:
        if frame.messages is None:
            alike = all(api.encode(text) == vocabulary.encode(text) for text in _TEXTS)
        else:
            alike = all(api.read(frame.turns(text)) == frame.read(text) for text in _TEXTS)
            alike = alike and _system_alike(api, frame)
        return alike and api.decode(ascii_ids).encode().split() == vocabulary.bytes(ascii_ids).split()
    except (NoRoute, Refused):
        return False


def _system_alike(api: TokenApi, frame: Frame) -> bool:
    turns = [Message(role="system", content="a"), *(frame.messages or [])]
    try:
        told = Frame(frame.vocabulary, None, turns, frame.rendered_at)
    except InputError:
        return True  # it takes no system turn
    return api.read(told.turns("b")) == told.read("b")


def depth_offered(client: Client, api: TokenApi, context: Tokens, size: int) -> int:
    """How many of the likeliest tokens the server will rate."""
    found = client.recall(Depth, size)
    if found is None:
        depths = dict.fromkeys(min(size, depth) for depth in (size, 20, _DEPTH, 2))
        replies = (client.one(_tried(api.rate(context, depth, False))) for depth in depths)
        found = Depth(tokens=next((min(size, len(reply.ids)) for reply in replies if reply), 0))
        client.keep(found, size)
    return found.tokens


def probe_tokens(client: Client, api: TokenApi, frame: Frame, logprobs: int) -> Server:
    """Each prompt is rated alone and uncached twice, and then in company, with the cache."""
    if server := client.recall(Server, True):
        return server
    usable, draw = np.flatnonzero(frame.vocabulary.usable).tolist(), random.Random(0)
    prompts = [tuple(draw.choices(usable[:2000], k=2 + n)) for n in range(_PROMPTS)]
    contexts = [frame.context(prompts[0]), *prompts[1:]]  # a server may use other kernels for a short one
    depth = min(_DEPTH, logprobs)

    def rows(fresh: bool) -> list[Logprobs]:
        return client.gather((answer(api.rate(context, depth, fresh)) for context in contexts), alone=fresh)

    first, again, cached = rows(True), rows(True), rows(False)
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
        tolerance=round(max(_LEAST_TOLERANCE, _DRIFT_FACTOR * _drift(first, cached)), 6),
    )
    client.keep(server, True)
    return server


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
