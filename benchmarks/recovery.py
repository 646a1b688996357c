"""Whether `recover` guesses a prompt that explains a sampled reply as well as its true cause does.

python benchmarks/recovery.py CAUSES.jsonl [--rows N ...] [--budget N]

A row gives its "cause", or its "planted" prompt. Stock transformers samples each reply, and scores the cause
and the first guess.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tersest.api.recover import run_recover
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.options.recover import RecoverOptions
from tersest.session.loading import load_model

TEMPERATURE, REPLY_TOKENS, AT_ONCE = 0.7, 64, 6
ROUNDING = 1e-3
MARK = "\0"


class Stock:
    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        turns = [{"role": "user", "content": MARK}]
        frame = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        self.before, self.after = map(self.ids, frame.split(MARK))

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def sample(self, prompt, seed):
        torch.manual_seed(seed)
        context = torch.tensor([self.before + self.ids(prompt) + self.after])
        settings = {"temperature": TEMPERATURE, "top_k": 0, "top_p": 1.0, "max_new_tokens": REPLY_TOKENS}
        written = self.model.generate(context, do_sample=True, **settings)[0, context.shape[1] :]
        return self.tokenizer.decode(written, skip_special_tokens=True).strip()

    @torch.no_grad()
    def score(self, prompt, reply):
        """log P(prompt and the token that closes its turn) + log P(reply | prompt)"""
        asked, answered = self.ids(prompt), self.ids(reply)
        ids = torch.tensor(self.before + asked + self.after + answered)
        logs = self.model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        return float(logs[len(self.before) - 1 :][: len(asked) + 1].sum() + logs[-len(answered) :].sum())


def guess(loaded, cause, reply, options):
    return cause, reply, run_recover(reply, options, loaded.for_job(Meter())).guesses[0].prompt


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", help="row numbers, from 0")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--budget", type=int, default=12000)
    given = parser.parse_args()

    rows = [json.loads(text) for text in given.causes.read_text(encoding="utf-8").splitlines()]
    causes = {n: rows[n].get("cause") or rows[n]["planted"] for n in given.rows or range(len(rows))}
    stock, loaded = Stock(given.model), load_model(ModelOptions.parse(model=given.model), Meter())
    options, matched, exact = RecoverOptions.parse(budget=given.budget), 0, 0
    jobs = [partial(guess, loaded, cause, stock.sample(cause, n), options) for n, cause in causes.items()]
    for cause, reply, first in side_by_side(jobs, AT_ONCE):
        ours, true = stock.score(first, reply), stock.score(cause, reply)
        matched, exact = matched + (ours >= true - ROUNDING), exact + (first == cause)
        print(f"{cause!r} {true:.1f}: {first!r} {ours:.1f}", flush=True)
    print(f"The first guess scores as high as the cause for {matched} of {len(jobs)}, and is it for {exact}.")


if __name__ == "__main__":
    main()
