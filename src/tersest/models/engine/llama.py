"""The layers of Llama and its nearest kin, in half the calls that transformers makes.

A search's passes are small, and so the calls between the products take as long as the products do.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tersest.models.engine.attention import AnyPass, Scoring
from tersest.models.engine.plan import Reach
from tersest.models.outside_kernels import is_from_the_hub

_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")


def is_llama(body: nn.Module) -> bool:
    """And none of the modules that `states` goes round has been replaced. Hooks are not looked for."""
    family = type(body).__name__.removesuffix("Model")
    kinds = {"self_attn": "Attention", "norm": "RMSNorm"}
    return family in _FAMILIES and all(
        type(module).__name__ == family + kind
        and not (is_from_the_hub(module) or hasattr(module, "_hf_hook"))
        for name, module in body.named_modules()
        for ending, kind in kinds.items()
        if name.endswith(ending)
    )


@torch.inference_mode()
def states(body: Any, tokens: Tensor, positions: Tensor, tree_pass: AnyPass) -> Tensor:
    """[nodes] -> [nodes, width]"""
    hidden = body.embed_tokens(tokens)
    cos, sin = (
        each[0, :, None] for each in body.rotary_emb(hidden, positions[None])
    )  # [nodes, 1, head size]
    half = cos.shape[-1] // 2
    sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
    # Qwen's layers each have a window of their own, and Llama ignores any in its config.
    usual_window = body.config.sliding_window if type(body).__name__ == "MistralModel" else None

    def turned(heads: Tensor, norm: Any) -> Tensor:
        """[nodes, heads * head size] -> [heads, nodes, head size], with each pair turned by its position."""
        heads = heads.view(len(heads), -1, 2 * half)
        heads = heads if norm is None else _normed(heads, norm)
        return torch.addcmul(heads * cos, heads.roll(half, -1), sin).transpose(0, 1)

    for layer in body.layers[: body.config.num_hidden_layers]:
        attention, rows = layer.self_attn, _normed(hidden, layer.input_layernorm)
        parts, settings = attention._modules, vars(attention)
        query = turned(parts["q_proj"].forward(rows), parts.get("q_norm"))
        key = turned(parts["k_proj"].forward(rows), parts.get("k_norm"))
        value = parts["v_proj"].forward(rows).view(len(rows), -1, 2 * half).transpose(0, 1)
        window = settings.get("sliding_window", usual_window)
        mixed = tree_pass.attend(query, key, value, Scoring(attention.scaling, Reach(window), None, None))
        hidden += parts["o_proj"].forward(mixed.flatten(1))
        hidden += layer.mlp.forward(_normed(hidden, layer.post_attention_layernorm))
    return _normed(hidden, body.norm)


def _normed(rows: Tensor, norm: Any) -> Tensor:
    return functional.rms_norm(rows, rows.shape[-1:], norm.weight, norm.variance_epsilon)
