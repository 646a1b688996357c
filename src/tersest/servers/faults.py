"""What a request's failure means. Statuses alone do not tell, since providers use them differently."""

import json
import re
from dataclasses import dataclass
from typing import Any

_PASSING = (408, 409, 425, 429)
_REFUSING = (400, 413, 422)
_UNBILLED = (401, 402, 403, 404, 429)
"""Any other failure, such as a filter's 400, may come after work that is paid for."""
_NEVER_A_FILTER = (401, 402, 404, 429, 503)
_FILTER = re.compile(
    r"invalid_prompt|content.?(filter|policy|management)|policy.?violation|usage polic|"
    r"prohibited_content|blocklist|recitation|data_?inspection_?failed|(?-i:SAFETY)",
    re.IGNORECASE,
)
"""The codes and words of the filters of OpenAI, Azure, Anthropic, OpenRouter, Gemini and Alibaba."""
_MODERATION = re.compile(r"moderation|flagged|guardrail|request blocked|safety", re.IGNORECASE)
_STATUS_BY_NAME = {
    402: re.compile(r"insufficient_quota|billing_error"),
    401: re.compile(r"invalid_api_key|authentication_error"),
    429: re.compile(r"rate_limit|too_many_requests|RESOURCE_EXHAUSTED"),
    500: re.compile(r"server_error|overloaded"),
    400: re.compile(r"invalid_request|context_length_exceeded|BadRequest|INVALID_ARGUMENT"),
}
"""For an error that has a name and no number. Most are also an `invalid_request`, so that is last."""
_NOT_TEXT = "Failed to parse input"
"""llama-server's 500 for an output that is not UTF-8. It would say the same again."""
_STUCK = "token repeat limit reached"
"""Later versions of Ollama give up on a repeating output with this 500."""


@dataclass(frozen=True)
class Fault:
    """It holds no key, and no reference to an exception that might."""

    cause: str
    status: int | None = None
    wait: float | None = None
    """The seconds that the server asked for."""
    sent: bool = True
    begun: bool = False
    """It came inside a reply whose own status was 200."""
    filtered: bool = False
    """A content filter stopped the prompt or its output."""

    @property
    def billed(self) -> bool:
        return self.sent and (self.begun or self.status not in _UNBILLED)

    @property
    def not_text(self) -> bool:
        return _NOT_TEXT in self.cause and self.status in (None, 500)

    @property
    def refuses(self) -> bool:
        """This request will never be served, though others may be."""
        no_logprobs = self.status == 403 and "logprobs" in self.cause.lower()  # other 403s are about the key
        return (
            self.status in _REFUSING or self.filtered or self.not_text or no_logprobs or _STUCK in self.cause
        )

    @property
    def may_pass(self) -> bool:
        # OpenRouter's 402 names a wait if the credit is only held by other requests.
        held = self.status == 402 and self.wait is not None
        return self.status is None or self.status >= 500 or self.status in _PASSING or held


@dataclass(frozen=True)
class Complaint:
    """An error as a server words it. It may hold a key."""

    message: str
    codes: tuple[str, ...] = ()
    """Every number and name that the error is given."""

    @classmethod
    def in_text(cls, body: str) -> "Complaint":
        """From the body of a reply that failed."""
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            return cls(body)
        return cls.in_reply(document) or cls._of(document)

    @classmethod
    def in_reply(cls, document: Any) -> "Complaint | None":
        """From a JSON document that may be an error, whatever its reply's status."""
        document = _first(document)  # Gemini puts its error in a list
        choice = _first(_field(document, "choices"))
        if error := _field(document, "error") or _field(choice, "error"):
            return cls._of(error)
        if _field(document, "object") == "error":  # SGLang
            return cls._of(document)
        if reason := _field(_field(document, "promptFeedback"), "blockReason"):  # Gemini, through a proxy
            return cls(f"the content filter blocked the prompt ({reason})")
        if _field(choice, "finish_reason") == "error" and (reason := _field(choice, "native_finish_reason")):
            return cls(str(reason))  # OpenRouter
        return None

    @classmethod
    def _of(cls, error: Any) -> "Complaint":
        message = _field(error, "message") or error
        message, metadata = _field(message, "detail") or message, _field(error, "metadata")
        places = [error, metadata, _field(error, "innererror"), _field(error, "inner_error")]
        found = [_field(place, name) for place in places for name in ("code", "status", "type", "error_type")]
        codes = tuple(str(code) for code in found if code)
        # OpenRouter adds what its own filter, or its provider, said.
        if (reasons := _field(metadata, "reasons")) is not None:
            return cls(f"{message} (flagged: {reasons})", codes)
        if isinstance(raw := _field(metadata, "raw"), str):
            relayed = cls.in_text(raw)
            return cls(f"{message}: {relayed.message}", codes + relayed.codes)
        return cls(str(message), codes)

    def status(self, given: int | None) -> int | None:
        """`given` is that of a reply that failed. Under a 200, it is the one that the codes stand for."""
        names = " ".join(self.codes)
        named = next((status for status, name in _STATUS_BY_NAME.items() if name.search(names)), None)
        numbered = next((int(code) for code in self.codes if re.fullmatch(r"[45]\d\d", code)), None)
        status = given or numbered or named
        if status == 429 and named == 402:
            return 402  # OpenAI says so when the credit has run out, and no wait mends that
        return status

    def blames_a_filter(self, status: int | None) -> bool:
        if status in _NEVER_A_FILTER:
            return False
        words = " ".join([*self.codes, self.message])
        # Such words could also be in a 5xx about a filter that is down.
        return bool(_FILTER.search(words) or (status in (None, 400, 403) and _MODERATION.search(words)))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value
