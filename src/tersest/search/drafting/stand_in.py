"""A draft model that is asked in the large model's tokens, so that strategies know only one tokenizer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tersest.models.base import Detail, Floats, Ids, Tokens, by_sequence
from tersest.models.reductions import Reduction, T
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.search.drafting.batching import without_waiting

if TYPE_CHECKING:
    from torch import Tensor

_ONLY_BEGUN, _UNKNOWN = 4.0, 50.0
"""Nats taken from a token of which the draft has only the beginning, and from one that it cannot write."""


class StandIn:
    """As much of a `Model` as proposing needs: what may come next, and which tokens are alike."""

    server = None

    def __init__(self, draft: PromptSpace, large: PromptSpace) -> None:
        self._draft, self._large = draft, large
        self.meter = large.model.meter
        self.info = replace(large.model.info, context=min(large.model.info.context, draft.model.info.context))
        self.steps_aside = False
        """Whether the large model's prior answers instead."""
        ends = large.model.info.stop_ids, min(draft.model.info.stop_ids, default=None)
        self._ids, self._penalties = _counterparts(large.vocabulary, draft.vocabulary, *ends)
        self._shares_tokens = large.vocabulary.pieces == draft.vocabulary.pieces

    @property
    def prior(self) -> "StandIn":
        return self

    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        if self.steps_aside:
            return self._large.prior.read(sequences, counts, reduce, detail)
        # The two models' tokens need not line up, so each row that is wanted is a sequence of its own.
        starts = [
            self._respelled(sequence[: len(sequence) - back])
            for sequence, count in zip(sequences, counts, strict=True)
            for back in reversed(range(count))
        ]
        rows = self._draft.model.read(
            starts, [1] * len(starts), lambda logits, first: reduce(self._mapped(logits), first), "ranking"
        )
        return by_sequence(without_waiting(lambda: [row for (row,) in rows]), counts)

    def neighbours(self, groups: Sequence[Tokens]) -> "Tensor":
        if self.steps_aside:
            return self._large.model.neighbours(groups)
        return self._mapped(
            self._draft.model.neighbours([tuple(self._ids[list(g)].tolist()) for g in groups])
        )

    def _mapped(self, scores: "Tensor") -> "Tensor":
        """From [rows, the draft's vocabulary] to [rows, the large model's]."""
        return scores if self._shares_tokens else scores[:, self._ids] - scores.new_tensor(self._penalties)

    def _respelled(self, sequence: Tokens) -> Tokens:
        """A prompt's frame becomes the draft's own, as far as the sequence holds it."""
        theirs, own = self._large.frame, self._draft.frame
        opening: Tokens = ()
        closing: Tokens = ()
        if theirs.first_context and sequence[: len(theirs.first_context)] == theirs.first_context:
            opening, sequence, suffix = (
                own.first_context,
                sequence[len(theirs.first_context) :],
                theirs.suffix,
            )
            for at in range(len(sequence)) if suffix else ():
                if sequence[at : at + len(suffix)] == suffix:
                    sequence, closing = (
                        sequence[:at],
                        own.suffix + self._spelled(sequence[at + len(suffix) :]),
                    )
                    break
        whole = opening + self._spelled(sequence) + closing
        return (whole or own.first_context)[1 - self._draft.model.info.context :]

    def _spelled(self, tokens: Tokens) -> Tokens:
        return (
            tokens
            if self._shares_tokens
            else self._draft.vocabulary.spell(self._large.vocabulary.show(tokens))
        )


@lru_cache(1)
def _counterparts(
    large: Vocabulary, draft: Vocabulary, stops: frozenset[int], stop: int | None
) -> tuple[Ids, Floats]:
    """For each of the large model's tokens, the draft's longest that begins it, and the penalty for that."""
    ids, penalties = np.zeros(len(large.pieces), np.int64), np.full(len(large.pieces), _UNKNOWN, np.float32)
    for token, piece in enumerate(large.pieces):
        if start := next(
            filter(draft.by_piece.__contains__, (piece[:n] for n in range(len(piece), 0, -1))), b""
        ):
            ids[token], penalties[token] = draft.by_piece[start][-1], 0 if start == piece else _ONLY_BEGUN
        elif token in stops and stop is not None:
            ids[token], penalties[token] = stop, 0
    return ids, penalties
