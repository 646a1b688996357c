"""Guesses from the input embeddings at which token would serve better. They only ever rank candidates."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from tersest.models.base import Floats, Tokens
from tersest.models.meter import Meter
from tersest.models.plain import Plain

_PASSES = 3  # one forward, and a backward that counts as two


class Gradients:
    def __init__(self, plain: Plain, meter: Meter) -> None:
        self._plain, self._meter = plain, meter
        self._embedding = plain.network.get_input_embeddings()

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> Floats:
        """The first-order fall in the continuation's margin loss for each swap: [span, vocabulary]."""
        sequence = context + continuation[:-1]
        self._meter.charge(_PASSES * len(sequence))
        table = self._embedding.weight.detach()
        with torch.inference_mode(False), torch.enable_grad():
            ids = torch.tensor([sequence], device=table.device)
            wanted = torch.tensor(continuation, device=table.device)[:, None]
            embedded = self._embedding(ids).detach().requires_grad_()
            logits = self._plain.call(len(continuation), inputs_embeds=embedded, use_cache=False)[0][0]
            margins = logits.gather(1, wanted)[:, 0] - logits.scatter(1, wanted, -torch.inf).amax(-1)
            (slope,) = torch.autograd.grad(functional.softplus(-margins, beta=2).sum(), embedded)
        change = slope[0, span.start : span.stop] @ table.T  # [span, vocabulary]
        gains: Tensor = change.gather(1, ids[0, span.start : span.stop, None]) - change
        return gains.float().cpu().numpy()

    @torch.no_grad()
    def neighbours(self, tokens: Tokens) -> Floats:
        table = self._embedding.weight
        centre, lengths = self._geometry
        direction = functional.normalize(table[list(tokens)] - centre).mean(0)
        likeness: Tensor = (table @ direction - centre @ direction) / lengths
        return likeness.float().cpu().numpy()

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        """Embeddings share a large common direction, so likeness is measured from their centre."""
        table = self._embedding.weight.detach()
        centre = table.mean(0)
        lengths = torch.cat([(part - centre).norm(dim=1) for part in table.split(4096)])
        return centre, lengths.clamp_min(1e-6)
