"""Seeded models and tokenizers small enough for brute force."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] | replace('u', 'b') | replace('s', 'c') }}\n"
    "{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<s>a\n{% endif %}"
)
SPECIAL = ["<pad>", "<s>", "</s>"]


def byte_tokenizer(
    template=TEMPLATE, adds_start=False, others="ĊÃ©", merges=(("a", "b"), ("Ġ", "a"), ("c", "c"))
):
    """Letters, a space, a line break, the two halves of é, and merges that make some lists unpasteable."""
    names = [*SPECIAL, "a", "b", "c", "Ġ", *others, *map("".join, merges)]
    backend = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, list(merges)))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    if adds_start:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return wrapped(backend, template)


def piece_tokenizer(template="<s>c {{ messages[0].content }} c</s>"):
    """In the SentencePiece style: a word's first token holds the space before it."""
    merges = [("▁", "a"), ("▁", "b"), ("▁", "c")]
    names = [*SPECIAL, "<0xC3>", "<0xA9>", "<0x0A>", "a", "b", "c", "▁", *map("".join, merges)]
    backend = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return wrapped(backend, template)


def wrapped(backend, template):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 32}
_HEADS = {**_GROUPED, "head_dim": 8}
_WINDOWS = {**_HEADS, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
_HYBRID = {**_GROUPED, "layer_types": ["linear_attention", "full_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_DELTA = {
    **_HYBRID,
    "head_dim": 8,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
_SCAN = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
ARCHITECTURES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 32},
    "gemma2": {
        **_GROUPED,
        "head_dim": 8,
        "sliding_window": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 8.0,
    },
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"]},
    "jamba": {
        **_GROUPED,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 1,
        "use_mamba_kernels": False,
    },
    "bloom": {},
    "openai-gpt": {},
    "qwen3": _HEADS,
    "olmo2": _GROUPED,
    "mistral": {**_HEADS, "sliding_window": 4},
    "gemma3_text": _WINDOWS,
    "gemma4_text": {
        **_WINDOWS,
        "num_hidden_layers": 4,
        "layer_types": _WINDOWS["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 4,
        "final_logit_softcapping": 8.0,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "mixtral": {**_GROUPED, "num_local_experts": 4},
    "qwen3_moe": {**_HEADS, **_EXPERTS, "num_experts": 4},
    "gpt_oss": {**_WINDOWS, "num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": {
        **_HEADS,
        "intermediate_size_mlp": 32,
        "num_local_experts": 2,
        "no_rope_layers": [1, 0],
        "attention_chunk_size": 5,
        "floor_scale": 4,
    },
    "qwen3_5_text": _DELTA,
    "qwen3_next": {**_DELTA, **_EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 16},
    "mamba": {"state_size": 4},
    "falcon_mamba": {"state_size": 4},
    "mamba2": {"num_heads": 4, "head_dim": 16, "state_size": 4, "n_groups": 1, "chunk_size": 8},
    "granitemoehybrid": {**_HYBRID, **_SCAN, "num_local_experts": 4, "shared_intermediate_size": 16},
    "falcon_h1": {**_GROUPED, **_SCAN, "mamba_d_ssm": 32, "lm_head_multiplier": 0.5},
    "nemotron_h": {
        **_HEADS,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "mlp"],
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "ssm_state_size": 4,
        "n_groups": 1,
        "chunk_size": 8,
    },
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
_TOWER = {**_VISION, "num_hidden_layers": 1, "num_attention_heads": 1}
WRAPPERS = {  # each one's text model, and its vision tower
    "mistral3": ("mistral", {**_TOWER, "image_size": 4}),
    "gemma3": ("gemma3_text", {**_TOWER, "image_size": 32}),
    "gemma4": (
        "gemma4_text",
        {**_TOWER, "num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
    ),
    "qwen3_5": ("qwen3_5_text", {**_VISION, "depth": 1, "num_heads": 1, "out_hidden_size": 32}),
    "llama4": (
        "llama4_text",
        {
            **_TOWER,
            "image_size": 4,
            "vision_output_dim": 8,
            "projector_input_dim": 8,
            "projector_output_dim": 8,
        },
    ),
}
ATTENTION_ONLY = ["llama", "qwen2", "gpt2", "gpt_neox", "gemma2", "gpt_oss", "llama4_text"]


def network(architecture="llama", seed=0, **changes):
    settings = {
        "vocab_size": 13,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 96,
        "initializer_range": 0.3,  # large, so that the output depends on the prompt
        "tie_word_embeddings": False,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    text, vision = WRAPPERS.get(architecture, (architecture, None))
    settings = settings | ARCHITECTURES[text] | changes
    if text == "gemma4_text":
        settings["vocab_size_per_layer_input"] = settings["vocab_size"]
    config, maker = transformers.AutoConfig.for_model(text, **settings), transformers.AutoModelForCausalLM
    if vision:
        config = transformers.AutoConfig.for_model(
            architecture, text_config=config, vision_config=dict(vision), tie_word_embeddings=False
        )
        maker = transformers.AutoModelForImageTextToText
    torch.manual_seed(seed)
    return maker.from_config(config).eval()


def any_text_tokenizer(template=TEMPLATE, words=()):
    """One token for each byte, so that any text can be spelled."""
    names = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens(list(words))
    return wrapped(backend, template)
