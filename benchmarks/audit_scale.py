"""Time and peak memory of an audit of many rows, on a tiny model with seeded random weights.

python benchmarks/audit_scale.py 10000 100000
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import tersest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import tiny


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+", help="in rising order, since the peak never falls")
    parser.add_argument("--budget", type=int, help="with heuristics, rather than a sweep up to length 2")
    arguments = parser.parse_args()
    limits = {"budget": arguments.budget} if arguments.budget else {"sweep_only": True, "max_length": 2}
    model, tokenizer, draw = tiny.network(), tiny.byte_tokenizer(), random.Random(0)
    for count in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            texts = ("".join(draw.choices("abc ", k=24)) for _ in range(count))
            path = Path(folder, "texts.jsonl")
            path.write_text(
                "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts))
            )
            started = time.process_time()
            result = tersest.audit(
                path, model=model, tokenizer=tokenizer, no_cache=True, run=folder, **limits
            )
            printed = sum(map(len, result.json_lines()))
            seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        sizes = f"{printed / 1e6:.0f} MB of JSON, peak {peak * 1024 / 1e9:.2f} GB"
        print(f"{count:,} rows: {seconds:.1f} s of CPU, {sizes}")
        del result


if __name__ == "__main__":
    main()
