"""The fallback for any architecture: whole sequences, padded on the right, with nothing cached."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tersest.models.base import Ids, Tokens
from tersest.models.engine.runner import LOGIT_FLOATS, Choice, batch_positions, likeliest
from tersest.models.meter import Meter
from tersest.models.plain import Plain


class PaddedRunner:
    """A causal model never looks right, so the padding needs no mask and no recurrent state sees it."""

    room = 0

    def __init__(self, plain: Plain, meter: Meter, vocabulary_size: int, batched: bool = True) -> None:
        self._plain, self._meter = plain, meter
        self._logit_rows = LOGIT_FLOATS // vocabulary_size
        self.batch_positions = 2 * batch_positions(plain.network.device) if batched else 1

    def forget(self) -> None:
        """Nothing is cached."""

    def logits(self, sequences: Sequence[Tokens], counts: Sequence[int]) -> Iterator[Tensor]:
        start = 0
        while start < len(sequences):
            end, width, first = self._next_batch(sequences, counts, start)
            batch = sequences[start:end]
            self._meter.charge(len(batch) * width)
            padded = [sequence + sequence[-1:] * (width - len(sequence)) for sequence in batch]
            ids = torch.tensor(padded, device=self._plain.network.device)
            with torch.no_grad():
                logits, _ = self._plain.call(width - first, input_ids=ids, use_cache=False)
            for row, sequence, count in zip(logits, batch, counts[start:end], strict=True):
                yield row[: len(sequence) - first][-count:]
            start = end

    def choose(
        self, sequences: Sequence[Tokens], survivors: Sequence[Ids | None], tolerance: float
    ) -> Iterator[Choice]:
        for logits in self.logits(sequences, [1] * len(sequences)):
            yield from likeliest(logits)

    def _next_batch(
        self, sequences: Sequence[Tokens], counts: Sequence[int], start: int
    ) -> tuple[int, int, int]:
        """Where the batch ends, its width, and the first position whose logits are wanted."""
        width, first = len(sequences[start]), len(sequences[start]) - counts[start]
        for end in range(start + 1, len(sequences)):
            wider, earlier = max(width, len(sequences[end])), min(first, len(sequences[end]) - counts[end])
            rows = end + 1 - start
            if rows * wider > min(self.batch_positions, self._meter.left):
                return end, width, first
            if rows * (wider - earlier) > self._logit_rows:
                return end, width, first
            width, first = wider, earlier
        return len(sequences), width, first
