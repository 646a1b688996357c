"""How often the optimiser for cues finds the shortest prompt, on a tiny model where all have been run.

python benchmarks/cue_optimality.py
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import brute
from searching import search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=700)
    budget, world = parser.parse_args().budget, brute.world(chat=False)
    for match, texts in (("prefix", world.texts()), ("exact", world.whole_texts())):
        shortest = {text: world.psi(brute.matcher(match, text), 1) for text in texts}
        reachable = [text for text in texts if shortest[text] is not None]
        found = {
            text: search(world, text, match=match, rho=1, no_sweep=True, budget=budget).upper
            for text in reachable
        }
        print(
            f"{match}: {len(reachable)} texts, "
            f"a prompt for {sum(each is not None for each in found.values())}, "
            f"the shortest for {sum(found[text] == shortest[text] for text in reachable)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
