"""Check this machine's fast paths against the plain one, and print their rates. Nothing is downloaded.

python benchmarks/gpu_check.py [--device cuda:1]

The model has seeded random weights: on a GPU in the default model's shape, and on a CPU much smaller.
The exit code is 1 if a check fails.
"""

import argparse
import copy
import random
import string
import sys
import time

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tersest
from tersest.models.reductions import keep, winners
from tersest.options.models import ModelOptions
from tersest.session.loading import load_model

TEMPLATE = "<s>You are a model with random weights.</s><s>{{ messages[0].content }}</s><s>So:\n"


def random_model(device):
    layers, width, heads, size = (2, 256, 4, 600) if device.type == "cpu" else (30, 576, 9, 49152)
    draw = random.Random(0)
    words = ("".join(draw.choices(string.ascii_letters, k=draw.randint(2, 6))) for _ in range(4 * size))
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = ["Ġ", "Ċ", *map(chr, range(33, 127))]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(words, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_attention_heads=heads,
        num_key_value_heads=heads // 3,
        initializer_range=width**-0.5,  # so that the output depends on the prompt
        bos_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval(), tokenizer


def branching(count, size, seed):
    draw, sequences = random.Random(seed), [(0,)]
    for _ in range(count):
        stem = draw.choice(sequences)[: draw.randint(1, 40)]
        sequences.append(stem + tuple(draw.randrange(size) for _ in range(draw.randint(4, 24))))
    return sequences[1:]


def worst_margin_error(model, sequences, detail):
    network, worst = model.plain.network, 0.0
    for sequence, rows in zip(
        sequences, model.read(sequences, [4] * len(sequences), keep, detail), strict=True
    ):
        with torch.no_grad():
            true = network(torch.tensor([sequence], device=network.device)).logits[0, -4:]
        errors = torch.stack(rows) - true
        worst = max(worst, float((errors.amax(-1) - errors.amin(-1)).max()))
    return worst


def checks(pair, on_cpu):
    """Each check's name, whether it passed, and what was seen."""
    model = load_model(ModelOptions.parse(model=pair)).model
    sequences = branching(48, len(pair[1]), seed=0)
    yield "engine", model.engine == "tree", model.notice or "the prefix tree runs"
    error = worst_margin_error(model, sequences, "whole")
    yield "float32 margins", error <= model.tolerance, f"off by {error:.1e}, within {model.tolerance:.1e}"
    if bound := model.screening_bound:
        error = worst_margin_error(model, sequences, "ranking")
        yield "16-bit margins", error <= bound, f"off by {error:.2g}, within {bound:.2g}"
    else:
        yield "16-bit margins", True, "not used to refute: the device lacks them, or they err too much"

    request = sequences[0], range(1, 4), sequences[1][1:]
    here, there = (
        each.swap_gains(*request).cpu()
        for each in (model, load_model(ModelOptions.parse(model=on_cpu)).model)
    )
    error = float((here - there).abs().max() / there.abs().max())
    yield "gradient", error < 1e-2, f"off the CPU's by {error:.1e} of its largest value"

    options = {"model": pair, "max_output": 6, "rho": 1, "match": "prefix", "no_cache": True}
    text = tersest.check("a", model=pair, max_output=6).output
    found = [
        tersest.find(text, **options, sweep_only=True, max_length=1, witnesses=1000, time=3600, **how)
        for how in ({}, {"engine": "padded", "precision": "full"})
    ]
    fast, slow = (([w.prompt for w in each.witnesses], each.ruled_out[1].prompts) for each in found)
    same = (sorted(fast[0]), fast[1]) == (sorted(slow[0]), slow[1])
    yield (
        "sweep",
        same and "a" in fast[0],
        f"{fast[1]:,} prompts refuted, and {slow[1]:,} by stock transformers",
    )
    yield "verify", tersest.verify(found[0], model=pair).passed, "the witnesses replay on the plain path"


def rates(pair, seconds):
    texts = [tersest.check(letter, model=pair, max_output=12).output for letter in string.ascii_letters[:32]]
    halves = load_model(ModelOptions.parse(model=pair)).model.engines.coarse
    for precision in ("full", "mixed") if halves else ("full",):
        options = {"model": pair, "precision": precision, "rho": 1, "no_cache": True}
        result = tersest.find("No short prompt gives this text.", **options, sweep_only=True, time=seconds)
        rate = sum(level.prompts for level in result.ruled_out) / result.spent.seconds
        yield f"sweep, {precision}", f"{rate:,.0f} prompts/s"

        model = load_model(ModelOptions.parse(model=pair, precision=precision)).model
        started, seed = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            sequences = branching(512, len(pair[1]), seed := seed + 1)
            list(model.read(sequences, [4] * len(sequences), winners, "ranking"))
        yield (
            f"scoring, {precision}",
            f"{model.meter.tokens / (time.perf_counter() - started):,.0f} positions/s",
        )

        result = tersest.audit(
            texts[: model.jobs_at_once // 4], **options, no_sweep=True, budget=150 * seconds
        )
        spent = result.summaries[0].spent
        yield f"audit, {precision}", f"{spent.model_tokens / spent.seconds:,.0f} positions/s"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, help="default: the GPU if there is one")
    best = torch.accelerator.current_accelerator(check_available=True)
    device = parser.parse_args().device or best or torch.device("cpu")
    network, tokenizer = random_model(device)
    pair = copy.deepcopy(network).to(device), tokenizer
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}, {network.num_parameters() / 1e6:.0f}M random weights")
    failures = 0
    for check, passed, seen in checks(pair, (network, tokenizer)):
        print(f"{'ok' if passed else 'FAILED':<8}{check:<18}{seen}", flush=True)
        failures += not passed
    for work, rate in rates(pair, seconds=1 if device.type == "cpu" else 10):
        print(f"{'rate':<8}{work:<18}{rate}", flush=True)
    if device.type == "cpu":
        print("This was the CPU's path. It says nothing of CUDA or MPS.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
