"""Finding out what a server really offers, on its chat route or in token ids."""

import random
import re
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from tersest.errors import InputError, ServerError
from tersest.models.base import Tokens
from tersest.prompts.frame import Frame
from tersest.results.base import Message, Reasoning, Record, Server
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused, Request, answer
from tersest.servers.dispatch import NoRoute
from tersest.servers.listener import Reply
from tersest.servers.text_model import differ, without_trace
from tersest.servers.token_api import Decoded, Logprobs, TokenApi
from tersest.servers.vllm import cards

# Open requests, whose replies have many near ties.
_PROMPTS = ("Invent a name for a ship.", "Begin a strange story.")
_REPEATS = 4
_TOKENS = 16
_LOGPROBS = (20, 5)
"""The most that OpenAI-style servers give."""
_THIN = 0.02
_DISPENSABLE = ("logprobs", "stream_options", "stream", "temperature", "max_tokens")
"""In the order in which they are given up when the server does not say which it minds."""
_LISTED_MODELS = 8
LEAST_TOLERANCE = 0.01
_DRIFT_FACTOR = 10
_ROUNDING = 1e-5
_RATED_PROMPTS = 3
_DEPTH = 5
_TEXTS = ("Say hello.", " Two  spaces,\n\nlines and 1234 caf\u00e9s ", "a b ab")


class Overhead(Record):
    """The most tokens that the server adds to a conversation."""

    tokens: int


def probe_text(client: Client, chat: Chat, reasoning: Reasoning | None) -> Server:
    """Teaches `chat` what the server takes."""
    server, overhead = client.recall(Server, False), client.recall(Overhead)
    if server and overhead:
        chat.refused, chat.template_tokens = server.refused, overhead.tokens
        return server.model_copy(update={"reasoning": reasoning})
    first = _negotiate(client, chat)
    chat.template_tokens = first.input_tokens or chat.template_tokens
    silent = first.ending == "length" and not first.text
    reasons = first.reasoned or silent or without_trace(first.text, reasoning, True) != first.text
    server = Server(
        kind=chat.kind,
        url=client.address.url,
        model=first.model or client.address.model,
        token_ids=False,
        logprobs=0 if reasons else len(first.first),  # they would be about the trace
        distribution=False,
        prompt_logprobs=False,
        repeatable=False,
        plausibility="none",
        tolerance=_THIN,
        streams=first.streamed,
        reasons=reasons,
        refused=chat.refused,
        reasoning=reasoning,
    )
    server.repeatable = "temperature" not in chat.refused and _repeats(client, chat, server)
    client.keep(Overhead(tokens=chat.template_tokens))
    client.keep(server, False)
    return server


def _negotiate(client: Client, chat: Chat) -> Reply:
    """Give up one parameter after another until the server answers."""
    depth, *fewer = _LOGPROBS
    while True:
        try:
            return client.one(_reply(chat, _PROMPTS[0], _TOKENS, top_logprobs=depth))
        except NoRoute as error:
            raise ServerError(f"{error}{_models_listed(client)}") from None
        except Refused as refusal:
            left = [name for name in _DISPENSABLE if name not in chat.refused]
            if not left:
                raise
            named = [name for name in left if re.search(rf"\b(top_)?{name}\b", refusal.cause)]
            if named[:1] == ["logprobs"] and fewer:
                depth = fewer.pop(0)
            else:
                chat.refused.append((named or left)[0])


def _repeats(client: Client, chat: Chat, server: Server) -> bool:
    """The repeats are sent together, since it is company in a batch that usually makes them differ."""
    limit = _TOKENS + (server.reasoning.max_tokens if server.reasons and server.reasoning else 0)
    replies = client.gather(_reply(chat, prompt, limit) for prompt in _PROMPTS for _ in range(_REPEATS))
    groups = (replies[start : start + _REPEATS] for start in range(0, len(replies), _REPEATS))
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    heard = any(all(without_trace(reply.text, server.reasoning, True) for reply in pair) for pair in pairs)
    return heard and not any(differ(*pair, server) for pair in pairs)


def _reply(chat: Chat, prompt: str, limit: int, **settings: Any) -> Dialogue[Reply]:
    turns = [{"role": "user", "content": prompt}]
    return chat.ask(turns, limit, **settings)


def _models_listed(client: Client) -> str:
    with suppress(ServerError):
        names = [card.name for card in cards(client, "/models", needed=False)[:_LISTED_MODELS]]
        return f" Its models include: {client.keys.shown(', '.join(names))}."
    return " The URL usually ends in /v1."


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
