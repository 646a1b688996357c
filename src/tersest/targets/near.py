"""Near matches: outputs that stop within an edit or semantic distance of a text."""

from typing import Any

from rapidfuzz.distance import Levenshtein

from tersest.models.embedding import Embedder
from tersest.prompts.vocabulary import readable
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome, Undecided
from tersest.targets.text import target_bytes


class EditDistance(Checked):
    """At most `edits` insertions, deletions and substitutions of characters."""

    anchored = needs_stop = True
    example: str

    def __init__(self, text: str, edits: int, keep_whitespace: bool = False) -> None:
        super().__init__(keep_whitespace)
        self.example, self._edits = target_bytes(text, keep_whitespace).decode(), edits

    def foresee(self, seen: bytes) -> Verdict | None:
        # Whitespace at the end counts if more text follows, and not if the output stops there.
        begun = readable(seen.lstrip() if self._trims else seen)
        if len(begun) <= self._edits or self._close(self.text(seen), self.example):
            return None
        ends = range(len(begun) - self._edits, min(len(self.example), len(begun) + self._edits) + 1)
        nearest_first = sorted(ends, key=lambda end: abs(end - len(begun)))
        viable = any(self._close(begun, self.example[:end]) for end in nearest_first)
        return None if viable else Verdict.REJECT

    def _close(self, first: str, second: str) -> bool:
        return Levenshtein.distance(first, second, score_cutoff=self._edits) <= self._edits

    def check(self, text: str) -> Outcome:
        return Outcome.of(
            self._close(text, self.example), Levenshtein.normalized_distance(text, self.example)
        )

    def distance(self, state: Any) -> float:
        return Levenshtein.distance(self.text(state), self.example)


class Semantic(Checked):
    """A cosine distance under `tolerance`. Any beginning may yet turn out close, so none is rejected."""

    needs_stop = True
    verdict_cost = 16
    example: str

    def __init__(
        self, text: str, tolerance: float, embedder: Embedder, keep_whitespace: bool = False
    ) -> None:
        super().__init__(keep_whitespace)
        self.example = target_bytes(text, keep_whitespace).decode()
        self._tolerance, self._embedder = tolerance, embedder

    def check(self, text: str) -> Outcome:
        distance = self._embedder.distance(text, self.example)
        if distance < self._tolerance and not self._embedder.reads_whole(text):
            raise Undecided("the output begins like the text, but is too long for the embedding model")
        return Outcome.of(distance < self._tolerance, min(1, max(0, distance - self._tolerance)))

    def distance(self, state: Any) -> float:
        return self._embedder.distance(self.text(state), self.example)
