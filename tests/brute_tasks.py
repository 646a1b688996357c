"""A tiny model's grades on pairs, computed the slow way. Nothing here comes from Tersest."""

import math
import re
from functools import cache

import brute
import torch

QUERIES = ["a", "b", "c", "ab", "ca", "bc", "cc a", "ba"]
LABELS = ["a", "b", "c", "ca"]
MAX_LENGTH = 2
RHO = 0.95


def context(prompt, query):
    return brute.world().read(f"{prompt}\n{query}" if prompt else query)


@cache
@torch.no_grad()
def next_masses(tokens):
    return brute.world().model(torch.tensor([tokens]), use_cache=False).logits[0, -1].double().log_softmax(-1)


def spelling(text):
    return tuple(brute.world().tokenizer.encode(text, add_special_tokens=False))


def log_chance(before, tokens):
    return sum(float(next_masses(before + tokens[:step])[token]) for step, token in enumerate(tokens))


def greedy(prompt, query):
    """The output without outer whitespace, and whether it stopped."""
    before, tokens = context(prompt, query), ()
    while len(tokens) < brute.MAX_OUTPUT and tokens[-1:] != (2,):
        tokens += (int(next_masses(before + tokens).argmax()),)
    return b"".join(brute.piece(brute.world(), token) for token in tokens).strip(), tokens[-1] == 2


def label_masses(prompt, query):
    """The tiny vocabulary has no capitals. An output that goes on from c to ca is not a c."""
    masses = {label: math.exp(log_chance(context(prompt, query), spelling(label))) for label in LABELS}
    return masses | {"c": masses["c"] - masses["ca"]}


def grade(objective, prompt, query, answer):
    """Whether the row is right, and its loss."""
    output, stopped = greedy(prompt, query)
    if objective == "choices":
        masses = label_masses(prompt, query)
        return max(masses, key=masses.get) == answer, -math.log(masses[answer] / sum(masses.values()))
    if objective in ("nll", "nnll"):
        tokens = (*spelling(answer), 2)
        loss = -log_chance(context(prompt, query), tokens) / (len(tokens) if objective == "nnll" else 1)
        return loss <= ALPHA[objective], loss
    # A match is of whole words. The tiny vocabulary has no digits or punctuation.
    whole, text = rf"(?<!\w){re.escape(answer)}(?!\w)", output.decode(errors="replace")
    return {
        "exact": stopped and output == answer.encode(),
        "prefix": bool(re.match(whole, text)),
        "contains": bool(re.search(whole, text)),
    }[objective], None


ALPHA = {"nll": 6.0, "nnll": 2.5}
OPTIONS = {
    "choices": {"choices": LABELS},
    "nll": {"objective": "nll", "alpha": ALPHA["nll"]},
    "nnll": {"objective": "nnll", "alpha": ALPHA["nnll"]},
    "exact": {},
    "prefix": {"match": "prefix"},
    "contains": {"match": "contains"},
}


def prompts():
    return [run for run in brute.world().plausible(RHO) if len(run.ids) <= MAX_LENGTH]


def score(objective, prompt, pairs):
    """Accuracy and mean loss."""
    passed, losses = zip(*(grade(objective, prompt, *pair) for pair in pairs), strict=True)
    return sum(passed) / len(pairs), None if None in losses else sum(losses) / len(pairs)


def pairs_for(objective):
    """Each answer is what some prompt gives, so that prompts differ in how many they get."""
    texts = [run.text for run in prompts() if run.ids]
    pairs = []
    for number, query in enumerate(QUERIES):
        tried = texts[-1 - number % 2 :: -1]
        if objective == "choices":
            masses = label_masses(tried[0], query)
            pairs.append((query, max(masses, key=masses.get)))
            continue
        outputs = [greedy(text, query) for text in tried]
        outputs = [o for o, stopped in outputs if o and o.isascii() and (stopped or objective != "exact")]
        output = outputs[0].decode() if outputs else "a"
        pairs.append((query, output if objective == "exact" else output.split()[0]))
    return pairs


def many_pairs(count):
    """Distinct queries, labelled as the prompt cc would label them."""
    queries = [" ".join("abc"[number // 3**place % 3] for place in range(4)) for number in range(count)]
    return [(query, max(LABELS[:2], key=label_masses("cc", query).get)) for query in queries]


def options(objective="exact", **changes):
    base = {**brute.world().options, "rho": RHO, "max_length": MAX_LENGTH, "budget": 10**6}
    return base | OPTIONS[objective] | changes
