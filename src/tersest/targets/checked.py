"""Targets that put the whole output, as text, to a check."""

import copy
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

from tersest.prompts.vocabulary import readable
from tersest.targets.base import Target, Verdict

_REMEMBERED_OUTCOMES = 20_000
_REASONS_KEPT = 5
_FIELD = re.compile(r"\{(query|answer|prompt)\}")
_REMEMBERED_PROMPTS = 256


def fields_in(template: str) -> set[str]:
    """Those that a data set's row fills."""
    return set(_FIELD.findall(template)) - {"prompt"}


def filled(template: str, row: Mapping[str, str]) -> str:
    return _FIELD.sub(lambda field: row.get(field[1], field[0]), template)


class Undecided(Exception):
    """A check gave no verdict, for the reason in the message."""


class Outcome(NamedTuple):
    verdict: Verdict
    miss: float | None = None

    @classmethod
    def of(cls, passed: bool, miss: float | None = None) -> "Outcome":
        return cls(Verdict.ACCEPT if passed else Verdict.REJECT, miss)


class Checked(Target):
    """The state is the output so far. Many prompts share an output, so each is checked once."""

    row: Mapping[str, str] = {}
    """What this copy is shown beside the output: a data set's query and answer, or the prompt."""
    reads_row = False

    def __init__(self, keep_whitespace: bool = False) -> None:
        self._trims = not keep_whitespace
        self._doubts: Counter[str] = Counter()
        self.outcome = lru_cache(_REMEMBERED_OUTCOMES)(self._outcome)
        self._for_prompt = lru_cache(_REMEMBERED_PROMPTS)(lambda prompt: self._bound({"prompt": prompt}))

    @abstractmethod
    def check(self, text: str) -> Outcome:
        """May raise `Undecided`."""

    def for_row(self, row: Mapping[str, str]) -> Self:
        return self._bound(row) if self.reads_row else self

    def for_prompt(self, prompt: str) -> Target:
        return self._for_prompt(prompt) if self.reads_prompt else self

    def _bound(self, row: Mapping[str, str]) -> Self:
        """A copy that shares this check's process and doubts, and remembers outcomes of its own."""
        bound = copy.copy(self)
        bound.row, bound.outcome = row, lru_cache(_REMEMBERED_OUTCOMES)(bound._outcome)
        return bound

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        seen: bytes = state + data
        return self.foresee(seen) or seen

    def foresee(self, seen: bytes) -> Verdict | None:
        """The verdict that every output beginning with `seen` gets, if that is known."""
        return None

    def finish(self, state: Any, stopped: bool) -> Verdict:
        if self.needs_stop and not stopped:
            return Verdict.REJECT
        return self.outcome(self.text(state)).verdict

    def text(self, seen: bytes) -> str:
        """What the check sees. It is always a prefix of what the check would see of a longer output."""
        return readable(seen.strip() if self._trims else seen)

    def miss(self, output: str) -> float:
        miss = self.outcome(self.text(output.encode())).miss
        if miss is not None:
            return miss
        # A check that gives no score leaves only the words of the request to go by.
        wanted = {word for request in self.requests for word in re.findall(r"\w{3,}", request.lower())}
        return 0.5 - 0.4 * sum(word in output.lower() for word in wanted) / max(1, len(wanted))

    @property
    def doubts(self) -> dict[str, int]:
        return dict(self._doubts)

    def doubt(self, error: Undecided) -> Verdict:
        known = str(error) in self._doubts or len(self._doubts) < _REASONS_KEPT
        self._doubts[str(error) if known else "other reasons"] += 1
        return Verdict.UNDECIDED

    def _outcome(self, text: str) -> Outcome:
        if self.reads_prompt and "prompt" not in self.row:  # the output is only being measured
            return Outcome(Verdict.UNDECIDED)
        try:
            return self.check(text)
        except Undecided as error:
            return Outcome(self.doubt(error))
