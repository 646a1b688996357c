"""What each strategy and the forecast earn: the search at a fixed budget, with each left out in turn.

python benchmarks/leave_out.py TARGETS.jsonl [--rows N ...] [--budget N] [--without NAME ...] > runs.jsonl
python benchmarks/leave_out.py runs.jsonl --table

The names are dealt anew for each target into a few groups, and one search leaves out each group. A regression
then tells their effects apart. That is as precise as one search for each name, at a third of the cost.
"""

import argparse
import json
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import numpy as np

from tersest.api.find import run_find
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.options.find import FindOptions
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.search import heuristics
from tersest.search.evaluator import TargetEvaluator
from tersest.session.loading import load_model

LEFT_OUT = ContextVar("left_out")
NAMES = [*dict.fromkeys(listed.start.__name__ for listed in heuristics.STRATEGIES), "forecast"]
AT_ONCE = 8
WORST = 2
"""A length counts as at most so many times the target's best, and so does a search that finds nothing."""


def let_each_job_leave_some_out():
    strategies, expected_losses = heuristics._strategies, TargetEvaluator.expected_losses
    heuristics._strategies = lambda workspace: (
        each for each in strategies(workspace) if each.name not in LEFT_OUT.get()
    )
    TargetEvaluator.expected_losses = lambda self, prompts: (
        [0.0] * len(prompts) if "forecast" in LEFT_OUT.get() else expected_losses(self, prompts)
    )


def search(loaded, row, without, budget):
    LEFT_OUT.set(without)
    options = FindOptions.parse(
        match=row.get("match"), no_sweep=True, no_cache=True, budget=budget, second_model="none"
    )
    result = run_find(row["text"], options, loaded.for_job(Meter()))
    reads = result.witness if result.readable == "witness" else result.likelier
    return {
        "text": row["text"],
        "without": without,
        "witness": result.witness and result.witness.prompt,
        "tokens": result.upper,
        "readable": reads and reads.prompt,
        "readable_tokens": reads and len(reads.token_ids),
    }


def effects(lines, names, key):
    """For each name, the share by which lengths grow without it, and a standard error.

    Every name is left out once for each target, so only differences between names can be measured. They are
    given from the mean of the three that are missed least.
    """
    absences, logs = [], []
    for text in dict.fromkeys(line["text"] for line in lines):
        own = [line for line in lines if line["text"] == text]
        if worst := WORST * min((line[key] for line in own if line[key]), default=0):
            absent = np.array([[name in line["without"] for name in names] for line in own], float)
            length = np.log([min(line[key] or worst, worst) for line in own])
            absences.append(absent - absent.mean(0))
            logs.append(length - length.mean())
    design, observed = np.concatenate(absences), np.concatenate(logs)
    fitted = np.linalg.pinv(design) @ observed
    noise = ((observed - design @ fitted) ** 2).sum() / (len(observed) - len(logs) - len(names))
    errors = np.sqrt(noise * np.diag(np.linalg.pinv(design.T @ design)))
    return np.expm1(fitted - np.sort(fitted)[:3].mean()), errors


def print_table(lines):
    names = sorted({name for line in lines for name in line["without"]})
    columns = [effects(lines, names, key) for key in ("tokens", "readable_tokens")]
    print(f"{len({line['text'] for line in lines})} targets\nWithout        Witness     That reads")
    for at, name in enumerate(names):
        print(f"{name:12}", *(f"{grown[at]:+5.0%} ±{errors[at]:4.0%}" for grown, errors in columns), sep="  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--table", action="store_true", help="the file holds earlier searches")
    parser.add_argument("--rows", type=int, nargs="+", help="row numbers, from 0")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--budget", type=int, default=4000)
    parser.add_argument("--groups", type=int, default=4)
    parser.add_argument("--without", nargs="+", default=NAMES, choices=NAMES)
    given = parser.parse_args()

    rows = [json.loads(text) for text in given.file.read_text(encoding="utf-8").splitlines()]
    if given.table:
        print_table(rows)
        return
    let_each_job_leave_some_out()
    loaded, jobs = load_model(ModelOptions.parse(model=given.model), Meter()), []
    for number in given.rows or range(len(rows)):
        dealt = np.random.default_rng(number).permutation(given.without).tolist()
        groups = (dealt[first :: given.groups] for first in range(given.groups))
        jobs += [partial(search, loaded, rows[number], group, given.budget) for group in groups]
    for line in side_by_side(jobs, AT_ONCE):
        print(json.dumps(line, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
