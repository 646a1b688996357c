"""Write a llama-architecture model as a float32 GGUF: `python tests/servers/gguf_file.py OUT [MODEL]`."""

import json
import sys
from pathlib import Path

import gguf
import torch
import transformers

from tersest.options.models import DEFAULT_MODEL


def write_pretrained(path, name=DEFAULT_MODEL):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return write(path, model, transformers.AutoTokenizer.from_pretrained(name), name, splitter="smollm")


def write(path, model, tokenizer, name="tiny", splitter="gpt-2"):
    """The tokenizer must be a byte-level BPE; `splitter` is llama.cpp's name for its pre-tokenizer."""
    config = model.config
    if config.model_type != "llama" or config.vocab_size != len(tokenizer):
        raise ValueError("Only a llama with one logit for each token can be written.")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_shape(writer, config)
    _add_tokenizer(writer, tokenizer, splitter)
    _add_weights(writer, model)
    return _finish(writer, path)


def write_lora(path, model):
    """A seeded LoRA of rank 1 on the first layer's output projection."""
    writer, size = gguf.GGUFWriter(path, "llama"), model.config.hidden_size
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    for half, shape in (("a", (1, size)), ("b", (size, 1))):
        rows = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{half}", rows.numpy())
    return _finish(writer, path)


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def _add_shape(writer, config):
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_tokenizer(writer, tokenizer, splitter):
    kinds = [gguf.TokenType.NORMAL] * len(tokenizer)
    for token, added in tokenizer.added_tokens_decoder.items():
        kinds[token] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types(kinds)
    # llama.cpp wants at least one merge. No byte is spelled with these letters, so this one never applies.
    writer.add_token_merges([" ".join(pair) for pair in merges] or ["ж ж"])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer.encode("")[:1] == [tokenizer.bos_token_id])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _add_weights(writer, model):
    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():  # a tied output layer is left out, as llama.cpp expects
        rows = parameter.detach().float()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
            rows = rows.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), rows.contiguous().numpy())


if __name__ == "__main__":
    print(write_pretrained(*sys.argv[1:]))
