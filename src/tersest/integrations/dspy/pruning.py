"""Leaving out as many pieces as can go without lowering the total score on the searched rows."""

import heapq
import math
from collections.abc import Sequence
from itertools import count, groupby
from typing import Any

from tersest.integrations.dspy.draft import Cut, Draft, Piece
from tersest.integrations.dspy.scoring import Scorer

_FIRST_ROWS = 4
_ROUNDING = 1e-9


class Pruner:
    """Groups are tried heaviest first, and one that cannot go is halved.

    A cut is kept only once it has met every row, but is dropped as soon as it falls well behind.
    """

    def __init__(self, draft: Draft, scorer: Scorer, rows: Sequence[Any], limit: int, perfect: float) -> None:
        self._draft, self._scorer, self._rows, self._limit, self._perfect = (
            draft,
            scorer,
            rows,
            limit,
            perfect,
        )
        self.cut: Cut = frozenset()
        self.scores = self.original = scorer.scores(draft.without(self.cut), rows, must_run=True)
        self._order = sorted(range(len(rows)), key=lambda row: -self.original[row])
        self.tried = 0

    def prune(self) -> bool:
        """Whether it got to the end within the limit."""
        queue: list[tuple[int, int, list[Piece]]] = []
        turns = count()

        def add(group: list[Piece]) -> None:
            heapq.heappush(queue, (-sum(map(self._draft.weight, group)), next(turns), group))

        for _, group in groupby(self._draft.pieces, lambda piece: (piece.predictor, piece.kind)):
            add(list(group))
        while queue:
            if self._scorer.calls + len(self._rows) > self._limit:
                return False
            *_, pieces = heapq.heappop(queue)
            if not self._keeps(self.cut | frozenset(pieces)) and len(pieces) > 1:
                add(pieces[: len(pieces) // 2])
                add(pieces[len(pieces) // 2 :])
        return True

    def _keeps(self, cut: Cut) -> bool:
        if not self._draft.allows(cut):
            return False
        self.tried += 1
        program, scores = self._draft.without(cut), dict[int, float]()
        while left := self._order[len(scores) :]:
            batch = left[: max(_FIRST_ROWS, len(scores) // 2)]
            scores |= zip(
                batch, self._scorer.scores(program, [self._rows[row] for row in batch]), strict=True
            )
            deficit = sum(self.original[row] - score for row, score in scores.items())
            to_gain = sum(max(0, self._perfect - self.original[row]) for row in left[len(batch) :])
            # An LM flips some rows both ways at any change, so a small deficit may yet be made up.
            if deficit > min(to_gain, self._perfect * math.sqrt(len(scores)) / 2) + _ROUNDING:
                self._order.sort(key=lambda row: scores.get(row, math.inf) >= self.original[row])
                return False
        self.cut, self.scores = cut, [scores[row] for row in range(len(self._rows))]
        return True
