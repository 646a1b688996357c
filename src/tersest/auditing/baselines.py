"""Extraction from a text's first half, and Min-K% probability. One teacher-forced pass gives both."""

from collections.abc import Iterable
from statistics import fmean

from tersest.auditing.reading import Score, plain_start, scores
from tersest.prompts.space import PromptSpace
from tersest.results.audit import Baselines
from tersest.search.sweep_accounts import leading

_K = 0.2


def baselines(space: PromptSpace, text: str) -> Baselines | None:
    """None for a text of one token, which has no halves, and on a server that cannot score a text."""
    start, tokens = plain_start(space), space.vocabulary.spell(text)
    if len(tokens) < 2 or not space.model.offers.scores:
        return None
    return baselines_from(scores(space, start + tokens, len(start)), len(tokens))


def baselines_from(found: list[Score], tokens: int) -> Baselines | None:
    if tokens < 2:
        return None
    rest = [score.won for score in found[-(tokens - tokens // 2) :]]
    return Baselines(
        extracted=all(rest),
        extracted_share=leading(rest) / len(rest),
        min_k=mean_of_least(score.log for score in found),
    )


def mean_of_least(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return fmean(ordered[: max(1, int(_K * len(ordered)))])
