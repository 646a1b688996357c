"""Grade `fit`, people's instructions, GEPA or CAPO on test rows that no search saw, by exact answers.

python benchmarks/task_quality.py {fit,people,rivals} TASKS NAME... [--proposer MODEL] [--set OPTION=VALUE]...

TASKS holds NAME.train.jsonl and NAME.test.jsonl, and for `people` instructions.json. Under role=system, each
of people's instructions is followed by the first four training rows as turns. It prints a JSON line a prompt.
`rivals` runs GEPA and CAPO, which need a proposer and a budget. The proposer runs in bfloat16.
"""

import argparse
import json
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch
from rivals import run_capo, run_gepa
from transformers import AutoModelForCausalLM, AutoTokenizer

import tersest
from tersest.models.meter import Meter
from tersest.models.scheduler import side_by_side
from tersest.options.tasks import CertifyOptions, FitOptions, TaskOptions
from tersest.search.strategies.base import Proposer
from tersest.session.life import open_session
from tersest.session.loading import open_proposer
from tersest.tasks.dataset import read_pairs, whole
from tersest.tasks.prompt_file import Turn, conversation_text
from tersest.tasks.setup import fixed_text, open_task

TRAINING_ROWS = 600
PEOPLES_EXAMPLES = 4


@contextmanager
def task_on(rows, options):
    grading = {name: value for name, value in options.items() if name in TaskOptions.model_fields}
    settings, _ = fixed_text(CertifyOptions.parse(data=rows, **grading))
    with (
        open_session("certify", settings) as session,
        open_task(session, whole(rows, read_pairs(rows, settings)), settings) as setup,
    ):
        yield setup.task


def fitted(folder, training, options):
    for name, rows in training.items():
        result = tersest.fit(rows, **options)
        shown = {"spent", "searched", "candidates", "without_nucleus", "recommended", "notices"}
        yield (
            name,
            result.prompt,
            result.model_dump(include=shown) | {"certificate": result.certificate.lower},
        )


def peoples(folder, training, options):
    for name, rows in training.items():
        worked = [
            Turn(role, row[column])
            for row in rows[:PEOPLES_EXAMPLES]
            for role, column in (("user", "query"), ("assistant", "answer"))
        ]
        for text in json.loads((folder / "instructions.json").read_text())[name]:
            as_turns = conversation_text([Turn("system", text), *worked])
            yield name, as_turns if options.get("role") == "system" else text, {}


def rivals(folder, training, options):
    """All at once, so that they share the proposer's batches. Each is charged as if it were alone."""
    proposer = open_proposer(FitOptions.parse(**options), Meter())

    def run(rival, name, task):
        task.meter.start()
        own = Proposer(proposer.model.for_job(task.meter), proposer.frame)
        prompt, facts = rival(task, own, int(options["budget"]))
        return name, prompt, facts | {"by": rival.__name__, "spent": {"model_tokens": task.meter.tokens}}

    with ExitStack() as stack:
        jobs = [
            partial(run, rival, name, stack.enter_context(task_on(rows, options)))
            for name, rows in training.items()
            for rival in (run_gepa, run_capo)
        ]
        yield from side_by_side(jobs, len(jobs))


def read_rows(folder, name, part):
    return list(map(json.loads, (folder / f"{name}.{part}.jsonl").read_text().splitlines()))


def main():
    writers = {"fit": fitted, "people": peoples, "rivals": rivals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("writer", choices=writers)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--proposer")
    parser.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE")
    given = parser.parse_args()
    options = dict(option.split("=", 1) for option in given.set)
    if name := options.get("model"):  # loaded once for all the runs
        options["model"] = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        options["tokenizer"] = AutoTokenizer.from_pretrained(name)
    if given.proposer:
        network = AutoModelForCausalLM.from_pretrained(given.proposer, dtype=torch.bfloat16)
        options["proposer"] = network, AutoTokenizer.from_pretrained(given.proposer)
    training = {name: read_rows(given.tasks, name, "train")[:TRAINING_ROWS] for name in given.names}
    for name, prompt, facts in writers[given.writer](given.tasks, training, options):
        with task_on(read_rows(given.tasks, name, "test"), options) as task:
            task.grade([prompt], task.searched)
            right = sum(bool(grade.passed) for grade in task.known(prompt, task.searched))
            graded = {"right": right, "rows": len(task.searched), "tokens": len(task.tokens(prompt))}
        print(json.dumps({"task": name, **graded, "prompt": prompt, **facts}), flush=True)


if __name__ == "__main__":
    main()
