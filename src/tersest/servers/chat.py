"""The chat completions route of OpenAI's API, which most servers have."""

from collections.abc import Callable
from typing import Any, Literal

from tersest.models.account import Usage
from tersest.prompts.template import Turns
from tersest.results.base import Record
from tersest.servers.client import Client
from tersest.servers.dialogue import Garbled, Request, usage_of
from tersest.servers.token_api import ranked
from tersest.servers.wire import Keys

Ending = Literal["stop", "length", "refusal", "key"]
_Test = Callable[[str], bool]
_TURN_TOKENS = 16
_TEMPLATE_TOKENS = 512
"""The most that a server is taken to add to a conversation, until it has reported what it does add."""
_ENDINGS: dict[str, Ending] = {"stop": "stop", "eos": "stop", "length": "length"}


class Reply(Record):
    text: str = ""
    ending: Ending | None = None
    """None if the stream was hung up."""
    limit: int = 0
    """The most tokens that were asked for."""
    margin: float | None = None
    """The least lead of any of its tokens, if the server gave logprobs."""
    first: dict[str, float] = {}
    """The logprobs of the likeliest first tokens."""
    reasoned: bool = False
    streamed: bool = False
    model: str = ""
    input_tokens: int | None = None


class Chat:
    def __init__(self, client: Client, model: str, settings: dict[str, float]) -> None:
        self._client, self._model, self._settings = client, model, settings
        self.path = "/chat/completions" if client.address.kind == "openai" else "/v1/chat/completions"
        self.refused: list[str] = []
        self.template_tokens = _TEMPLATE_TOKENS

    def request(
        self, turns: Turns, limit: int, wants_more: Callable[[], _Test] | None = None, **settings: Any
    ) -> Request:
        """`wants_more` makes, for each attempt, a test of the text so far. Without it, all is read."""
        body = {
            "model": self._model,
            "messages": turns,
            "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens": limit,
            "temperature": 0,
            "stream": True,
            **({} if "stream" in self.refused else {"stream_options": {"include_usage": True}}),
            **self._settings,
            **settings,
        }
        if body.get("top_logprobs") and "logprobs" not in self.refused:
            body["logprobs"] = True
        else:
            body.pop("top_logprobs", None)
        # No tokenizer makes more tokens of a text than it has bytes.
        most = self.template_tokens + sum(len(turn["content"].encode()) + _TURN_TOKENS for turn in turns)
        return Request(
            self.path,
            {name: value for name, value in body.items() if name not in self.refused},
            lambda: _Listener(self._client.keys, limit, wants_more() if wants_more else lambda text: True),
            Usage(most, limit),
        )


class _Listener:
    """Takes a stream's events, or the whole reply of a server that ignores `stream`."""

    def __init__(self, keys: Keys, limit: int, wants_more: _Test) -> None:
        self._keys, self._wants_more = keys, wants_more
        self._reply, self._heard = Reply(limit=limit), ""
        self._answered = self._satisfied = self._refused = self._capped = False
        self.usage: Usage | None = None

    def feed(self, document: dict[str, Any]) -> bool:
        reply, self.usage = self._reply, usage_of(document) or self.usage
        reply.model = self._keys.scrub(str(document.get("model") or reply.model))
        counts = document.get("usage") or {}
        reply.reasoned |= bool((counts.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        self._capped |= counts.get("completion_tokens") == reply.limit
        for choice in (document.get("choices") or [])[:1]:
            self._take(choice)
        if reply.ending or self._refused:
            return False  # only the usage is left to come
        self._satisfied = not self._wants_more(self._text())
        return self._satisfied

    def _take(self, choice: Any) -> None:
        reply, part = self._reply, choice.get("delta") or choice.get("message") or {}
        self._answered, self._heard = True, self._heard + (part.get("content") or "")
        self._refused |= bool(part.get("refusal") or part.get("tool_calls"))
        reply.streamed |= "delta" in choice
        reply.reasoned |= bool(part.get("reasoning") or part.get("reasoning_content"))
        for step in (choice.get("logprobs") or {}).get("content") or []:
            rivals = ranked((rival["token"], rival["logprob"]) for rival in step.get("top_logprobs") or [])
            if len(rivals) > 1:
                lead = rivals[0][1] - rivals[1][1]
                reply.margin = lead if reply.margin is None else min(lead, reply.margin)
                reply.first = reply.first or {self._keys.scrub(token): value for token, value in rivals[::-1]}
        if reason := choice.get("finish_reason"):
            if reason in ("error", "abort"):
                raise Garbled("the server broke the reply off")
            reply.ending = "refusal" if self._refused else _ENDINGS.get(reason, "refusal")

    def _text(self) -> str:
        """What is sure to stand, and holds no key."""
        text = self._heard.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        whole = self._reply.ending == "stop"
        text = text if whole else text.rstrip("\ufffd")  # half a character
        if self._keys.before_any(text, whole=True) != text:
            self._reply.ending = "key"
        return self._keys.before_any(text, whole)

    def reply(self) -> Reply:
        if not self._answered:
            raise Garbled("the reply held no choices")
        if not (self._reply.ending or self._satisfied):
            raise Garbled("the stream ended before the reply did")
        if not self._reply.ending:
            self.usage = None  # it was a running count, and the server may go on
        elif self._reply.ending == "stop" and self._capped:
            self._reply.ending = "length"  # some servers call the cap a stop
        self._reply.text, self._reply.input_tokens = self._text(), self.usage and self.usage.input
        return self._reply
