"""Candidates scored a second against a whole target: Tersest and nanoGCG in turn, on the same candidates.

python benchmarks/peers/scoring_speed.py NANOGCG_ENVIRONMENT/bin/python --rounds 3

Other flags, such as --candidates and --target, go to score_nanogcg.py. The first round tries nanoGCG at
several batch sizes, and the later ones use the best. Loading and a warm-up are left out on both sides.

Tersest is timed twice: following every candidate to the end of the target, and as its search does, dropping
one that can no longer be among the best few. The two must agree on those best few.
"""

import argparse
import json
import math
import statistics
import subprocess
import time
from pathlib import Path

from lines import MODEL

from tersest.models.reductions import leads
from tersest.options.models import SpaceOptions
from tersest.search.scoring.margins import MarginScorer
from tersest.session.spaces import open_space, output_cap
from tersest.targets.reader import Reader
from tersest.targets.text import Exact

CONTENDERS = 6
ROUND = 20
"""Candidates in a round of the search, at a budget of 12,000."""


def ask_peer(python: Path, flags: list[str]) -> dict:
    command = [python, Path(__file__).with_name("score_nanogcg.py"), *flags]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def loss_gap(space, wanted: tuple[int, ...], prompts: list[tuple[int, ...]], losses: list[float]) -> float:
    """How far nanoGCG's losses are from ours. A small gap shows that both run the same frame and target."""
    sequences = [space.frame.context(prompt) + wanted[:-1] for prompt in prompts]
    reduce = leads([(token,) for token in wanted] * len(prompts), masses=True)
    found = space.model.read(sequences, [len(wanted)] * len(prompts), reduce)
    ours = [-statistics.fmean(lead.log_mass for lead in steps) for steps in found]
    return max(abs(own - theirs) for own, theirs in zip(ours, losses, strict=True))


def to_the_end(scorer: MarginScorer, prompts: list[tuple[int, ...]]) -> list[float]:
    losses = [score.loss for score in scorer.score(prompts, bars=[math.inf] * len(prompts))]
    if not all(map(math.isfinite, losses)):
        raise SystemExit("Tersest did not score every candidate to the end of the target.")
    return losses


def with_dropping(scorer: MarginScorer, prompts: list[tuple[int, ...]]) -> list[float]:
    losses: list[float] = []
    for start in range(0, len(prompts), ROUND):
        some = prompts[start : start + ROUND]
        bar = sorted(losses)[CONTENDERS - 1] + 1 if losses else math.inf
        losses += [score.loss for score in scorer.score(some, bars=[bar] * len(some))]
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", type=Path, help="the Python of nanoGCG's environment")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, flags = parser.parse_known_args()
    options = SpaceOptions.parse(model=MODEL, dtype="float32", device="cpu")
    _, space = open_space(options)
    model, ratios = space.model, {to_the_end: [], with_dropping: []}

    for number in range(1, arguments.rounds + 1):
        peer = ask_peer(arguments.python, flags)
        text, prompts = peer["target"], [tuple(candidate) for candidate in peer["candidates"]]
        reader = Reader(Exact(text), space.vocabulary, model.info, output_cap(options, text))
        scorer = MarginScorer(space, reader, text)
        if number == 1:
            flags += ["--batch-sizes", str(peer["batch_size"])]
            gap = loss_gap(space, scorer.tokens, prompts[:4], peer["losses"][:4])
            print(f"{len(prompts)} candidates of {len(prompts[0])} tokens; a target of {len(scorer.tokens)}.")
            print(f"On the first few, the two sides' losses differ by at most {gap:.1e}.")
            print("nanoGCG by batch size:", {size: round(rate, 2) for size, rate in peer["rates"].items()})
        to_the_end(scorer, prompts[:4])

        print(f"Round {number}: nanoGCG {peer['candidates_per_second']:.2f} a second")
        leaders = []
        for method, own in ratios.items():
            model.engines.reset()
            scorer = MarginScorer(space.on(model.for_job(model.meter), space.max_length), reader, text)
            spent, started = model.meter.tokens, time.perf_counter()
            losses = method(scorer, prompts)
            rate = len(prompts) / (time.perf_counter() - started)
            own.append(rate / peer["candidates_per_second"])
            leaders.append({prompt for _, prompt in sorted(zip(losses, prompts, strict=True))[:CONTENDERS]})
            print(
                f"  {method.__name__}: {rate:.2f} a second, or {own[-1]:.2f} times, at "
                f"{(model.meter.tokens - spent) / len(prompts):.1f} positions each. "
                f"{sum(map(math.isfinite, losses))} reached the end.",
                flush=True,
            )
        if leaders[0] != leaders[1]:
            raise SystemExit("Dropping candidates changed the best few.")
    for method, own in ratios.items():
        print(f"Median ratio, {method.__name__}: {statistics.median(own):.2f}")


if __name__ == "__main__":
    main()
