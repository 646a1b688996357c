"""Many texts as one target, so that one rollout serves them all."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

from tersest.targets.base import Target, Verdict


class AnyText(Target):
    """Accepts an output that matches some text, or that the cap cut off while some text still might."""

    def __init__(self, texts: Mapping[int, bytes], kind: str, keep_whitespace: bool) -> None:
        """Each text is under its number. They are trimmed already, unless whitespace is kept."""
        self._texts, self._kind, self._trims = texts, kind, not keep_whitespace
        self._sorted, self._index = sorted(texts.values()), dict[bytes, list[int]]()
        for index, text in texts.items():
            self._index.setdefault(text, []).append(index)
        self.anchored = kind != "contains"

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        if not self.anchored:
            return bytes(state + data)
        seen = self.trail(state + data)
        after = bisect_right(self._sorted, seen)
        if after < len(self._sorted) and self._sorted[after].startswith(seen):
            return seen
        if self._kind == "exact":
            return seen if self.matches(seen, stopped=True) else Verdict.REJECT
        return Verdict.ACCEPT if self.matches(seen, stopped=False) else Verdict.REJECT

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return Verdict.ACCEPT if not stopped or self.matches(state, stopped) else Verdict.REJECT

    def matches(self, output: bytes, stopped: bool) -> list[int]:
        """The texts whose own targets accept this output."""
        if not self.anchored:
            return [index for index, text in self._texts.items() if text in output]
        seen = self.trail(output)
        if self._kind == "exact":
            starts = [seen.rstrip() if self._trims else seen] if stopped else []
        else:
            starts = [seen[:end] for end in range(1, len(seen) + 1)]
        return [index for start in starts for index in self._index.get(start, ())]

    def trail(self, output: bytes) -> bytes:
        """As much of an output as tells which texts might still match it."""
        return (output.lstrip() if self._trims else output) if self.anchored else b""

    def awaits(self, index: int, trail: bytes) -> bool:
        """Whether that text's own target would not yet have rejected an output with this trail."""
        text = self._texts[index]
        return text.startswith(trail) or (self._kind == "exact" and self._trims and trail.rstrip() == text)
