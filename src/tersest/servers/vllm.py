"""vLLM's completions and tokenizer routes."""

import uuid
from typing import Any

from tersest.models.account import Usage
from tersest.models.base import Tokens
from tersest.prompts.template import Turns
from tersest.servers.client import Client
from tersest.servers.dialogue import Garbled, Request, Whole, usage_of
from tersest.servers.token_api import Decoded, Logprobs, Scored


class Vllm:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.model, self.root, self.context = client.ask("/v1/models", None, self._described)
        # Whatever is left out comes from the model's generation config.
        self.chat_settings = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
        client.identify(self.model, self.root, self.context)

    def _described(self, reply: Any) -> tuple[str, str, int]:
        card, scrub = reply["data"][0], self._client.keys.scrub
        return scrub(card["id"]), scrub(card.get("root") or card["id"]), int(card["max_model_len"])

    def read(self, turns: Turns, **settings: Any) -> Tokens:
        return self._tokenize(messages=turns, **settings)

    def encode(self, text: str) -> Tokens:
        return self._tokenize(prompt=text, add_special_tokens=False)

    def decode(self, tokens: Tokens) -> str:
        body = {"model": self.model, "tokens": tokens}
        return self._client.ask("/detokenize", body, lambda reply: str(reply["prompt"]))

    def _tokenize(self, **body: Any) -> Tokens:
        body["model"] = self.model
        return self._client.ask("/tokenize", body, lambda reply: tuple(map(int, reply["tokens"])))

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
            pairs = (
                ((int(t), e["logprob"]) for t, e in step.items()) for step in given[len(given) - count :]
            )
            return Scored(rows=[*map(Logprobs.of, pairs), _rows(choice)[0]])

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
    return int(label.partition("token_id:")[2])


def _rows(choice: Any) -> list[Logprobs]:
    steps = choice["logprobs"]["top_logprobs"]
    return [Logprobs.of((_id(label), value) for label, value in step.items()) for step in steps]


def _decoded(choice: Any) -> Decoded:
    tokens = [_id(label) for label in choice["logprobs"]["tokens"]]
    if not tokens or choice["finish_reason"] not in ("stop", "length"):
        raise Garbled("the reply held no tokens, or was broken off")
    margins = [row.lead(token) for row, token in zip(_rows(choice), tokens, strict=True)]
    return Decoded(tokens=tokens, margins=margins, stopped=choice["finish_reason"] == "stop")
