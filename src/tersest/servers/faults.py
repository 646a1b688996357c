"""What a request's failure means. Statuses alone do not tell, since providers use them differently."""

import json
import re
from dataclasses import dataclass
from typing import Any

_PASSING = (408, 409, 425, 429)
_REFUSING = (400, 413, 422)
_UNBILLED = (401, 402, 403, 404, 429)
"""Any other failure, such as a filter's 400, may come after work that is paid for."""
_ABOUT_THE_REQUEST = re.compile(r"logprobs|moderation|flagged|guardrail|request blocked", re.IGNORECASE)
"""OpenAI's 403 for logprobs, and OpenRouter's for one prompt. Any other is about the key."""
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

    @property
    def billed(self) -> bool:
        return self.sent and (self.begun or self.status not in _UNBILLED)

    @property
    def not_text(self) -> bool:
        return _NOT_TEXT in self.cause and self.status in (None, 500)

    @property
    def refuses(self) -> bool:
        """This request will never be served, though others may be."""
        forbidden = self.status == 403 and bool(_ABOUT_THE_REQUEST.search(self.cause))
        return self.status in _REFUSING or self.not_text or forbidden or _STUCK in self.cause

    @property
    def may_pass(self) -> bool:
        # OpenRouter's 402 names a wait if the credit is only held by other requests.
        held = self.status == 402 and self.wait is not None
        return self.status is None or self.status >= 500 or self.status in _PASSING or held


def complaint(text: str) -> str:
    """Each server puts its message in a place of its own. OpenRouter adds its provider's, or its filter's."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return text
    error = _within(found, "error")
    message, more = _within(_within(error, "message"), "detail"), _within(error, "metadata")
    more = more if isinstance(more, dict) else {}
    if "reasons" in more:
        return f"{message} (flagged: {more['reasons']})"
    return f"{message}: {complaint(more['raw'])}" if isinstance(more.get("raw"), str) else str(message)


def status_within(error: Any) -> int | None:
    """OpenRouter and vLLM give an error that comes under a 200 the status that it would have had."""
    code = _within(error, "code")
    return code if isinstance(code, int) and 400 <= code < 600 else None


def _within(value: Any, name: str) -> Any:
    return value.get(name, value) if isinstance(value, dict) else value
