"""What the default model makes of a sentence, as one vector."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers

from tersest.models.base import Floats
from tersest.models.pretrained import explained_loading
from tersest.options.models import DEFAULT_MODEL

_LAYERS = 17
"""Of its 30. Earlier ones know mostly the words, and later ones mostly the next token."""
_LONGEST, _AT_ONCE = 96, 32


@cache
def _loaded() -> tuple[Any, Any]:
    with explained_loading(DEFAULT_MODEL):
        network = transformers.AutoModel.from_pretrained(DEFAULT_MODEL, dtype=torch.bfloat16)
        tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL, padding_side="right")
    network.layers, network.norm = network.layers[:_LAYERS], torch.nn.Identity()
    return network.float(), tokenizer


@torch.inference_mode()
def sentence_vectors(sentences: Sequence[str]) -> Floats:
    """[sentences, width]: the mean of each one's hidden states. With no model, it raises `ModelError`."""
    network, tokenizer = _loaded()
    vectors = np.zeros((len(sentences), network.config.hidden_size))
    by_length = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
    for start in range(0, len(sentences), _AT_ONCE):
        indices = by_length[start : start + _AT_ONCE]
        # The first position's state is huge whatever its token, so a line break stands there and is left out.
        lines = [f"\n{sentences[index]}" for index in indices]
        batch = tokenizer(lines, padding=True, truncation=True, max_length=_LONGEST, return_tensors="pt")
        states = network(**batch, use_cache=False).last_hidden_state[:, 1:]  # [sentences, tokens, width]
        counted = batch.attention_mask[:, 1:, None]
        vectors[indices] = ((states * counted).sum(1) / counted.sum(1).clamp(min=1)).numpy()
    return vectors
