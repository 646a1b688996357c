"""What stands before each problem."""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice

import numpy as np

from tersest.prompts.vocabulary import Vocabulary
from tersest.studies.kit.material import shuffled
from tersest.studies.prompt_length.problems import WorkedProblem

CONDITIONS = ("none", "short", "linear", "long", "swapped", "padded")
_SHORT = "Work step by step, and check each step with care."
_NEUTRAL = "The room is quiet. A clock hangs on the wall. The window is open, and the day is mild."


def prompts(
    problems: Sequence[WorkedProblem], vocabulary: Vocabulary, random: np.random.Generator
) -> list[dict[str, str]]:
    """For each problem, its prompt under each condition."""
    hints = [problem.hint for problem in problems]
    long = " ".join(filter(None, shuffled(random, hints)))
    room = len(vocabulary.spell(long))
    filler = list(islice(cycle(_NEUTRAL.split()), room))
    used = list(accumulate(len(vocabulary.spell(f" {word}")) for word in filler))

    def padded(hint: str) -> str:
        # The hint comes last, next to the problem, as it does when it stands alone.
        words = int(np.searchsorted(used, room - len(vocabulary.spell(hint)), "right"))
        return " ".join([*filler[:words], hint]).strip()

    def another(hint: str) -> str:
        return next((other for other in shuffled(random, hints) if other and other != hint), "")

    return [
        dict(zip(CONDITIONS, ("", _SHORT, hint, long, another(hint), padded(hint)), strict=True))
        for hint in hints
    ]
