"""Whether a list that a model recites is one that everybody knows, or the document's own.

The names of the states are written everywhere and in every way, so a model still expects them in another
letter case, where all their tokens differ. A list that it learnt from one document it knows only as written.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from statistics import median

import numpy as np

from tersest.auditing.documents.following import letter_counts
from tersest.auditing.documents.layout import Lettering, letters_of
from tersest.auditing.documents.patterns import Word, weight
from tersest.models.base import Floats, Model, Tokens
from tersest.models.reductions import log_masses
from tersest.prompts.vocabulary import Vocabulary
from tersest.tables.secrets import secret_spans

_FEWEST_ITEMS = 10
_STILL_EXPECTED = -6.5
"""A usual item's log probability. On pythia-160m, known lists had -2 to -5, and private ones -7 to -16."""


def secret_items(text: Lettering, items: Sequence[Word]) -> list[Word]:
    """Those that are parts of keys, accounts or addresses. Numbers that only grow are a series."""
    spans = sorted(secret_spans(text.text)) if items else []
    with suppress(ValueError):
        if (numbers := [int(text.text[start:end]) for start, end in spans]) == sorted(numbers):
            return []
    return [item for item in items if any(start <= text.offsets[item.first] < end for start, end in spans)]


def is_known_only_as_written(
    model: Model, vocabulary: Vocabulary, lead: Tokens, written: str, items: Sequence[Word]
) -> bool:
    """`written` is the text as the model recited it, from the start that the items' letters count from."""
    letters, is_tested = letters_of(written), False
    for recased in (written.lower(), written.title(), written.upper()):
        others = letters_of(recased)
        changed = [
            item for item in items if others[item.first : item.last] != letters[item.first : item.last]
        ]
        if len(others) != len(letters) or weight(item.name for item in changed) < _FEWEST_ITEMS:
            continue
        logs = _logs_by_letter(model, vocabulary, lead, recased)
        if scored := [logs[item.first : item.last].sum() for item in changed if item.last <= len(logs)]:
            if median(scored) > _STILL_EXPECTED:
                return False
            is_tested = True
    return is_tested


def _logs_by_letter(model: Model, vocabulary: Vocabulary, lead: Tokens, text: str) -> Floats:
    """Each token's log probability stands at its last letter. They end where the model's context does."""
    sequence = (lead + vocabulary.spell(text))[: model.info.context]
    first, logs = max(1, len(lead)), np.zeros(len(letters_of(text)))
    rows = next(
        model.along([sequence], [len(sequence) - first], log_masses([[each] for each in sequence[first:]]))
    )
    counts = [0, *letter_counts(vocabulary, sequence[len(lead) :])][first - len(lead) :]
    for (before, after), row in zip(pairwise(counts), rows, strict=True):
        if before < after <= len(logs):
            logs[after - 1] = sum(row.values())
    return logs[: counts[-1]]
