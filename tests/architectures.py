"""The table in docs/models.md, from what each tiny network does when loaded. Run this file to rewrite it."""

import tempfile
from functools import cache
from pathlib import Path

import tiny

from tersest.options.models import ModelOptions
from tersest.session.loading import load_model

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
HEADER = "| Architecture | `model_type` | Path | Gradient |\n|---|---|---|---|\n"
TITLES = {
    "llama": "Llama 1 to 3, SmolLM2",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "olmo2": "OLMo 2",
    "gpt2": "GPT-2",
    "gpt_neox": "Pythia",
    "gpt_neo": "GPT-Neo",
    "mistral": "Mistral",
    "mistral3": "Mistral 3, with vision",
    "gemma2": "Gemma 2",
    "gemma3_text": "Gemma 3",
    "gemma3": "Gemma 3, with vision",
    "gemma4_text": "Gemma 4",
    "gemma4": "Gemma 4, with vision",
    "mixtral": "Mixtral",
    "qwen3_moe": "Qwen3 MoE",
    "gpt_oss": "gpt-oss",
    "llama4_text": "Llama 4",
    "llama4": "Llama 4, with vision",
    "qwen3_5_text": "Qwen3.5",
    "qwen3_5": "Qwen3.5, with vision",
    "qwen3_next": "Qwen3-Next",
    "lfm2": "LFM2",
    "mamba": "Mamba",
    "mamba2": "Mamba 2",
    "falcon_mamba": "Falcon Mamba",
    "jamba": "Jamba",
    "granitemoehybrid": "Granite 4 hybrid",
    "falcon_h1": "Falcon-H1",
    "nemotron_h": "Nemotron-H",
    "bloom": "BLOOM",
    "openai-gpt": "GPT-1",
}


@cache
def loaded(name):
    """The network, and what loading its folder gives."""
    network = tiny.network(name)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        network.save_pretrained(folder)
        return network, load_model(ModelOptions(model=folder, tokenizer=tiny.byte_tokenizer()))


def row(name):
    model = loaded(name)[1].model
    return f"| {TITLES[name]} | `{name}` | {model.engine} | {'yes' if model.has_gradients else 'no'} |"


def around_the_rows():
    before, rest = PAGE.read_text("utf-8").split(HEADER)
    rows, after = rest.split("\n\n", 1)
    return before, rows.splitlines(), after


if __name__ == "__main__":
    before, _, after = around_the_rows()
    PAGE.write_text(before + HEADER + "\n".join(map(row, TITLES)) + "\n\n" + after, "utf-8")
