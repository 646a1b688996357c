"""Which rows are searched and which are held out. That is fixed before any is run."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import dspy

from tersest.errors import InputError
from tersest.integrations.dspy.working_copy import WorkingCopy
from tersest.tasks.pairs import Pair, quoted_in, unseen
from tersest.tasks.repeats import first_copies, without_repeats

_FEWEST_SEARCHED = 20
_PASSES = 8
"""The budget should pay for so many passes over the searched rows."""


class Row(NamedTuple):
    example: Any
    copies: int
    """How often it stands in its set. It is run once."""
    new: bool
    """It is held out, like no earlier row, and like none that the program was shown or chosen on."""


class Division(NamedTuple):
    searched: list[Row]
    held_out: list[Row]
    notices: list[str]


def divided(
    working_copy: WorkingCopy, trainset: Sequence[Any], valset: Sequence[Any], calls: int, seed: int
) -> Division:
    """`calls` is the limit on runs of the program."""
    train, val = _pairs(trainset, "trainset"), _pairs(valset, "valset")
    if not train:
        raise InputError("trainset is empty.")
    shuffler = random.Random(seed)
    train, val = (shuffler.sample(pairs, len(pairs)) for pairs in (train, val))
    fresh = without_repeats(unseen(val, [*train, *_shown(working_copy, val)]))
    whole_val = _counted(val, fresh) if fresh else []
    # The start of the shuffled rows is a fair sample of them all. Those rows with all their copies are not.
    held_out = _counted(_start(val, calls // 4), fresh)
    if not any(row.new for row in held_out):
        held_out = []
    left = calls - 2 * len(held_out)
    # A row that is a demo needs that demo more than new rows do.
    novel = _counted(unseen(train, _shown(working_copy, train)))
    whole_train = novel if len(novel) >= _FEWEST_SEARCHED else _counted(train)
    searched = whole_train[: max(_FEWEST_SEARCHED, left // _PASSES)]
    if left < 2 * len(searched):
        raise InputError(
            f"max_metric_calls={calls} is too few to try one cut. "
            f"Give at least {2 * len(searched) + 2 * min(len(whole_val), len(searched)):,}."
        )
    notices = []
    if seen := len(without_repeats(val)) - len(fresh):
        notices.append(
            f"Left out of valset: {seen:,} rows that are in trainset, a demo or the instructions. "
            "They can lower the certificate, but not raise it."
        )
    for name, used, whole in (("trainset", searched, whole_train), ("valset", held_out, whole_val)):
        if len(used) < len(whole):
            notices.append(f"max_metric_calls pays for only {len(used):,} of {len(whole):,} rows of {name}.")
    if not held_out:
        notices.append("There is no certificate. Give a valset of rows that no optimiser has seen.")
    return Division(searched, held_out, notices)


def _pairs(examples: Sequence[Any], name: str) -> list[Pair]:
    """As pairs, so that overlap is found as it is in any data set."""
    pairs = []
    for number, example in enumerate(examples, 1):
        if not isinstance(example, dspy.Example) or example._input_keys is None:
            raise InputError(f"Item {number} of {name} must be a dspy.Example, marked by with_inputs().")
        inputs, labels = ("\n".join(map(str, part.values())) for part in (example.inputs(), example.labels()))
        pairs.append(Pair(inputs, labels, values={"example": example}))
    return pairs


def _counted(pairs: list[Pair], new: Sequence[Pair] = ()) -> list[Row]:
    fresh = set(new)
    copies = Counter(first_copies(pairs))
    return [Row(pairs[row].values["example"], count, pairs[row] in fresh) for row, count in copies.items()]


def _start(pairs: list[Pair], distinct: int) -> list[Pair]:
    """The longest start that has no more than so many different rows."""
    firsts = list(dict.fromkeys(first_copies(pairs)))
    return pairs[: firsts[distinct]] if distinct < len(firsts) else pairs


def _shown(working_copy: WorkingCopy, rows: list[Pair]) -> list[Pair]:
    """The rows that the instructions quote, or whose inputs a demo has."""

    def is_demo(row: Pair) -> bool:
        inputs = row.values["example"].inputs().items()
        shared = ([demo[key] == value for key, value in inputs if key in demo] for demo in working_copy.demos)
        return any(same and all(same) for same in shared)

    return [*quoted_in(working_copy.instructions, rows), *filter(is_demo, rows)]
