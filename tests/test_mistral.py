"""Tokenizers in Mistral's own format. The tests against mistral-common are skipped without it."""

import base64
import json

import pytest
import torch
import transformers

import tersest

CONTROL = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK]"
)
PIECES = [*(bytes([byte]) for byte in range(256)), b"ab", b" a"]
NAMES = CONTROL.split()
SIZE = len(NAMES) + len(PIECES)


@pytest.fixture
def folder(tmp_path):
    config = {"pattern": r" ?\p{L}+|\s|[^\s\p{L}]", "version": "v13", "num_vocab_tokens": len(PIECES)}
    tekken = {
        "config": config | {"default_vocab_size": SIZE, "default_num_special_tokens": len(NAMES)},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(PIECES)
        ],
        "special_tokens": [
            {"rank": n, "token_str": name, "is_control": True} for n, name in enumerate(NAMES)
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.MistralConfig(vocab_size=SIZE, num_hidden_layers=1, initializer_range=0.3, **sizes)
    transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


def read(checked):
    return [*checked.space.prefix_ids, *checked.token_ids, *checked.space.suffix_ids]


def test_a_tekken_file_is_enough_and_takes_the_template_beside_it(folder):
    word = len(NAMES) + PIECES.index(b"ab")
    if not transformers.utils.is_mistral_common_available():
        bare = tersest.find("a", model=folder, budget=1)
        assert (bare.space.prefix_ids, bare.space.stop_ids) == ([1], [2])
        assert any("run as a base model" in notice for notice in bare.notices)
    (folder / "chat_template.jinja").write_text("{{ bos_token }}[INST]{{ messages[0].content }}[/INST]")
    checked = tersest.check("ab", model=folder, max_output=1)
    assert (read(checked), checked.space.reasoning.markers) == ([1, 3, word, 4], ("[THINK]", "[/THINK]"))


@pytest.mark.parametrize("loaded", [False, True])
def test_the_model_reads_what_mistral_common_gives_it(folder, loaded):
    pytest.importorskip("mistral_common")
    own = transformers.MistralCommonBackend.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    options = {"model": (network, own) if loaded else folder, "max_output": 3, "system": "Be brief."}

    def pasted(prompt):
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
        return own.apply_chat_template(turns, return_tensors="pt")["input_ids"]

    for prompt in ("ab a.", " café\n", "1"):
        assert read(tersest.check(prompt, **options)) == pasted(prompt)[0].tolist()
    outputs = (tersest.check(prompt, **options).output.strip() for prompt in "abcdefgh")
    text = next(
        output[0] for output in outputs if output[:1].isascii() and output[:1].isprintable() and output
    )
    found = tersest.find(text, **options, match="prefix", rho=1, max_length=1, sweep_only=True)
    ids = pasted(found.witness.prompt)
    output = network.generate(ids, max_new_tokens=3)[0, ids.shape[1] :]
    assert own.decode(output, skip_special_tokens=True).strip().startswith(text)
    assert tersest.verify(found, model=options["model"], full=True).passed
