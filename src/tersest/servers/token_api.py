"""What a server that takes token ids is asked, and what it answers."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from tersest.errors import ServerError
from tersest.models.base import Floats, Tokens
from tersest.prompts.template import Turns
from tersest.results.base import Adapter, Record
from tersest.servers.dialogue import Garbled, Request
from tersest.servers.values import count, logprob

_FLOOR = -200.0
"""Stands for the logarithm of 0."""
_SLACK = 0.02
"""How far rounding may move the logarithm of a total probability."""
_NOT_LOGPROBS = (
    "The server's logprobs are not those of a distribution, and may be raw logits. "
    "If it is vLLM, start it with --logprobs-mode raw_logprobs, which is its default."
)
_Token = TypeVar("_Token", int, str)


class NoIds(ServerError):
    """The server takes token ids, but names the tokens of its logprobs only by their text, as SGLang does."""


def ranked(pairs: Iterable[tuple[_Token, float | None]]) -> list[tuple[_Token, float]]:
    """Tokens with finite logprobs, the likeliest first."""
    found = ((token, max(_FLOOR, round(logprob(value), 7))) for token, value in pairs)
    return sorted(found, key=lambda pair: (-pair[1], pair[0]))


class Logprobs(Record):
    """Some or all of a next-token distribution."""

    stored_as: ClassVar[str] = "Row"
    """The name that is hashed into its keys in a run."""
    ids: list[int]
    logprobs: list[float]

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, float | None]]) -> Self:
        if not (found := ranked(pairs)):
            raise Garbled("the reply held no logprobs")
        row = cls(ids=[count(token) for token, _ in found], logprobs=[value for _, value in found])
        if len(set(row.ids)) < len(row.ids):
            raise Garbled("the reply rated one token twice")
        return row

    def require_normalised(self, size: int) -> None:
        """These are the likeliest of `size` tokens, which bounds their total on both sides."""
        total, left_out = np.logaddexp.reduce(self.logprobs), max(0, size - len(self.ids))
        # A row may list the prompt's own token last, however unlikely, so the one before is the bound.
        least = self.logprobs[-2:][0]
        # A server may pad its vocabulary further than the prior does, but not with likely tokens.
        known = np.logaddexp.reduce(self.logprobs, where=np.array(self.ids) < size, initial=-np.inf)
        most = np.logaddexp(total, least + math.log(left_out)) if left_out else known
        if total > _SLACK or most < -_SLACK:
            raise ServerError(_NOT_LOGPROBS)

    @property
    def margin(self) -> float:
        return self.logprobs[0] - self.logprobs[1] if len(self.ids) > 1 else 0.0

    def lead(self, token: int) -> float:
        """By how much `token` won. 0 if it did not, or if that cannot be told."""
        return self.margin if self.ids[0] == token else 0.0

    def logits(self, size: int) -> Floats:
        """The tokens that it leaves out share what is left: [size]."""
        ids, values = np.array(self.ids), np.array(self.logprobs)
        known = ids < size
        left = max(1 - float(np.exp(values).sum()), 1e-9) / max(1, size - int(known.sum()))
        row = np.full(size, math.log(left) if len(ids) < size else _FLOOR, dtype=np.float32)
        row[ids[known]] = values[known]
        return row


class Scored(Record):
    """The rows that predict each of a sequence's last tokens, and then the one after it."""

    rows: list[Logprobs]


class Decoded(Record):
    """As much of a greedy output as has been asked for."""

    tokens: list[int] = []
    margins: list[float] = []
    stopped: bool = False
    """The server ended it with its last token."""
    stepped: bool = False
    """One request could not give all of it."""


class TokenApi(Protocol):
    model: str
    context: int
    adapter: Adapter | None
    chat_settings: dict[str, float]
    """What its chat route must be sent too, for decoding to be greedy."""

    def read(self, turns: Turns, **settings: Any) -> Tokens:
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
