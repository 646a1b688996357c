"""The output head, applied only as far as a decision needs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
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
from tersest.models.reductions import LOGIT_FLOATS, Choice, winners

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
        groups = defaultdict(list)
        for row, allowed in enumerate(survivors):
            groups[id(allowed)].append(row)
        choices: dict[int, Choice] = {}
        for rows in groups.values():
            if self.in_part and (allowed := survivors[rows[0]]) is not None:
                rivals = self.halving.run(partial(self._best_rivals, hidden, rows, allowed, wins), len(rows))
                choices |= {
                    row: rival for row, rival in zip(rows, rivals, strict=False) if rival.margin >= bound
                }
        undecided = [row for row in range(len(hidden)) if row not in choices]

        def decide(part: slice) -> list[Choice]:
            logits = self.logits(hidden[rows := undecided[part]])
            for row, own, winner in zip(rows, logits, found := winners(logits), strict=True):
                allowed = survivors[row] if screen else None
                choices[row] = winner if allowed is None else _last_hope(own, winner.token, allowed, bound)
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


def _last_hope(logits: Tensor, winner: int, survivors: Ids, bound: float) -> Choice:
    """The margin is how far every survivor but the chosen one is from winning."""
    gaps = torch.cat([logits[winner] - logits[survivors], logits.new_full([2], torch.inf)])
    (least, next_least), (place, _) = (part.tolist() for part in gaps.topk(2, largest=False))
    return Choice(winner, least) if least >= bound else Choice(int(survivors[place]), next_least)
