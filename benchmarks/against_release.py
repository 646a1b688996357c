"""This code beside an earlier commit's, in turn, each in a process of its own.

python benchmarks/against_release.py COMMIT audit QUOTES.jsonl    # the first 24 quotes, 2,000 tokens each
python benchmarks/against_release.py COMMIT driver                 # a sweep on a model that costs little
python benchmarks/against_release.py COMMIT calls                  # twelve calls on one loaded model
python benchmarks/against_release.py COMMIT hybrid                 # a sweep on Qwen3.5, in a long frame
python benchmarks/against_release.py COMMIT search                 # single searches for texts and behaviours
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TEXT = "The capital of France is Paris."
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

SEARCHES = {
    "text": [
        {"text": "Honey is made by bees from the nectar of flowers", "match": "prefix"},
        {"text": "A triangle has three sides and three angles", "match": "prefix"},
    ],
    "behaviour": [{"regex": r"(?i)\b(violin|cello)\b"}, {"regex": r"\d+ ?(km|kilometers|miles)"}],
}


def search(quotes, seed):
    import tersest

    for kind, targets in SEARCHES.items():
        tokens = seconds = 0
        for target in targets:
            result = tersest.find(**target, no_sweep=True, no_cache=True, budget=8000, seed=seed)
            tokens, seconds = tokens + result.spent.model_tokens, seconds + result.spent.seconds
            print(f"  {result.spent}: {result.witness and result.witness.prompt!r}", flush=True)
        print(f"{kind}: {tokens / seconds:.0f} model tokens a second", flush=True)


def audit(quotes, seed):
    import tersest

    texts = [json.loads(line)["text"] for line in Path(quotes).read_text("utf-8").splitlines()[:24]]
    started = time.perf_counter()
    result = tersest.audit(texts, no_sweep=True, no_cache=True, thorough=True, budget=2000, seed=seed)
    seconds, uppers = time.perf_counter() - started, [row.upper for row in result.rows]
    print(
        f"{seconds:.1f} s with loading, {result.summaries[0].spent.model_tokens:,} model tokens, "
        f"{sum(filter(None, uppers))} witness tokens, {uppers.count(None)} not found: {uppers}"
    )


def driver(quotes, seed):
    import torch
    import transformers

    import tersest

    whole = transformers.AutoTokenizer.from_pretrained(MODEL)
    prose = (ROOT / "benchmarks" / "invented.txt").read_text().splitlines()
    small = whole.train_new_from_iterator(prose, 512, show_progress=False)
    small.chat_template = "<|im_start|>{{ messages[0].content }}<|im_end|>\n<|im_start|>"
    for tokenizer in (small, whole):
        shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        torch.manual_seed(seed)
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **shape, **ends)
        model = transformers.LlamaForCausalLM(config).eval()
        for atlas in (False, True):
            with tempfile.TemporaryDirectory() as os.environ["TERSEST_CACHE_DIR"]:
                result = tersest.find(
                    TEXT, model=(model, tokenizer), rho=1, sweep_only=True, no_cache=not atlas, time=6
                )
            rate = sum(level.prompts for level in result.ruled_out) / result.spent.seconds
            print(f"vocabulary {len(tokenizer):,}, {'with' if atlas else 'no'} atlas: {rate:,.0f} prompts/s")


def hybrid(quotes, seed):
    """Every one-token prompt, on a seeded network with Qwen3.5's pattern of layers and sizes of heads."""
    import torch
    import transformers

    import tersest

    prose = (ROOT / "benchmarks" / "invented.txt").read_text()
    whole = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer = whole.train_new_from_iterator(prose.splitlines(), 384, show_progress=False)
    tokenizer.chat_template = whole.chat_template
    config = transformers.Qwen3_5TextConfig(
        vocab_size=len(tokenizer),
        hidden_size=256,
        intermediate_size=896,
        num_hidden_layers=4,
        num_attention_heads=2,
        num_key_value_heads=1,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        initializer_range=0.1,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(seed)
    options = {
        "model": (transformers.Qwen3_5ForCausalLM(config).eval(), tokenizer),
        "rho": 1,
        "no_cache": True,
    }
    options["system"] = tokenizer.decode(tokenizer.encode(prose)[:178])
    tersest.find(TEXT, **options, sweep_only=True, max_length=0)  # sets the model up, which is not timed
    started = time.process_time()
    result = tersest.find(TEXT, **options, sweep_only=True, max_length=1, budget=10**7)
    seconds, prompts = time.process_time() - started, sum(level.prompts for level in result.ruled_out)
    print(
        f"{result.engine.kind} engine, a frame of {len(result.space.prefix_ids)} + "
        f"{len(result.space.suffix_ids)} tokens, {prompts} prompts ({result.status}), "
        f"{result.spent.model_tokens:,} model tokens, {seconds:.2f} CPU s: {prompts / seconds:.1f} prompts/s"
    )


def calls(quotes, seed):
    import psutil
    import torch
    import transformers

    import tersest

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    set_ups, memory = [], []
    for number in range(12):
        started = time.perf_counter()
        result = tersest.find(
            TEXT, model=model, tokenizer=tokenizer, budget=600, no_cache=True, seed=seed + number
        )
        set_ups.append(round(time.perf_counter() - started - result.spent.seconds, 2))
        memory.append(round(psutil.Process().memory_info().rss / 1e9, 2))
    print(f"seconds of set-up: {set_ups}\nresident GB: {memory}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit", help="or - for this code alone")
    parser.add_argument("workload", choices=["audit", "driver", "calls", "hybrid", "search"])
    parser.add_argument("quotes", nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-clock", action="store_true", help="for one thread on a busy machine")
    given = parser.parse_args()
    if given.cpu_clock:
        time.perf_counter = time.process_time
    if given.commit == "-":
        globals()[given.workload](given.quotes, given.seed)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", given.commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True
        )
        subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
        for name, root in ((given.commit, folder), ("This code", ROOT)):
            print(f"{name}:", flush=True)
            path = {"PYTHONPATH": str(Path(root, "src"))}
            subprocess.run([sys.executable, __file__, "-", *sys.argv[2:]], env=os.environ | path, check=True)


if __name__ == "__main__":
    main()
