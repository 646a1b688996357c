"""Targets whose cause is known: a model's greedy answers to the requests in a file, one to a line.

python benchmarks/make_targets.py benchmarks/requests.txt > targets.jsonl

An answer that ends within --tokens is an exact target, and the start of any other is a prefix target.
"""

import argparse
import json
from pathlib import Path

from tersest.options.models import DEFAULT_MODEL, SpaceOptions
from tersest.research.studies.kit.models import greedy
from tersest.session.spaces import open_space


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=20)
    given = parser.parse_args()

    loaded, space = open_space(SpaceOptions.parse(model=given.model))
    requests = given.requests.read_text(encoding="utf-8").splitlines()
    prompts = [space.frame.tokens(request) for request in requests]
    answers = greedy(loaded, [space.frame.context(prompt) for prompt in prompts], given.tokens)
    for request, prompt, rated, answer in zip(requests, prompts, space.rate(prompts), answers, strict=True):
        row = {"text": answer.output.strip(), "match": "exact" if answer.stopped else "prefix"}
        if space.admits(rated.rho_needed):
            row |= {"planted": request, "planted_tokens": len(prompt)}
        print(json.dumps(row))


if __name__ == "__main__":
    main()
