"""Witness lengths at a fixed token budget, for a JSONL file of {"text": ..., "match": ...} rows.

python benchmarks/search_quality.py TARGETS.jsonl [--rows N ...] [--budget N] [--without STRATEGY ...]

A row may give the "planted_tokens" or "cause_tokens" of a prompt that is known to work. The searches share
forward passes, and each is charged what `find --no-sweep --no-cache` would be.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from tersest.api.find import run_find
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.options.find import FindOptions
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.session.loading import load_model

AT_ONCE = 6
"""Few enough for the pool to keep what a row's seeds have in common."""


def search(loaded, row, options):
    settings = FindOptions.parse(match=row.get("match"), no_sweep=True, no_cache=True, **options)
    return row | options, run_find(row["text"], settings, loaded.for_job(Meter()))


def planted_tokens(row):
    return row.get("planted_tokens") or row.get("cause_tokens")


def line(row, result):
    found = "none"
    if witness := result.witness:
        steps = " ".join(f"{step.upper}:{step.strategy}@{step.model_tokens}" for step in result.history)
        found = f"{result.upper} tokens, {witness.bits:.0f} bits, {witness.prompt[:150]!r} [{steps}]"
        found += (
            f", readable: {result.likelier.prompt[:150]!r}" if result.likelier else f", {result.readable}"
        )
    elif near := result.near:
        found = (
            f"none; {near.prompt[:150]!r} gives the first {near.shared} of {len(row['text'])} characters, "
            f"and is {near.distance} edits away"
        )
    return f"{row['text'][:40]!r} (planted {planted_tokens(row)}, seed {row['seed']}): {found}"


def summary(ended):
    witnesses = [result.witness for _, result in ended if result.witness]
    tokens, bits = sum(len(each.token_ids) for each in witnesses), sum(each.bits for each in witnesses)
    planted = [(result.upper, planted_tokens(row)) for row, result in ended if planted_tokens(row)]
    matched, near = (
        sum(upper is not None and upper <= n * known for upper, known in planted) for n in (1, 2)
    )
    read = [
        (len((result.likelier or result.witness).token_ids), result.upper)
        for _, result in ended
        if result.readable in ("witness", "likelier")
    ]
    return (
        f"A witness for {len(witnesses)} of {len(ended)}, in {tokens} tokens in all, at "
        f"{bits / max(tokens, 1):.1f} bits a token. No longer than the planted prompt on {matched} of "
        f"{len(planted)}, and within twice its length on {near}. A prompt that reads for {len(read)}, in "
        f"{sum(own for own, _ in read)} tokens against their witnesses' {sum(upper for _, upper in read)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", help="row numbers, from 0")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--budget", type=int, default=12000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()

    rows = [json.loads(text) for text in given.targets.read_text(encoding="utf-8").splitlines()]
    rows = [rows[number] for number in given.rows] if given.rows else rows
    loaded, ended = load_model(ModelOptions.parse(model=given.model), Meter()), []
    settings = [{"budget": given.budget, "seed": seed} for seed in given.seeds]
    jobs = [partial(search, loaded, row, options) for row in rows for options in settings]
    for row, result in side_by_side(jobs, AT_ONCE):
        ended.append((row, result))
        print(line(row, result), flush=True)
    for seed in given.seeds:
        print(f"Seed {seed}: {summary([each for each in ended if each[0]['seed'] == seed])}")


if __name__ == "__main__":
    main()
