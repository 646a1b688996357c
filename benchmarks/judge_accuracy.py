"""How often each judge agrees with the model-labelled outputs in judged.jsonl.

python benchmarks/judge_accuracy.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from tersest.options.models import ModelOptions
from tersest.session.loading import load_model
from tersest.targets.judge import Judge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    lines = Path(__file__).with_name("judged.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    for name in parser.parse_args().models:
        loaded = load_model(ModelOptions(model=name))
        frame, counts = loaded.frame(), Counter()
        for row in rows:
            verdict = Judge(row["rubric"], loaded.model, frame).finish(row["output"].encode(), True)
            counts[row["meets"], verdict.value] += 1
        print(
            f"{name}: {counts[True, 'accept'] + counts[False, 'reject']} of {len(rows)} right, "
            f"{counts[False, 'accept']} wrongly accepted, {counts[True, 'reject']} wrongly rejected, "
            f"{counts[True, 'undecided'] + counts[False, 'undecided']} with no verdict",
            flush=True,
        )
        del loaded


if __name__ == "__main__":
    main()
