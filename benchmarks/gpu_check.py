"""Check this machine's fast paths against the plain one in each number format, and print their rates.

python benchmarks/gpu_check.py [--device cuda:1] [--layers 8] [--format float32 nf4]

The weights are seeded and random, so no model is downloaded. On a GPU they have the shape of an 8B model with
a vocabulary of 128,000, which takes 17 GB in the temporary folder and about 30 on the card. On a CPU the
shape is small, and the waits and rows of a pass are counted as a GPU would have them. A format whose library
is missing is skipped. The exit code is 1 if a check fails.
"""

import argparse
import gc
import importlib.util
import random
import string
import sys
import tempfile
import time
from typing import NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tersest
from tersest.models import baselines, narrow
from tersest.models.engine import split_products
from tersest.models.matrix_limit import Crossings
from tersest.models.reductions import keep
from tersest.options.models import SpaceOptions
from tersest.search.target_problem import TargetProblem
from tersest.session.spaces import open_space
from tersest.targets.text import Prefix

TEMPLATE = "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}<s>So:\n"
UNREACHABLE = "No short prompt gives this text."
MOST_SECONDS = 20
"""For each timed run."""
MOST_WAITS = 1.25
"""A pass of the tree has one. The rest is for the spot checks."""


class Shape(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int
    vocabulary: int
    frame: int
    budget: int
    """Positions for each timed run."""


LARGE, SMALL = Shape(32, 4096, 14336, 32, 128_000, 1000, 200_000), Shape(2, 256, 512, 8, 4000, 200, 6000)
FORMATS = {  # the library that each needs, and what its results must say
    "float32": (None, "float32", None),
    "bfloat16": (None, "bfloat16", None),
    "nf4": ("bitsandbytes", "bfloat16", "bitsandbytes nf4"),
    "torchao": ("torchao", "bfloat16", "torchao Int8Tensor"),
    "mxfp4": ("triton", "bfloat16", "mxfp4"),
}


def random_tokenizer(size):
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
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def publish(folder, architecture, shape, tokenizer, device, **settings):
    """A checkpoint in bfloat16, as models are published."""
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.inner,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads // 4,
        initializer_range=shape.width**-0.5,  # so that the output depends on the prompt
        bos_token_id=0,
        eos_token_id=1,
        **settings,
    )
    torch.manual_seed(0)
    with device:
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def load(name, folder, shape, tokenizer, device):
    """The options that give Tersest the model. It is loaded only once, so float32 is asked of 16 bits."""
    settings = {"device_map": {"": device}, "dtype": torch.bfloat16, "use_kernels": False}
    if name == "nf4":
        settings["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
    elif name == "torchao":
        from torchao.quantization import Int8WeightOnlyConfig

        settings["quantization_config"] = transformers.TorchAoConfig(Int8WeightOnlyConfig())
    elif name == "mxfp4":  # only gpt-oss has it. Its layers are those of the 20B model, but fewer
        folder, settings["quantization_config"] = f"{folder}/gpt-oss", transformers.Mxfp4Config()
        experts = shape._replace(layers=4, width=2880, inner=2880, heads=64)
        publish(folder, "gpt_oss", experts, tokenizer, device, num_local_experts=32)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, **settings)
    return {"model": (network, tokenizer), "dtype": FORMATS[name][1], "rho": 1}


def worst_margin_error(model, sequences, detail):
    found = model.read(sequences, [4] * len(sequences), keep, detail)
    true = model.plain.read_each(model.meter, sequences, [4] * len(sequences), keep)
    errors = torch.cat([torch.stack(own) - torch.stack(due) for own, due in zip(found, true, strict=True)])
    return float((errors.amax(-1) - errors.amin(-1)).max())


