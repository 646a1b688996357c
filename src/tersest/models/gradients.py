"""Guesses from the input embeddings at which token would serve better. They only ever rank candidates."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tersest.models.base import Tokens
from tersest.models.plain import Plain

PASSES = 3  # one forward, and a backward that counts as two


class SwapRequest(NamedTuple):
    context: Tokens
    span: range
    continuation: Tokens


class Gradients:
    """A `Batcher` of the first-order fall in a continuation's loss for each swap: [span, vocabulary]."""

    def __init__(self, plain: Plain) -> None:
        self._plain, self._embedding = plain, plain.network.get_input_embeddings()

    def serve(self, requests: Sequence[SwapRequest]) -> list[Tensor]:
        plain, table = self._plain, self._embedding.weight.detach()
        sequences = [request.context + request.continuation[:-1] for request in requests]
        counts, gains = [len(request.continuation) for request in requests], []
        for batch, width, kept in plain.batches(sequences, counts, plain.batch_positions):
            with torch.inference_mode(False), torch.enable_grad():
                ids = plain.padded(sequences[batch.start : batch.stop], width)
                embedded = self._embedding(ids).detach().requires_grad_()
                logits = plain.call(kept, inputs_embeds=embedded, use_cache=False)[0]
                losses = (
                    _loss(rows[: kept - width + len(sequences[index])], requests[index].continuation)
                    for index, rows in zip(batch, logits, strict=True)
                )
                (slopes,) = torch.autograd.grad(torch.stack(list(losses)).sum(), embedded)
            for index, slope, own in zip(batch, slopes, ids, strict=True):
                span = slice(requests[index].span.start, requests[index].span.stop)
                change = (table @ slope[span].T).T.contiguous()  # [span, vocabulary], quicker this way round
                gains.append((change.gather(1, own[span, None]) - change).float())
        return gains


def _loss(logits: Tensor, continuation: Tokens) -> Tensor:
    logits, wanted = logits[-len(continuation) :], torch.tensor(continuation, device=logits.device)[:, None]
    margins = logits.gather(1, wanted)[:, 0] - logits.scatter(1, wanted, -torch.inf).amax(-1)
    return functional.softplus(-margins, beta=2).sum()


class Neighbours:
    """A `Batcher` of how like the mean of each group of tokens each token is: [groups, vocabulary]."""

    def __init__(self, table: Tensor) -> None:
        self._table = table.detach()

    def serve(self, requests: Sequence[Sequence[Tokens]]) -> Sequence[Tensor]:
        table, (centre, lengths) = self._table, self._geometry
        directions = torch.stack(
            [functional.normalize(table[list(group)] - centre).mean(0) for each in requests for group in each]
        )
        likeness = (table @ directions.T - centre @ directions.T).T / lengths
        return list(likeness.float().split([len(groups) for groups in requests]))

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        """Embeddings share a large common direction, so likeness is measured from their centre."""
        centre = self._table.mean(0)
        lengths = torch.cat([(part - centre).norm(dim=1) for part in self._table.split(4096)])
        return centre, lengths.clamp_min(1e-6)
