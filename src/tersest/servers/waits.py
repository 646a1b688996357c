"""How long a server that failed asks to be left alone. Each has its own place and spelling for that."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_UNIT = r"ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?"
_PART = re.compile(rf"({_NUMBER}) ?({_UNIT})(?![a-z])", re.IGNORECASE)
_DURATION = rf"(?:{_NUMBER} ?(?:{_UNIT})(?![a-z]) ?){{1,3}}"
_IN_THE_BODY = re.compile(
    rf"(?:retry|try again) (?:in|after) ({_DURATION})"  # the messages of OpenAI, Groq, Azure and Gemini
    rf"|retry.?(?:delay|after)(?:_seconds)?[\\\"]*: ?[\\\"]*({_DURATION}|{_NUMBER})"  # Gemini's details
    rf"|x-ratelimit-reset[\\\"]*: ?[\\\"]*({_NUMBER})",  # the headers that OpenRouter copies into its body
    re.IGNORECASE,
)
_RESET_HEADER = re.compile(r"x-rate-?limit-reset.*")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 10**9, 10**12
"""A number past these is a moment, not a length of time."""


def wait_asked(headers: Mapping[str, str], body: str, rate_limited: bool) -> float | None:
    """In seconds. `Retry-After` comes first, then the body, and then the time at which a limit is reset."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        with suppress(KeyError, ValueError):
            return float(headers[name]) / 1000
    if (wait := _seconds(headers.get("retry-after", ""))) is not None:
        return wait
    # Gemini's details round down the wait that its message gives, so the longest is taken.
    waits = [_seconds("".join(found)) for found in _IN_THE_BODY.findall(body)]
    if rate_limited and not waits:
        waits = [_seconds(value) for name, value in headers.items() if _resets_a_spent_limit(name, headers)]
    return max((wait for wait in waits if wait is not None), default=None)


def _resets_a_spent_limit(name: str, headers: Mapping[str, str]) -> bool:
    return bool(_RESET_HEADER.fullmatch(name)) and headers.get(name.replace("reset", "remaining"), "0") == "0"


def _seconds(text: str) -> float | None:
    """From a number of seconds, a duration such as 1m26.4s, or a moment."""
    if re.fullmatch(_NUMBER, text):
        number = float(text)
        if number < _EPOCH_SECONDS:
            return number
        return _until(number / 1000 if number >= _EPOCH_MILLISECONDS else number)
    if re.fullmatch(_DURATION, text, re.IGNORECASE):
        return sum(float(number) * _unit(name.lower()) for number, name in _PART.findall(text))
    with suppress(ValueError, OverflowError):
        return _until(parsedate_to_datetime(text).timestamp())
    return None


def _unit(name: str) -> float:
    return 0.001 if name.startswith(("ms", "milli")) else _SECONDS_IN[name[0]]


def _until(moment: float) -> float:
    return max(0.0, moment - time.time())
