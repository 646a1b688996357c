"""What share of prompts is judged to read, for files with one prompt to a line.

python benchmarks/readability.py PEOPLES_PROMPTS.txt benchmarks/targets/unreadable.txt [--list]
"""

import argparse
from pathlib import Path

from tersest.options.find import FindOptions
from tersest.options.models import DEFAULT_MODEL
from tersest.session.proofreading import open_readability
from tersest.session.spaces import open_space


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--list", action="store_true", help="print the prompts of the smaller side")
    given = parser.parse_args()
    options = FindOptions.parse(model=given.model)
    _, space = open_space(options)
    readability = open_readability(space, "", options, [])
    for path in given.files:
        texts = path.read_text(encoding="utf-8").splitlines()
        prompts = list(map(space.vocabulary.spell, texts))
        verdicts = [bits <= 0 for bits in readability.objections(prompts)]
        print(f"{path.name}: {sum(verdicts)} of {len(texts)} read", flush=True)
        mostly = 2 * sum(verdicts) > len(texts)
        for text, reads in zip(texts, verdicts, strict=True):
            if given.list and reads != mostly:
                print(f"    {text}")


if __name__ == "__main__":
    main()
