"""The usual ways to test prompts with stock transformers, for `bench` to time."""

import copy
from collections.abc import Sequence

import torch

from tersest.models.base import Tokens
from tersest.models.plain import Plain, caches_in


@torch.no_grad()
def generate(plain: Plain, contexts: Sequence[Tokens], wanted: Tokens, batch_size: int) -> list[bool]:
    """Whether `generate` gives `wanted` after each context. The contexts have one length."""
    matches = []
    for start in range(0, len(contexts), batch_size):
        ids = torch.tensor(contexts[start : start + batch_size], device=plain.network.device)
        output = plain.network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            repetition_penalty=1.0,
            max_new_tokens=len(wanted),
            pad_token_id=wanted[-1],
        )
        matches += [tuple(row) == wanted for row in output[:, ids.shape[1] :].tolist()]
    return matches


@torch.no_grad()
def teacher_force(
    plain: Plain, contexts: Sequence[Tokens], shared: int, wanted: Tokens, batch_size: int
) -> list[bool]:
    """Whether `wanted` wins every step after each context, with their first `shared` tokens cached."""
    device = plain.network.device
    start_ids = torch.tensor([contexts[0][:shared]], device=device)
    stored = caches_in(plain.call(1, input_ids=start_ids, use_cache=True)[1]) if shared else {}
    matches = []
    for start in range(0, len(contexts), batch_size):
        rows = [context[shared:] + wanted[:-1] for context in contexts[start : start + batch_size]]
        caches = copy.deepcopy(stored)
        for cache in caches.values():
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long, device=device))
        logits, _ = plain.call(
            len(wanted), input_ids=torch.tensor(rows, device=device), use_cache=True, **caches
        )
        matches += [tuple(row) == wanted for row in logits.argmax(-1).tolist()]
    return matches
