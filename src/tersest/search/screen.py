"""Saves requests by letting the local prior choose which candidates a server sees."""

import math
from collections.abc import Sequence

from tersest.models.base import Tokens
from tersest.search.problem import Score
from tersest.search.scoring.margins import MarginScorer
from tersest.search.scoring.served import ClosenessScorer

_EVIDENCE = 24
_AGREEMENT = 0.3
_SENT_SHARE = 1 / 3
_ALWAYS_SENT = 2


class Screen:
    """Both score the first candidates. The prior screens later ones only if it ranked those much alike."""

    def __init__(self, served: ClosenessScorer, local: MarginScorer) -> None:
        self._served, self._local = served, local
        self._pairs: list[tuple[float, float]] = []
        self.helps: bool | None = None

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        if self.helps is False or (self.helps and len(prompts) <= _ALWAYS_SENT):
            return self._served.score(prompts, bars)
        guesses = [score.loss for score in self._local.score(prompts, [math.inf] * len(prompts))]
        order = sorted(range(len(prompts)), key=guesses.__getitem__)
        sent = order[: max(_ALWAYS_SENT, math.ceil(len(order) * _SENT_SHARE))] if self.helps else order
        scores = [Score()] * len(prompts)
        for index, score in zip(sent, self._served.score([prompts[i] for i in sent], bars), strict=True):
            scores[index] = score
        if self.helps is None:
            self._learn([(guess, score.loss) for guess, score in zip(guesses, scores, strict=True)])
        return scores

    def _learn(self, pairs: list[tuple[float, float]]) -> None:
        from scipy.stats import spearmanr

        self._pairs += [pair for pair in pairs if max(pair) < math.inf]
        if len(self._pairs) >= _EVIDENCE:
            local, served = zip(*self._pairs, strict=True)
            varied = len(set(local)) > 1 and len(set(served)) > 1
            self.helps = varied and bool(spearmanr(local, served).statistic > _AGREEMENT)
