"""What a server that takes token ids must be able to say."""

from typing import Protocol

from tersest.models.base import Tokens
from tersest.prompts.template import Turns
from tersest.servers.dialogue import Request


class TokenApi(Protocol):
    model: str
    context: int
    chat_settings: dict[str, float]
    """What its chat route must be sent too, for decoding to be greedy."""

    def read(self, turns: Turns) -> Tokens:
        """The tokens that the server makes of a conversation."""

    def encode(self, text: str) -> Tokens: ...

    def decode(self, tokens: Tokens) -> str: ...

    def generate(
        self, sequence: Tokens, count: int, fresh: bool, sampling: tuple[int, float] | None
    ) -> Request:
        """Its reply is `Decoded`. `fresh` bypasses the server's cache; `sampling` is a seed and a heat."""

    def rate(self, sequence: Tokens, depth: int, fresh: bool) -> Request:
        """Its reply is the `Logprobs` of the `depth` likeliest next tokens."""

    def score(self, sequence: Tokens, count: int, depth: int) -> Request | None:
        """Its reply is `Scored`, for the last `count` tokens. None if there is no such route."""
