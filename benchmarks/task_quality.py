"""Fit or shrink a prompt on one task, and grade it beside its rivals on rows that no search saw.

python benchmarks/task_quality.py TASKS NAME [--shrink] [--humans N] [--gepa] [--set-aside] [FLAG=VALUE ...]

TASKS holds NAME.train.jsonl and NAME.test.jsonl, and if need be NAME.prompt.txt and instructions.json.
"""

import argparse
import json
from contextlib import contextmanager
from pathlib import Path

import tersest
from tersest.options.tasks import TaskOptions
from tersest.tasks.certificates import change
from tersest.tasks.dataset import read_pairs, whole
from tersest.tasks.setup import open_task

TRAINING_ROWS = 600


@contextmanager
def task_on(rows, options):
    options = TaskOptions.parse(**{k: v for k, v in options.items() if k in TaskOptions.model_fields})
    with open_task(whole(rows, read_pairs(rows, options)), options) as setting:
        yield setting.task


def compare(title, prompts, rows, options):
    """Each against the first."""
    with task_on(rows, options) as task:
        print(f"{title}, {len(task.searched)} rows")
        first = None
        for name, prompt in prompts.items():
            task.grade([prompt], task.searched)
            passed = [grade.passed for grade in task.known(prompt, task.searched)]
            first = first or passed
            found, tokens = change(first, passed), len(task.space.vocabulary.spell(prompt))
            print(
                f"  {name:9} {sum(passed):4} right, {found.change:+.3f} ({found.low:+.3f} to "
                f"{found.high:+.3f}), {tokens:4} tokens  {prompt[:200]!r}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("name")
    parser.add_argument("options", nargs="*", metavar="FLAG=VALUE")
    parser.add_argument("--shrink", action="store_true")
    parser.add_argument("--humans", type=int, default=0, help="how many human instructions to grade")
    parser.add_argument("--gepa", action="store_true", help="also run GEPA (pip install gepa)")
    parser.add_argument("--set-aside", action="store_true", help="also grade on the last training rows")
    given = parser.parse_intermixed_args()
    options = dict(option.split("=", 1) for option in given.options)
    train, test = (
        list(map(json.loads, (given.tasks / f"{given.name}.{part}.jsonl").read_text().splitlines()))
        for part in ("train", "test")
    )
    train, aside = train[:TRAINING_ROWS], train[TRAINING_ROWS:]

    if given.shrink:
        result = tersest.shrink(given.tasks / f"{given.name}.prompt.txt", data=train, **options)
        prompts = {"original": result.original, "shrink": result.prompt, "empty": ""}
    else:
        result = tersest.fit(train, **options)
        prompts = {"empty": "", "fit": result.prompt}
    print(result.model_dump_json(include={"prompt", "tokens", "searched", "change", "candidates", "spent"}))
    print(result.certificate.model_dump_json(exclude={"conditions"}), flush=True)
    if given.set_aside:
        compare("Set aside", prompts, aside, options)
    if given.gepa:
        from gepa_rival import run_gepa

        with task_on(train, options) as task:
            prompts["gepa"] = run_gepa(task, int(options["budget"]))
    if given.humans:
        written = json.loads((given.tasks / "instructions.json").read_text())[given.name]
        prompts |= {f"human {number}": text for number, text in enumerate(written[: given.humans], 1)}
    compare("Test", prompts, test, options)


if __name__ == "__main__":
    main()
