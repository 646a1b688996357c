"""A large model's search alone, and with a draft in a third of the time. Time is the process's CPU time.

python benchmarks/drafted.py TARGETS.jsonl [--model NAME] [--seconds N]

make_targets.py writes targets for a model.
"""

import argparse
import json
import time
from pathlib import Path
from types import SimpleNamespace

from tersest.api.find import run_find
from tersest.models import scheduler
from tersest.models.meter import Meter
from tersest.options.find import FindOptions
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.session.loading import load_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--seconds", type=float, default=75)
    parser.add_argument("--ways", nargs="+", default=["drafted", "alone"], choices=["drafted", "alone"])
    given = parser.parse_args()

    scheduler.time = SimpleNamespace(perf_counter=time.process_time)
    loaded = load_model(ModelOptions.parse(model=given.model), Meter())
    ways = {"alone": {"time": given.seconds}, "drafted": {"time": given.seconds / 3, "draft": DEFAULT_MODEL}}
    for row in map(json.loads, given.targets.read_text(encoding="utf-8").splitlines()):
        for way in given.ways:
            options = FindOptions.parse(match=row.get("match"), no_sweep=True, no_cache=True, **ways[way])
            result = run_find(row["text"], options, loaded.for_job(Meter()))
            steps = " ".join(f"{step.upper}:{step.strategy}@{step.model_tokens}" for step in result.history)
            prompt = result.witness and result.witness.prompt
            print(f"{way}: {result.upper} tokens, {prompt!r} [{steps}] {result.spent}", flush=True)


if __name__ == "__main__":
    main()
