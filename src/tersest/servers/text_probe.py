"""Finding out what a chat route really offers."""

import re
from contextlib import suppress
from itertools import combinations
from typing import Any

from tersest.errors import ServerError
from tersest.results.base import Reasoning, Record, Server
from tersest.servers.chat import Chat, Reply
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused
from tersest.servers.dispatch import NoRoute
from tersest.servers.text_model import differ
from tersest.servers.transcript import without_trace

# Open requests, whose replies have many near ties.
_PROMPTS = ("Invent a name for a ship.", "Begin a strange story.")
_REPEATS = 4
_TOKENS = 16
_MOST_LOGPROBS = 20
_THIN = 0.02
_DISPENSABLE = ("logprobs", "stream_options", "stream", "temperature", "max_tokens")
"""In the order in which they are given up when the server does not say which it minds."""
_LISTED_MODELS = 8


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
        kind=client.address.kind,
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
    while True:
        try:
            return client.one(_reply(chat, _PROMPTS[0], _TOKENS, top_logprobs=_MOST_LOGPROBS))
        except NoRoute as error:
            raise ServerError(f"{error}{_models_listed(client)}") from None
        except Refused as refusal:
            left = [name for name in _DISPENSABLE if name not in chat.refused]
            if not left:
                raise
            named = [name for name in left if re.search(rf"\b(top_)?{name}\b", refusal.cause)]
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
    reply: Reply = yield chat.request(turns, limit, lambda: lambda text: True, **settings)
    return reply


def _models_listed(client: Client) -> str:
    with suppress(ServerError):
        names = client.ask("/models", None, lambda reply: [str(card["id"]) for card in reply["data"]])
        return client.keys.scrub(f" Its models include: {', '.join(names[:_LISTED_MODELS])}.")
    return " The URL usually ends in /v1."
