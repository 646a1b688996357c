"""Ollama's own chat route. Only there can its sampler be made plain, and a long prompt be refused."""

import re
from typing import Any

from tersest.errors import ServerError
from tersest.results.base import Reasoning
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.listener import Listener, Reply
from tersest.servers.values import held, optional, text

_OLDEST = (0, 12, 11)
"""It takes `truncate`, `shift` and `logprobs`. Ollama ignores a field that it does not know."""
# Whatever is left out comes from the Modelfile, or from Ollama's defaults.
_PLAIN = {
    "repeat_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "typical_p": 1.0,
}
_REPEATS = 30
"""After more tokens than this that are alike but for whitespace, Ollama drops the stream with no ending."""
_LISTED_MODELS = 8


class _Listener(Listener):
    """Puts each of Ollama's lines in OpenAI's form."""

    _last, _repeats = "", 0

    def feed(self, document: dict[str, Any]) -> bool:
        message = document["message"]
        piece = (held(message["content"], str) or optional(message.get("thinking"), str)).strip()
        self._last, self._repeats = piece, self._repeats + 1 if piece == self._last else 1
        choice = {
            "delta": message | {"reasoning": message.get("thinking")},
            "logprobs": {"content": document.get("logprobs")},
            "finish_reason": document.get("done_reason"),
        }
        usage = {
            "prompt_tokens": document.get("prompt_eval_count"),
            "completion_tokens": document.get("eval_count"),
        }
        return super().feed({"model": document.get("model"), "choices": [choice], "usage": usage})

    def reply(self) -> Reply:
        if self._repeats >= _REPEATS and not self._satisfied:
            self._reply.ending = self._reply.ending or "length"
        return super().reply()


class OllamaChat(Chat):
    listener = _Listener

    def __init__(self, client: Client, reasoning: Reasoning | None) -> None:
        super().__init__(client, client.address.model, {}, reasoning)
        self.kind, self.path = "ollama", "/api/chat"
        _require_recent(client)
        client.identify(_digest(client))

    def _body(self, asked: dict[str, Any], limit: int) -> dict[str, Any]:
        options = _PLAIN | {"temperature": asked.pop("temperature"), "num_predict": limit}
        return asked | {"options": options, "truncate": False, "shift": False}


def _require_recent(client: Client) -> None:
    def parse(reply: Any) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d{1,6}", text(reply["version"])[:32])[:3]))

    version = client.ask("/api/version", None, parse)
    if version < _OLDEST and version != (0, 0, 0):  # a build from source has no number
        found, oldest = (".".join(map(str, numbers)) for numbers in (version, _OLDEST))
        raise ServerError(
            f"The Ollama at {client.address.url} is version {found}, which may cut a long prompt without "
            f"saying so. Update it to {oldest} or later."
        )


def _digest(client: Client) -> str:
    """It covers the weights, adapters, template, system prompt and parameters."""

    def parse(reply: Any) -> dict[str, str]:
        return {text(card["name"]): text(card["digest"]) for card in optional(reply["models"], list)}

    digests, address = client.ask("/api/tags", None, parse), client.address
    wanted = address.model.casefold().removeprefix("registry.ollama.ai/").removeprefix("library/")
    for name, digest in digests.items():
        if name.casefold() in (wanted, f"{wanted}:latest"):
            return digest
    listed = client.keys.shown(", ".join(list(digests)[:_LISTED_MODELS])) or "none"
    raise ServerError(
        f"The Ollama at {address.url} has no model {address.model}. Its models include: {listed}."
    )
