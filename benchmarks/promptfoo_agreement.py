"""Real promptfoo against a local llama-server, on a config and its shrunk copy, beside Tersest's verdicts.

    python benchmarks/promptfoo_agreement.py [--config FILE] [--budget 30000] [--cut sentences] [--keep DIR]

The config's provider must be at http://127.0.0.1:8080, as the example's is. Tersest runs the default model
in its own engine, and llama-server runs a float32 GGUF of it. Both programs are found as the tests find them.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
import transformers

from tersest.integrations import promptfoo
from tersest.integrations.promptfoo.commands import Suite
from tersest.options.models import DEFAULT_MODEL
from tersest.tasks.task import Task

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import promptfoo_cli  # noqa: E402
from servers import gguf_file, llama  # noqa: E402


def verdicts(config, model):
    """Whether each test passes in `certify`, in order."""
    with mock.patch.object(Task, "_keep", autospec=True, side_effect=Task._keep) as keep:
        own = promptfoo.certify(config, model=model).prompt  # it grades the empty prompt too
    graded = {row: bool(grade.passed) for (_, prompt, row, grade), _ in keep.call_args_list if prompt == own}
    return [graded[row] for row in range(len(graded))]


@torch.no_grad()
def narrowest_margin(model, turns, reply):
    """The least gap in nats between the two likeliest tokens, along promptfoo's reply."""
    network, tokenizer = model
    messages = [{"role": role or "user", "content": content} for role, content in turns]
    context = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    ids = torch.tensor([context + tokenizer.encode(reply, add_special_tokens=False)])
    top = network(ids).logits[0, len(context) - 1 :].topk(2).values
    return float((top[:, 0] - top[:, 1]).min())


def shrink(config, **options):
    result = promptfoo.shrink(config, **options)
    print(result.prompt, *result.notices, sep="\n")
    print(f"{result.original_tokens} -> {result.tokens} tokens. Held out: {result.change}")
    print(f"Certificate: {result.certificate.lower:.3f}. Spent: {result.spent}", flush=True)


def compare(config, url, model):
    ours, suite = verdicts(config, model), Suite(config, None, {})
    served = config.with_stem(f"{config.stem}.served")
    served.write_text(config.read_text().replace("http://127.0.0.1:8080", url))
    rows, same, margins = promptfoo_cli.evaluate(served), 0, []
    for case, passed, row in zip(suite.table.groups["data"], ours, rows, strict=True):
        same += passed == row["success"]
        reply = row["response"]["output"]
        if passed != row["success"]:
            margins.append(narrowest_margin(model, suite.prompt.sent(case.variables), reply))
            print(f"  {case.place}: ours {passed}, margin {margins[-1]:.4f} nats, reply {reply!r}")
    print(
        f"{config.name}: promptfoo passes {sum(row['success'] for row in rows)} of {len(rows)}, "
        f"Tersest {sum(ours)}. The same verdict on {same}.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", type=Path, default=ROOT / "examples/promptfoo/promptfooconfig.yaml")
    parser.add_argument("--budget", type=int, default=30000)
    parser.add_argument("--cut", default="sentences")
    parser.add_argument(
        "--keep", type=Path, help="keep the shrunk config in this folder, or reuse the one there"
    )
    asked = parser.parse_args()
    network = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    model = network, transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(
            asked.config.parent, asked.keep or Path(scratch, "config"), dirs_exist_ok=True
        )
        original, short = folder / asked.config.name, folder / f"short{asked.config.suffix}"
        if not short.exists():
            shrink(original, output=short, model=model, budget=asked.budget, cut=asked.cut)
        gguf = gguf_file.write(Path(scratch, "model.gguf"), *model, DEFAULT_MODEL, splitter="smollm")
        with llama.serve(gguf, slots=4, context=512) as url:
            for config in (original, short):
                compare(config, url, model)


if __name__ == "__main__":
    main()
