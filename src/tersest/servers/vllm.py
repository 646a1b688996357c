"""vLLM's completions and tokenizer routes, which SGLang has too."""

import uuid
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.models.account import Usage
from tersest.models.base import Tokens
from tersest.prompts.template import Turns
from tersest.results.base import Adapter
from tersest.servers import values
from tersest.servers.client import Client
from tersest.servers.dialogue import Garbled, Request, Whole, usage_of
from tersest.servers.dispatch import NoRoute
from tersest.servers.token_api import Decoded, Logprobs, NoIds, Scored

_LISTED_MODELS = 8


class Card(NamedTuple):
    """One entry of /v1/models. A LoRA's names its parent, and gives no context."""

    name: str
    root: str
    parent: str
    context: int
    sglang: bool = False


def cards(client: Client, path: str, needed: bool = True) -> list[Card]:
    def card(entry: Any) -> Card:
        name, root, parent = (
            client.keys.scrub(values.text(value))
            for value in (entry["id"], entry.get("root") or entry["id"], entry.get("parent") or "")
        )
        sglang = entry.get("owned_by") == "sglang"
        if sglang and parent:
            name = f"{parent}:{name}"  # asked for by its bare name, SGLang would run the base model
        return Card(name, root, parent, values.count(entry.get("max_model_len") or 0), sglang)

    return client.ask(path, None, lambda reply: list(map(card, reply["data"])), needed)


def _base_of(card: Card, listed: list[Card]) -> Card:
    """A LoRA names its base by its name or by its path. Any other model is its own."""
    unlisted = Card(card.parent, card.parent, "", 0) if card.parent else card
    return next((other for other in listed if card.parent in (other.name, other.root)), unlisted)


def adapter_of(card: Card, listed: list[Card]) -> Adapter | None:
    base = _base_of(card, listed).root
    return Adapter(name=card.root, base=base, base_revision=None) if card.parent else None


class Vllm:
    def __init__(self, client: Client) -> None:
        self._client, listed = client, cards(client, "/v1/models")
        base = _base_of(card := self._chosen(listed), listed)
        if not base.context:
            raise NoRoute(f"The server at {client.address.url} does not describe its model as vLLM does.")
        self.model, self.root, self.context = card.name, base.root, base.context
        self.adapter = adapter_of(card, listed)
        # Whatever is left out comes from the model's generation config.
        self.chat_settings = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
        self._whole_text = {"skip_special_tokens": False} if card.sglang else {}
        lora = [card.root] if card.parent else []
        client.identify(self.model, self.root, self.context, *lora)

    def _chosen(self, listed: list[Card]) -> Card:
        address = self._client.address
        found = [card for card in listed if address.model in ("", card.name)]
        if len({(card.root, card.parent) for card in found}) == 1:  # one model may have several names
            return found[0]
        if not listed:
            raise NoRoute(f"The server at {address.url} lists no model.")
        names = self._client.keys.shown(", ".join(card.name for card in listed[:_LISTED_MODELS]))
        raise InputError(
            f"The server at {address.url} has {'several models' if found else 'no model of that name'}. "
            f"Name one as vllm:{address.url}#NAME. Its models include: {names}."
        )

    def read(self, turns: Turns, **settings: Any) -> Tokens:
        return self._tokenize(messages=turns, **settings)

    def encode(self, text: str) -> Tokens:
        return self._tokenize(prompt=text, add_special_tokens=False)

    def decode(self, tokens: Tokens) -> str:
        def parse(reply: Any) -> str:
            return values.text(reply["prompt" if "prompt" in reply else "text"])  # SGLang's name for it

        return self._client.ask(
            "/detokenize", {"model": self.model, "tokens": tokens, **self._whole_text}, parse
        )

    def _tokenize(self, **body: Any) -> Tokens:
        body["model"] = self.model
        return self._client.ask("/tokenize", body, lambda reply: values.token_ids(reply["tokens"]))

    def generate(
        self, sequence: Tokens, count: int, fresh: bool, sampling: tuple[int, float] | None
    ) -> Request:
        drawn: dict[str, Any] = {}
        if sampling:
            drawn = {"seed": sampling[0], "temperature": sampling[1], "top_p": 1, "top_k": -1, "min_p": 0}
        return self._completion(sequence, count, fresh, _decoded, logprobs=2, **drawn)

    def rate(self, sequence: Tokens, depth: int, fresh: bool) -> Request:
        return self._completion(sequence, 1, fresh, lambda choice: _rows(choice)[0], logprobs=depth)

    def score(self, sequence: Tokens, count: int, depth: int) -> Request:
        def parse(choice: Any) -> Scored:
            given = choice.get("prompt_logprobs") or []
            if len(given) != len(sequence):
                return Scored(rows=[])
            steps = given[len(given) - count :]
            rows = [Logprobs.of((int(t), e["logprob"]) for t, e in step.items()) for step in steps]
            if any(token not in row.ids for token, row in zip(sequence[::-1], rows[::-1], strict=False)):
                raise Garbled("the reply did not rate the prompt's own tokens")
            return Scored(rows=[*rows, _rows(choice)[0]])

        return self._completion(sequence, 1, False, parse, logprobs=depth, prompt_logprobs=depth)

    def _completion(self, sequence: Tokens, count: int, fresh: bool, parse: Any, **settings: Any) -> Request:
        def choice(reply: Any) -> Any:
            if not reply["choices"]:
                raise Garbled("the reply held no choices")
            return parse(reply["choices"][0])

        body = {
            "model": self.model,
            "prompt": sequence,
            "max_tokens": count,
            "temperature": 0,
            "return_tokens_as_token_ids": True,
            **({"cache_salt": uuid.uuid4().hex} if fresh else {}),  # no cached prefix has this salt
            **self.chat_settings,
            **settings,
        }
        return Request("/v1/completions", body, lambda: Whole(choice, usage_of), Usage(len(sequence), count))


def _id(label: str) -> int:
    if not label.startswith("token_id:"):
        raise NoIds("The server's logprobs name their tokens by text, and not by id.")
    return values.count(int(label.removeprefix("token_id:")))


def _rows(choice: Any) -> list[Logprobs]:
    steps = choice["logprobs"]["top_logprobs"]
    return [Logprobs.of((_id(label), value) for label, value in step.items()) for step in steps]


def _decoded(choice: Any) -> Decoded:
    tokens = [_id(label) for label in choice["logprobs"]["tokens"]]
    if not tokens or choice["finish_reason"] not in ("stop", "length"):
        raise Garbled("the reply held no tokens, or was broken off")
    margins = [row.lead(token) for row, token in zip(_rows(choice), tokens, strict=True)]
    return Decoded(tokens=tokens, margins=margins, stopped=choice["finish_reason"] == "stop")
