"""Kill `find`, `audit` and `fit` at random moments, resume them, and compare with unbroken runs.

Run it with PYTHONPATH=tests, on Linux. Each command is forked from this process, which adopts whatever a
killed one leaves behind, so no orphan can go unseen.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import tiny
import torch
import transformers

from tersest.cli.main import main as tersest
from tersest.session.life import Session
from tersest.storage import atlas, run

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 30
FORK = multiprocessing.get_context("fork")
# It leaves a child behind, and once in each sitting one in a process group of its own.
CHECK = 'sleep 600 &\n[ -e "seen $PPID" ] || { : >"seen $PPID"; timeout 600 sleep 600 & }\ngrep -q "$1"\n'
SWEEP = "--rho 1 --max-output 5 --budget 100000000"
CASES = {
    "find": f"find abcabc --match prefix --max-length 4 {SWEEP}",
    "find --command": f"find --command CHECK:bbbb --max-length 3 {SWEEP}",
    "audit": f"audit texts.txt --max-length 4 --sweep-only {SWEEP}",
    "fit": f"fit pairs.jsonl --choices a,b --max-length 3 --sweep-only {SWEEP}",
    "fit --command": f"fit pairs.jsonl --command CHECK:cc --goal accuracy:1 --max-length 2 {SWEEP}",
    "find --workers 2": f"find --regex ^bbbb --max-length 4 --sweep-only --workers 2 {SWEEP}",
    "audit --workers 2": f"audit texts.txt --max-length 4 --sweep-only --workers 2 {SWEEP}",
    "fit --workers 2": f"fit pairs.jsonl --choices a,b --max-length 2 --sweep-only --workers 2 {SWEEP}",
}


def prepare():
    tiny.network().save_pretrained("model")
    tiny.byte_tokenizer().save_pretrained("model")
    Path("check.sh").write_text(CHECK)
    Path("texts.txt").write_text("abccc\nbbbab\naab\nbbbbbbbbb\n")
    queries = ["a", "b", "c", "ab", "ba", "ca", "b c", "cc a"]
    rows = [{"query": query, "answer": "ab"[number % 3 == 0]} for number, query in enumerate(queries)]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))


class Sitting:
    """One command, as a user would type it. `spent` is the model tokens that its run has spent."""

    def __init__(self, line, folder):
        words = [word.replace("CHECK:", "sh check.sh ") for word in line.split()]
        self._arguments = ["tersest", *words, "-m", "model", "--run", str(folder / "run"), "--json"]
        self._folder, self.spent = folder, FORK.RawValue("q", 0)
        folder.mkdir(exist_ok=True)
        sys.stdout.flush()
        self.process = FORK.Process(target=self._run)
        self.process.start()

    def _run(self):
        heartbeat = Session.heartbeat

        def watched(session):
            self.spent.value = session.meter.tokens
            heartbeat(session)

        Session.heartbeat = watched
        run.COMMIT_SECONDS = atlas.COMMIT_SECONDS = 0.05  # the runs are short, and kills should meet commits
        os.environ["TERSEST_CACHE_DIR"] = str(self._folder / "cache")
        for number, name in ((1, "out"), (2, "err")):
            os.dup2(os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        sys.argv = self._arguments
        tersest()

    def claims(self):
        self.process.join()
        if self.process.exitcode:
            sys.exit(f"Exit {self.process.exitcode}: {(self._folder / 'err').read_text()}")
        return [claims_of(json.loads(line)) for line in (self._folder / "out").read_text().splitlines()]


def claims_of(result):
    """Which witness is shown, and how much of its length was swept, are no claims."""
    names = ("status", "lower", "upper", "verdict", "tokens", "certificate", "goal")
    return {
        **{name: result.get(name) for name in names},
        "proved": [
            (level["prompts"], level["capped"]) for level in result.get("ruled_out", ()) if level["complete"]
        ],
        "best": [(t["tokens"], t["correct"]) for t in result.get("by_length", ()) if t["exhaustive"]],
    }


def left_behind():
    """How many processes outlast the grace, and the seconds until the last of the others had gone."""
    began = time.monotonic()
    while (alive := psutil.Process().children(recursive=True)) and time.monotonic() - began < GRACE_SECONDS:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.01)
    for process in alive:
        with suppress(psutil.Error):
            process.kill()
    return len(alive), time.monotonic() - began


def kill(case, folder, number, at, draw):
    """The exit code, and the children at the moment of the signal."""
    sitting = Sitting(CASES[case], folder)
    while sitting.spent.value < at and sitting.process.is_alive():
        time.sleep(0.001)
    time.sleep(draw.random() / 100)
    children = 0
    if sitting.process.is_alive():
        children = len(psutil.Process(sitting.process.pid).children(recursive=True))
        os.kill(sitting.process.pid, number)
    while sitting.process.is_alive():  # `join` would wait for every process that holds its pipe
        time.sleep(0.01)
    return sitting.process.exitcode, children


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--with-workers", type=int, default=3, help="of the kills; workers are slow to start")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    draw, alone = random.Random(given.seed), [case for case in CASES if "workers" not in case]
    plan = [alone[n % len(alone)] for n in range(given.kills - given.with_workers)]
    plan += [list(CASES)[len(alone) + n % 3] for n in range(given.with_workers)]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    unbroken, good = {}, 0
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        prepare()
        print("| Command | Signal | At | Children | Exit | Left | Gone in | Resume |\n" + "|---" * 8 + "|")
        for count, case in enumerate(plan):
            if case not in unbroken:
                whole = Sitting(CASES[case].replace("--workers 2", ""), Path(f"whole {count}"))
                unbroken[case] = whole.claims(), whole.spent.value
                left_behind()
            expected, spent = unbroken[case]
            number, ending = [(signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)][count % 2]
            # Workers report in large shards, and the last would end the run before the signal.
            share, folder = draw.uniform(0.02, 0.5 if "workers" in case else 0.85), Path(f"killed {count}")
            code, children = kill(case, folder, number, share * spent, draw)
            said, (left, seconds) = (folder / "err").read_text(), left_behind()
            resumed = Sitting(CASES[case], folder).claims()
            left += left_behind()[0]
            print(
                f"| `{case}` | {number.name} | {share:.0%} | {children} | {code} | {left} | {seconds:.1f} s "
                f"| {'same' if resumed == expected else resumed} |"
            )
            if code != ending:
                print(said)
            good += code == ending and not left and resumed == expected
    print(f"{good} of {len(plan)} kills landed mid-work, left no process, and resumed to the same claims.")
    sys.exit(good < len(plan))


if __name__ == "__main__":
    main()
