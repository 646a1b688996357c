"""Finding out what a server's chat route really offers."""

import re
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any, ClassVar

from tersest.errors import ServerError
from tersest.results.base import Reasoning, Record, Server
from tersest.servers import resuming
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused
from tersest.servers.dispatch import NoRoute
from tersest.servers.listener import Reply
from tersest.servers.served_template import as_sent
from tersest.servers.text_model import differ
from tersest.servers.traces import markers_seen, without_trace
from tersest.servers.vllm import cards

# Open requests, whose replies have many near ties.
_PROMPTS = ("Invent a name for a ship.", "Begin a strange story.")
_QUICK_PROMPT = "Answer with only the word yes."
_REPEATS = 4
_TOKENS = 16
_LOGPROBS = (20, 5)
"""The most that OpenAI-style servers give."""
_THIN = 0.02
_DISPENSABLE = ("logprobs", "stream_options", "stream", "temperature", "max_tokens")
"""In the order in which they are given up when the server does not say which it minds."""
_LISTED_MODELS = 8


class TextProbe(Record):
    """What the probe of a chat route found, beside the record that results show."""

    stored_as: ClassVar[str] = "Overhead"
    tokens: int
    """The most that the server adds to a conversation."""
    markers: tuple[str, str] | None = None
    """Those of its traces, if they are not the expected ones."""
    options: dict[str, Any] | None = None
    """Those that the template was given."""
    repeated: Reply | None = None
    """An answer that it was seen to repeat, for a resume to compare."""


def probe_text(client: Client, chat: Chat, reasoning: Reasoning | None) -> Server:
    """Teaches `chat` what the server takes."""
    server, found = client.recall(Server, False), client.recall(TextProbe)
    if server and found and found.options in (None, chat.options):
        chat.refused, chat.template_tokens = server.refused, found.tokens
        server.reasoning = _marked(reasoning, found.markers)
        if found.repeated and chat.kind != "ollama":  # whose digest shows another model at no cost
            ask = partial(_as_in_a_search, chat, server, _PROMPTS[0], found.repeated.limit)
            resuming.watch(client, server, found.repeated, ask, partial(differ, server=server))
        return server
    first = _negotiate(client, chat)
    markers = _markers(client, chat, reasoning, first) if reasoning else None
    reasoning = _marked(reasoning, markers)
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
    repeated = None if "temperature" in chat.refused else _repeated(client, chat, server)
    server.repeatable = repeated is not None
    client.keep(
        TextProbe(tokens=chat.template_tokens, markers=markers, options=chat.options, repeated=repeated)
    )
    client.keep(server, False)
    return server


def _marked(reasoning: Reasoning | None, markers: tuple[str, str] | None) -> Reasoning | None:
    return reasoning.model_copy(update={"markers": markers}) if reasoning and markers else reasoning


def _markers(client: Client, chat: Chat, reasoning: Reasoning, first: Reply) -> tuple[str, str] | None:
    """Those of its traces, if they are not the expected ones."""
    expected = reasoning.markers
    if chat.kind == "ollama":  # it takes out a trace that its template opens
        return markers_seen(expected, first, "")
    if chat.template:
        turns = [{"role": "user", "content": _PROMPTS[0]}]
        return markers_seen(expected, first, chat.template.render(turns, chat.options))
    markers = markers_seen(expected, first, "")
    is_plain = not (markers or first.reasoned) and without_trace(first.text, reasoning, whole=False)
    if not (is_plain and first.ending == "length"):
        return markers
    # The hidden template may have opened a trace, which shows only where it ends. A model that has none
    # answers this in a word or two, so the room for a trace is asked for only after that has failed.
    reply = client.one(_reply(chat, _QUICK_PROMPT, _TOKENS))
    if reply.ending == "length":
        with suppress(Refused):  # its context may have no room for a trace
            reply = client.one(_reply(chat, _QUICK_PROMPT, _TOKENS + reasoning.max_tokens))
    return markers_seen(expected, reply, "")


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
            # A sampler's setting is given up only if it is named: a server that lacks it does not apply it.
            settings = [name for name in chat.settings if name not in chat.refused]
            named = [name for name in left + settings if re.search(rf"\b(top_)?{name}\b", refusal.cause)]
            if named[:1] == ["logprobs"] and fewer:
                depth = fewer.pop(0)
            else:
                chat.refused.append((named or left)[0])


def _repeated(client: Client, chat: Chat, server: Server) -> Reply | None:
    """The answer to the first prompt, if all repeats agree.

    They are sent together, since it is company in a batch that usually makes them differ.
    """
    limit = _TOKENS + (server.reasoning.max_tokens if server.reasons and server.reasoning else 0)
    replies = client.gather(
        _as_in_a_search(chat, server, prompt, limit) for prompt in _PROMPTS for _ in range(_REPEATS)
    )
    if all(reply.filtered for reply in replies):
        raise Refused(replies[0].filtered)
    groups = (replies[start : start + _REPEATS] for start in range(0, len(replies), _REPEATS))
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    heard = any(all(without_trace(reply.text, server.reasoning, True) for reply in pair) for pair in pairs)
    return replies[0] if heard and not any(differ(*pair, server) for pair in pairs) else None


def _reply(chat: Chat, prompt: str, limit: int, **settings: Any) -> Dialogue[Reply]:
    turns = [{"role": "user", "content": prompt}]
    return chat.ask(turns, limit, **settings, **as_sent(chat.options))


def _as_in_a_search(chat: Chat, server: Server, prompt: str, limit: int) -> Dialogue[Reply]:
    return _reply(chat, prompt, limit, top_logprobs=min(2, server.logprobs))


def _models_listed(client: Client) -> str:
    with suppress(ServerError):
        names = [card.name for card in cards(client, "/models", needed=False)[:_LISTED_MODELS]]
        return f" Its models include: {client.keys.shown(', '.join(names))}."
    return " The URL usually ends in /v1."
