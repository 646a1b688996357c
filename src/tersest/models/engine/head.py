"""The output head, applied only as far as a decision needs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tersest.models.base import Ids
from tersest.models.engine.linear import is_bare
from tersest.models.memory import Halving
from tersest.models.placement import embedding_table, vocabulary_size
from tersest.models.reductions import LOGIT_FLOATS, Choice, indices, winners

_USUAL_WINNERS = 192
_CACHED_FLOATS = 2**19


class Head:
    def __init__(self, network: Any) -> None:
        self._linear = network.get_output_embeddings()
        config = network.config.get_text_config()
        self._scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        self.softcap = getattr(config, "final_logit_softcapping", None)
        self.in_part = is_bare(self._linear) and not (
            self._linear._forward_hooks or self._linear._forward_pre_hooks
        )
        """Whether a few logits may be read from the weights, without calling the module."""
        size, width = vocabulary_size(network), embedding_table(network).shape[1]
        # With more rows than the head is wide, reading its weights is no longer the cost, and logits spill.
        self.rows_at_once = max(1, min(LOGIT_FLOATS // size, max(width, _CACHED_FLOATS // size)))
        self.halving = Halving()

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, width] -> [rows, vocabulary]"""
        return self._finish(self._linear(hidden))

    def some_logits(self, hidden: Tensor, tokens: Tensor | slice) -> Tensor:
        """[rows, width] -> [rows, tokens]"""
        bias = None if self._linear.bias is None else self._linear.bias[tokens]
        return self._finish(functional.linear(hidden, self._linear.weight[tokens], bias))

    def choose(
        self, hidden: Tensor, survivors: Sequence[Ids | None], bound: float, wins: Counter[int], screen: bool
    ) -> list[Choice]:
        """Each row's likeliest token, or one of the usual `wins` that beats all its survivors by `bound`.

        To `screen` is to choose the best survivor wherever it comes within `bound` of winning.
        """
        choices: dict[int, Choice] = {}
        for allowed, rows in _by_survivors(survivors) if self.in_part else ():
            rivals = self.halving.run(partial(self._best_rivals, hidden, rows, allowed, wins), len(rows))
            choices |= {row: rival for row, rival in zip(rows, rivals, strict=False) if rival.margin >= bound}
        undecided = [row for row in range(len(hidden)) if row not in choices]

        def decide(part: slice) -> list[Choice]:
            logits = self.logits(hidden[rows := undecided[part]])
            choices.update(zip(rows, found := winners(logits), strict=True))
            for allowed, places in _by_survivors([survivors[row] for row in rows]) if screen else ():
                won = [found[place].token for place in places]
                screened = _close_survivors(logits, places, won, allowed, bound)
                choices.update(zip((rows[place] for place in places), screened, strict=True))
            return found

        wins.update(
            choice.token for choice in self.halving.run(decide, len(undecided), most=self.rows_at_once)
        )
        return [choices[row] for row in range(len(hidden))]

    def _best_rivals(
        self, hidden: Tensor, rows: list[int], survivors: Ids, wins: Counter[int], part: slice
    ) -> list[Choice]:
        rivals = np.setdiff1d([token for token, _ in wins.most_common(_USUAL_WINNERS)], survivors)
        if not len(rivals) or not len(survivors):
            return []
        tokens = torch.from_numpy(np.concatenate([rivals, survivors])).to(hidden.device)
        logits = self.some_logits(hidden[rows[part]], tokens)
        best, index = logits[:, : len(rivals)].max(-1)
        margins = best - logits[:, len(rivals) :].amax(-1)
        return list(map(Choice, tokens[index].tolist(), margins.tolist()))

    def _finish(self, logits: Tensor) -> Tensor:
        if self._scale != 1:
            logits = logits * self._scale
        if self.softcap is not None:
            logits = torch.tanh(logits / self.softcap) * self.softcap
        return logits.float()


def _by_survivors(survivors: Sequence[Ids | None]) -> Iterable[tuple[Ids, list[int]]]:
    """Each list of survivors, with the rows that have it."""
    groups: dict[int, tuple[Ids, list[int]]] = {}
    for row, allowed in enumerate(survivors):
        if allowed is not None:
            groups.setdefault(id(allowed), (allowed, []))[1].append(row)
    return groups.values()


def _close_survivors(
    logits: Tensor, rows: list[int], won: list[int], survivors: Ids, bound: float
) -> Iterator[Choice]:
    """Each row's best survivor if it comes within `bound` of winning, or else the token that `won`.

    The margin is how far every survivor but the chosen one is from winning.
    """
    places = indices(logits, rows)[:, None]
    gaps = logits[places, indices(logits, won)[:, None]] - logits[places, survivors]
    nearest = functional.pad(gaps, (0, 2), value=torch.inf).topk(2, largest=False)
    for winner, (least, next_least), (place, _) in zip(
        won, *(part.tolist() for part in nearest), strict=True
    ):
        yield Choice(winner, least) if least >= bound else Choice(int(survivors[place]), next_least)