def checks(name, options, shape):
    """Each check's name, whether it passed, and what was seen."""
    _, space = open_space(SpaceOptions.parse(**options))
    model, draw = space.model, random.Random(0)
    yield "engine", model.engine == "tree", model.notice or "the prefix tree runs"
    named = model.info.dtype, model.info.quantisation
    yield "format", named == FORMATS[name][1:], ", ".join(filter(None, named))
    if name == "float32":
        splits = split_products.works_on(model.plain.device, torch.bfloat16)
        how = "split products on tensor cores" if splits else "widened in blocks"
        yield "weights", narrow.is_narrow(model.plain.network), f"held in 16 bits, {how}"

    words = ("".join(draw.choices(string.ascii_letters, k=draw.randint(1, 8))) for _ in range(32))
    prompts = list(dict.fromkeys(filter(None, map(space.frame.tokens, words))))
    text = tersest.check(space.frame.text(prompts[0]), **options, max_output=3).output
    problem = TargetProblem(space, Prefix(text), max_output=8)
    fast = {each.prompt: each.verdict for step in problem.decide(prompts) for each in step}
    plain = {prompt: problem.replay(space.frame.text(prompt)).reading.verdict for prompt in prompts}
    yield "verdicts", fast == plain, f"{len(prompts)} prompts, against their replays"

    sequences = [space.frame.context(prompt) for prompt in prompts]
    error = worst_margin_error(model, sequences, "whole")
    yield "margins", error <= model.tolerance, f"off by {error:.2g}, within {model.tolerance:.2g}"
    if bound := model.screening_bound:
        error = worst_margin_error(model, sequences, "ranking")
        yield "16-bit margins", error <= bound, f"off by {error:.2g}, within {bound:.2g}"
    if model.has_gradients:
        gains = model.swap_gains(sequences[0], space.span(prompts[0]), prompts[1])
        yield "gradient", bool(gains.isfinite().all() and gains.any()), "finite"

    result = tersest.find(UNREACHABLE, **options, sweep_only=True, budget=shape.budget, no_cache=True)
    yield "sweep", result.lower > 0, f"{sum(level.prompts for level in result.ruled_out):,} prompts refuted"
    problem = TargetProblem(space, Prefix(UNREACHABLE), max_output=8)
    with Crossings() as crossed:
        list(problem.decide((token,) for token in range(2, 2 + shape.budget // 2)))
    waits, rows = crossed.waits / crossed.passes, crossed.positions / crossed.passes
    yield "waits", waits <= MOST_WAITS, f"{waits:.2f} a pass"
    engine = model.engines.exact
    if engine:
        yield "passes", rows >= engine.batch_positions / 4, f"{rows:,.0f} of {engine.batch_positions:,} rows"
        yield "head", engine.head.rows_at_once >= 48, f"{engine.head.rows_at_once:,} rows at once"
    yield "verify", tersest.verify(result, model=options["model"], dtype=options["dtype"]).passed, "it holds"


def rates(name, options, shape):
    for job, budget in (("sweep_only", shape.budget), ("no_sweep", shape.budget // 2)):
        limits = {"budget": budget, "time": MOST_SECONDS}
        result = tersest.find(UNREACHABLE, **options, **{job: True}, **limits, no_cache=True)
        seconds, prompts = result.spent.seconds, sum(level.prompts for level in result.ruled_out)
        rate = f"{result.spent.model_tokens / seconds:,.0f} positions/s"
        yield ("sweep", f"{rate}, {prompts / seconds:,.0f} prompts/s") if prompts else ("search", rate)
    if name == "bfloat16":
        _, space = open_space(SpaceOptions.parse(**options))
        contexts = [space.frame.context((token,)) for token in range(2, 2 + shape.budget // 200)]
        wanted, started = tuple(space.vocabulary.spell(UNREACHABLE)), time.perf_counter()
        baselines.teacher_force(space.model.plain, contexts, len(space.frame.prefix), wanted, 32)
        yield "teacher forcing", f"{len(contexts) / (time.perf_counter() - started):,.0f} prompts/s"


def run(name, options, shape, device):
    """Prints its lines, and says how many checks failed."""
    failures, ids = 0, random.Random(1).choices(range(100, shape.vocabulary), k=shape.frame)
    tokenizer = options["model"][1]
    system = tokenizer.decode(tokenizer.encode(tokenizer.decode(ids))[: shape.frame])
    for check, passed, seen in checks(name, options | {"system": system}, shape):
        print(f"{'ok' if passed else 'FAILED':<9}{name:<10}{check:<30}{seen}", flush=True)
        failures += not passed
    frames = {"long frame": {"system": system}} | ({"short frame": {}} if device.type != "cpu" else {})
    for frame, conversation in frames.items():
        for work, rate in rates(name, options | conversation, shape):
            print(f"{'rate':<9}{name:<10}{f'{work}, {frame}':<30}{rate}", flush=True)
    if device.type == "cuda":
        print(f"{'peak':<9}{name:<40}{torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB")
    return failures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, help="default: the GPU if there is one")
    parser.add_argument("--layers", type=int, help="fewer than 32, for a small card")
    parser.add_argument("--format", nargs="+", choices=FORMATS, default=list(FORMATS))
    args = parser.parse_args()
    device = args.device or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    shape = SMALL if device.type == "cpu" else LARGE
    shape, failures = shape._replace(layers=args.layers or shape.layers), 0
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, torch.__version__, shape)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        publish(folder, "llama", shape, tokenizer := random_tokenizer(shape.vocabulary), device)
        for name in args.format:
            library = FORMATS[name][0]
            if name == "mxfp4" and device.type != "cuda":
                print(f"{'skipped':<9}{name:<10}its kernels need a GPU")
            elif library and not importlib.util.find_spec(library):
                print(f"{'skipped':<9}{name:<10}pip install {library}")
            else:
                gc.collect(), gc.collect()  # the last model, and then the engines that were kept for it
                if device.type == "cuda":
                    torch.cuda.reset_peak_memory_stats(device)
                failures += run(name, load(name, folder, shape, tokenizer, device), shape, device)
    if device.type == "cpu":
        print("This was the CPU's path. It says nothing of the speed or the kernels of a GPU.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
