"""Targets that name one text: exact, prefix and contains."""

from typing import Any

from rapidfuzz import fuzz
from rapidfuzz.distance import Indel

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.targets.base import Target, Verdict


def target_bytes(text: str, keep_whitespace: bool) -> bytes:
    data = checked_text(text, "target").encode()
    data = data if keep_whitespace else data.strip()
    if not data:
        raise InputError("The target is empty" + (" but for whitespace." if text else "."))
    return data


class _Text(Target):
    example: str

    def __init__(self, text: str, keep_whitespace: bool = False) -> None:
        self._bytes = target_bytes(text, keep_whitespace)
        self._trims = not keep_whitespace
        self.example = self._bytes.decode()

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return Verdict.REJECT


class Exact(_Text):
    """The state is the number of bytes matched."""

    anchored = narrow = needs_stop = True

    def start(self) -> int:
        return 0

    def step(self, state: Any, data: bytes) -> int | Verdict:
        if state == 0 and self._trims:
            data = data.lstrip()
        wanted = self._bytes[state : state + len(data)]
        if not data.startswith(wanted):
            return Verdict.REJECT
        matched: int = state + len(wanted)
        return self._past_the_end(data[len(wanted) :]) if matched == len(self._bytes) else matched

    def _past_the_end(self, extra: bytes) -> int | Verdict:
        return Verdict.REJECT if (extra.strip() if self._trims else extra) else len(self._bytes)

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return Verdict.ACCEPT if stopped and state == len(self._bytes) else Verdict.REJECT

    def miss(self, output: str) -> float:
        return Indel.normalized_distance(self.example, output.strip())


class Prefix(Exact):
    needs_stop = False

    def _past_the_end(self, extra: bytes) -> Verdict:
        return Verdict.ACCEPT


class Contains(_Text):
    """The state is the end of the output, as much of it as could begin the text."""

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        seen: bytes = state + data
        return Verdict.ACCEPT if self._bytes in seen else seen[max(0, len(seen) + 1 - len(self._bytes)) :]

    def miss(self, output: str) -> float:
        return 1 - fuzz.partial_ratio(self.example, output.ljust(len(self.example), "\0")) / 100


TEXT_TARGETS: dict[str, type[Exact] | type[Contains]] = {
    "exact": Exact,
    "prefix": Prefix,
    "contains": Contains,
}
