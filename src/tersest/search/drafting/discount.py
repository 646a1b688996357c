"""Keeps the sweep from taking most of a drafted search's time.

The driver shares positions between the sweep and the heuristics. All of the sweep's are the large model's,
but most of the heuristics' are the draft's, which take far less time.
"""

from collections.abc import Callable

from tersest.search.driver import Rounds

_POSITIONS_FOR_A_LARGE_ONE = 3


class Discounted:
    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self.spent, self.idle = rounds, 0, 0

    def run(self, until: Callable[[], bool]) -> bool:
        def is_over() -> bool:
            self.spent = self._rounds.spent // _POSITIONS_FOR_A_LARGE_ONE
            self.idle = self._rounds.idle // _POSITIONS_FOR_A_LARGE_ONE
            return until()

        return self._rounds.run(is_over)
