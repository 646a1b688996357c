"""A target that accepts what any of several does."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tersest.targets.base import Target, Verdict


def any_of(targets: Iterable[Target]) -> Target:
    different = list(dict.fromkeys(targets))
    return different[0] if len(different) == 1 else _AnyOf(different)


class _AnyOf(Target):
    """The state holds each target's own, or its verdict."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets, self.example = targets, targets[0].example
        self.anchored = all(target.anchored for target in targets)
        self.narrow = all(target.narrow for target in targets)
        self.needs_stop = all(target.needs_stop for target in targets)
        self.verdict_cost = sum(target.verdict_cost for target in targets)

    def start(self) -> Hashable:
        return tuple(target.start() for target in self._targets)

    def step(self, state: Any, data: bytes) -> Hashable:
        after = tuple(
            own if isinstance(own, Verdict) else target.step(own, data)
            for target, own in zip(self._targets, state, strict=True)
        )
        settled = Verdict.ACCEPT in after or all(isinstance(own, Verdict) for own in after)
        return _best(after) if settled else after

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return _best(
            own if isinstance(own, Verdict) else target.finish(own, stopped)
            for target, own in zip(self._targets, state, strict=True)
        )

    def finish_plainly(self, state: Any, stopped: bool) -> Verdict:
        return _best(
            own if isinstance(own, Verdict) else target.finish_plainly(own, stopped)
            for target, own in zip(self._targets, state, strict=True)
        )

    def miss(self, output: str) -> float:
        return min(target.miss(output) for target in self._targets)

    @property
    def repeatable(self) -> bool:
        return all(target.repeatable for target in self._targets)


def _best(verdicts: Iterable[Hashable]) -> Verdict:
    """It stops at the first acceptance, since a verdict may be dear."""
    best = Verdict.REJECT
    for verdict in verdicts:
        if verdict is Verdict.ACCEPT:
            return Verdict.ACCEPT
        if verdict is Verdict.UNDECIDED:
            best = Verdict.UNDECIDED
    return best
