"""Shrink an overgrown system prompt, and grade the written file with stock transformers beside LLMLingua-2.

python benchmarks/shrink_quality.py TASKS PROMPT OUT [--budget N] [--model NAME] [--no-rivals]

TASKS holds NAME.train.jsonl and NAME.test.jsonl, where NAME is the stem of PROMPT, a file in
benchmarks/overgrown/. The rows of order_number are made here. OUT is a folder for the new prompt and its run.
It needs `pip install llmlingua`.
"""

import argparse
import copy
import json
import random
from functools import cache
from itertools import groupby, takewhile
from pathlib import Path
from unittest.mock import patch

import torch
from ruamel.yaml import YAML
from transformers import AutoModelForCausalLM, AutoTokenizer

import tersest

TRAINING_ROWS = 600
LONGEST_REPLY = 7
LLMLINGUA = "microsoft/llmlingua-2-xlm-roberta-large-meetingbank"
ORDER_MESSAGES = (
    "Has order {} shipped yet?",
    "Please cancel {}.",
    "Order {} came without the lamp.",
    "I was charged twice for {}.",
    "Can I return order {}?",
    "Only 3 pots were in parcel {}.",
    "{} is late again!",
    "Hi, any news on {}?",
    "Send the invoice for order {}.",
    "I paid $40 for {} and it is damaged.",
    "Change the address on {}, please.",
    "Why was order {} cancelled?",
)


def read_rows(tasks, name):
    """For training and for the test. No query is in both."""
    if name == "order_number":
        draw = random.Random(0)
        numbers = map(str, draw.sample(range(10000, 100000), 700))
        rows = [{"query": draw.choice(ORDER_MESSAGES).format(each), "answer": each} for each in numbers]
        return rows[100:], rows[:100]
    train, test = (
        list(map(json.loads, (tasks / f"{name}.{part}.jsonl").read_text().splitlines()))
        for part in ("train", "test")
    )
    queries = {row["query"] for row in test}
    return [row for row in train if row["query"] not in queries][:TRAINING_ROWS], test


def read_turns(path):
    """As an application would, without Tersest."""
    if path.suffix != ".txt":  # JSON is YAML too
        return YAML(typ="safe").load(path)
    return [{"role": "system", "content": path.read_text()}, {"role": "user", "content": "{{ query }}"}]


class Stock:
    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def context(self, turns, query):
        filled = [turn | {"content": turn["content"].replace("{{ query }}", query)} for turn in turns]
        return self.tokenizer.apply_chat_template(filled, add_generation_prompt=True, return_dict=False)

    def length(self, turns):
        """All that is read beside the query."""
        return len(self.context(turns, ""))

    @torch.inference_mode()
    def replies(self, turns, rows, longest=LONGEST_REPLY):
        """Rows of one length go together, so nothing is padded, and all go on from one cached start."""
        contexts = [self.context(turns, row["query"]) for row in rows]
        shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*contexts, strict=False))
        start = self.model(torch.tensor([[tokens[0] for tokens in shared]]), logits_to_keep=1).past_key_values
        found = {}
        for length, group in groupby(
            sorted(range(len(rows)), key=lambda n: len(contexts[n])), lambda n: len(contexts[n])
        ):
            group = list(group)
            for batch in (group[at : at + 20] for at in range(0, len(group), 20)):
                ids, past = torch.tensor([contexts[n] for n in batch]), copy.deepcopy(start)
                past.batch_repeat_interleave(len(batch))
                outputs = self.model.generate(
                    ids,
                    attention_mask=torch.ones_like(ids),
                    cache=past,
                    do_sample=False,
                    max_new_tokens=longest,
                )
                found |= zip(
                    batch,
                    self.tokenizer.batch_decode(outputs[:, length:], skip_special_tokens=True),
                    strict=True,
                )
        return [found[number].strip() for number in range(len(rows))]

    def show(self, name, turns, rows):
        right = sum(
            reply == row["answer"] for reply, row in zip(self.replies(turns, rows), rows, strict=True)
        )
        print(
            f"{name:28} {self.length(turns):4} tokens {right:4} of {len(rows)}  {json.dumps(turns)}",
            flush=True,
        )


def rivals(original, ours, stock, forced):
    """LLMLingua-2 at the lowest rate that leaves at least as many tokens as ours has."""
    from llmlingua import PromptCompressor

    # It counts a rate in GPT-3.5's tokens, which it would download. Here the model's own are what counts.
    with patch("tiktoken.encoding_for_model", return_value=stock.tokenizer):
        compressor = PromptCompressor(LLMLINGUA, use_llmlingua2=True, device_map="cpu")
    network = compressor.model

    @cache
    def scored(ids):
        return network(input_ids=torch.tensor([ids]))

    # Its scores do not depend on the rate, so each text is read once, and without its padding.
    compressor.model = lambda input_ids, attention_mask: padded(
        scored(tuple(input_ids[attention_mask.bool()].tolist())), input_ids.shape[1]
    )

    def shortest(turns, roles):
        for percent in range(1, 101):
            rival = [
                turn | {"content": compressed(compressor, turn["content"], percent / 100, forced)}
                if turn["role"] in roles and "{{" not in turn["content"]
                else turn
                for turn in turns
            ]
            if stock.length(rival) >= stock.length(ours):
                break
        return rival

    yield "LLMLingua-2", shortest(original, ("system", "user", "assistant"))
    if examples := [turn for turn in original if turn["role"] == "assistant"]:
        # It cannot drop a turn, and is not meant for turns of a word or two.
        others = [turn for turn in ours if turn["role"] != "system"]
        yield (
            f"LLMLingua-2, our {len(others) // 2} of {len(examples)} examples",
            shortest([original[0], *others], ("system",)),
        )


def padded(output, width):
    output = copy.copy(output)
    output.logits = torch.nn.functional.pad(output.logits, (0, 0, 0, width - output.logits.shape[1]))
    return output


def compressed(compressor, text, rate, forced):
    return compressor.compress_prompt(text, rate=rate, force_tokens=forced)["compressed_prompt"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tasks", "prompt", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--budget", type=int, default=20000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--no-rivals", action="store_true")
    given = parser.parse_args()
    train, test = read_rows(given.tasks, given.prompt.stem)
    given.out.mkdir(exist_ok=True)
    written = given.out / given.prompt.name
    result = tersest.shrink(
        given.prompt,
        data=train,
        role="system",
        cut="sentences",
        cut_untested=True,
        model=given.model,
        budget=given.budget,
        output=written,
        run=given.out / given.prompt.stem,
    )
    print(
        result.model_dump_json(
            include={"original_tokens", "tokens", "searched", "change", "candidates", "spent"}
        )
    )
    print(result.certificate.model_dump_json(exclude={"conditions"}), flush=True)
    stock, original, ours = Stock(given.model), read_turns(given.prompt), read_turns(written)
    if given.prompt.suffix == ".txt":  # without the editor's last line break, as Tersest reads it
        original[0]["content"] = original[0]["content"].strip()
    stock.show("shrink", ours, test)
    if given.no_rivals:
        return
    stock.show("original", original, test)
    for forced in ([], ["\n", "?"]):  # its default, and its README's
        for name, turns in rivals(original, ours, stock, forced):
            stock.show(f"{name}, keeping {forced}", turns, test)


if __name__ == "__main__":
    main()
