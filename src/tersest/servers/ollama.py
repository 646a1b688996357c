"""Ollama's own chat route. Only there can its sampler be made plain, and a long prompt be refused."""

import re
from typing import Any

from tersest.errors import ServerError
from tersest.results.base import Reasoning
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.listener import Listener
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
_LISTED_MODELS = 8


class _Listener(Listener):
    """Puts Ollama's reply in OpenAI's form."""

    def feed(self, document: dict[str, Any]) -> bool:
        message = document["message"]
        choice = {
            "message": message
            | {"content": held(message["content"], str), "reasoning": message.get("thinking")},
            "logprobs": {"content": document.get("logprobs")},
            # It gives up on an output that says one token over 30 times.
            "finish_reason": document["done_reason"] if held(document["done"], bool) else "length",
        }
        usage = {
            "prompt_tokens": document.get("prompt_eval_count"),
            "completion_tokens": document.get("eval_count"),
        }
        return super().feed({"model": document.get("model"), "choices": [choice], "usage": usage})


class OllamaChat(Chat):
    listener = _Listener

    def __init__(self, client: Client, reasoning: Reasoning | None) -> None:
        super().__init__(client, client.address.model, {}, reasoning)
        self.kind, self.path = "ollama", "/api/chat"
        _require_recent(client)
        client.identify(_digest(client))

    def _body(self, asked: dict[str, Any], limit: int) -> dict[str, Any]:
        options = _PLAIN | {"temperature": asked.pop("temperature"), "num_predict": limit}
        # A stream that is dropped can leave Ollama's slot held, and it then answers nobody until restarted.
        return asked | {"options": options, "stream": False, "truncate": False, "shift": False}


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
