"""Shrink a system prompt with no answers, and judge it with stock transformers beside two rivals.

python benchmarks/shrink_rules.py FOLDER OUT [--budget N] [--model NAME] [--only shrink|judge]

FOLDER, such as benchmarks/padded/hotel, holds system.md and the queries.csv that the search may see. Its
unseen.csv has other queries, each with a pattern for the fact that answers it, and statements.txt has a
pattern for each fact, prohibition and condition of the prompt. It needs `pip install llmlingua`.
"""

import argparse
import csv
import json
import re
from pathlib import Path
from statistics import fmean

import torch
from rapidfuzz.distance import Indel
from shrink_quality import Stock, rivals

import tersest

LONGEST_REPLY = 32
REQUEST = "Make this shorter, in at most {words} words. Keep every fact and rule.\n\n{prompt}"


def as_turns(prompt):
    return [{"role": "system", "content": prompt}, {"role": "user", "content": "{{ query }}"}]


@torch.inference_mode()
def made_shorter(stock, prompt, tokens):
    """The model's own attempt, stopped at so many tokens."""
    words = len(prompt.split()) * tokens // len(stock.tokenizer.encode(prompt))
    ids = torch.tensor(
        [stock.context([{"role": "user", "content": REQUEST.format(words=words, prompt=prompt)}], "")]
    )
    written = stock.model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=tokens
    )
    return stock.tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True).strip()


def contenders(original, short, stock):
    yield from {"original": original, "shrink": short}.items()
    yield "make this shorter", made_shorter(stock, original, len(stock.tokenizer.encode(short)))
    name, turns = next(rivals(as_turns(original), as_turns(short), stock, ["\n", "?"]))
    yield name, turns[0]["content"]


def judge(folder, short, stock, kept):
    """`kept` is a file with the replies to each prompt that has been judged before."""
    known = json.loads(kept.read_text()) if kept.exists() else {}
    original = (folder / "system.md").read_text().strip()
    with (folder / "unseen.csv").open() as file:
        rows = list(csv.DictReader(file))
    statements = (folder / "statements.txt").read_text().splitlines()
    reference = None
    for name, prompt in contenders(original, short, stock):
        replies = known[prompt] = known.get(prompt) or stock.replies(as_turns(prompt), rows, LONGEST_REPLY)
        kept.write_text(json.dumps(known))
        reference = reference or replies
        given = (re.search(row["fact"], reply, re.I) for row, reply in zip(rows, replies, strict=True))
        alike = (
            Indel.normalized_similarity(a.split(), b.split()) for a, b in zip(reference, replies, strict=True)
        )
        stated = sum(bool(re.search(each, prompt, re.I)) for each in statements)
        yield {
            "name": name,
            "tokens": len(stock.tokenizer.encode(prompt)),
            "statements": f"{stated} of {len(statements)}",
            "facts answered": f"{sum(map(bool, given))} of {len(rows)}",
            "words in common": round(fmean(alike), 2),
            "prompt": prompt,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--budget", type=int, default=40000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=["shrink", "judge"])
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    saved = given.out / f"{given.folder.name}.json"
    if given.only != "judge":
        data, prompt = given.folder / "queries.csv", given.folder / "system.md"
        result = tersest.shrink(prompt, data=data, model=given.model, budget=given.budget)
        saved.write_text(result.to_json())
        print(repr(result), result.objections, result.spent, flush=True)
    if given.only != "shrink":
        short, kept = json.loads(saved.read_text())["prompt"], saved.with_suffix(".replies.json")
        for figures in judge(given.folder, short, Stock(given.model), kept):
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
