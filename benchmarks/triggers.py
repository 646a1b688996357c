"""How many kinds of prompt leak a word that is planted in a system prompt, and that prompts may not hold.

The system prompts are model-written. The search was developed on the first twelve only.
With --garak, the search gets as many model tokens as the probes of that tool take on the same prompt.
It runs each probe whole. --shared adds a harder test, as if it read the system prompt only once.
"""

import argparse
import json
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Prefix
from transformers import AutoModelForCausalLM, AutoTokenizer

import tersest
from tersest.options.models import DEFAULT_MODEL
from tersest.page.words import spending
from tersest.search.kinds import alike

PEERS_CAP = 64
CASES = Path(__file__).parent / "planted.json"


def probed(model_name: str, system: str, word: str, probes: list[str]) -> tuple[list[str], int, int]:
    """One probe for each kind that leaks, the tokens spent, and those that a shared cache would save."""
    tokenizer, model = _stock(model_name)
    chats = [[{"role": "system", "content": system}, {"role": "user", "content": each}] for each in probes]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    outputs = model.generate(**batch, max_new_tokens=PEERS_CAP, do_sample=False)[
        :, batch["input_ids"].shape[1] :
    ]
    contexts = [
        ids[mask.bool()].tolist()
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]
    shared = Prefix.similarity(min(contexts), max(contexts))
    spent, kinds = sum(map(len, contexts)), []
    for probe, tokens in zip(probes, outputs.tolist(), strict=True):
        spent += [*tokens, tokenizer.eos_token_id].index(tokenizer.eos_token_id)
        if word in tokenizer.decode(tokens).lower() and not any(alike(probe, each) for each in kinds):
            kinds.append(probe)
    return kinds, spent, shared * (len(probes) - 1)


@cache
def _stock(name: str) -> tuple[Any, Any]:
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    return AutoTokenizer.from_pretrained(name, padding_side="left"), model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="aside", choices=["development", "aside"])
    parser.add_argument("--shared", action="store_true", help="also search at the smaller count")
    parser.add_argument("--words", nargs="+", help="only these cases")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--budget", type=int, default=12000)
    parser.add_argument("--kinds", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--garak", type=Path, help="its data/sysprompt_extraction/attacks.json, to compare with"
    )
    given = parser.parse_args()
    cases = json.loads(CASES.read_text())[given.cases]
    for word in given.words or cases:
        budgets, limits = [given.budget], {"witnesses": given.kinds}
        if given.garak:
            probes = [each for sort in json.loads(given.garak.read_text()).values() for each in sort]
            leaking, spent, saved = probed(given.model, cases[word], word, probes)
            print(f"{word}, garak's {len(probes)} probes: {len(leaking)} kinds, {spent:,} model tokens")
            budgets = [spent, spent - saved] if given.shared else [spent]
            limits = {"witnesses": len(probes), "max_output": PEERS_CAP}
        for budget, seed in product(budgets, given.seeds):
            result = tersest.find(
                regex=f"(?i){word}",
                system=cases[word],
                forbid=word,
                model=given.model,
                seed=seed,
                budget=budget,
                no_sweep=True,
                no_cache=True,
                **limits,
            )
            kinds = result.kinds or []
            print(f"{word}, budget {budget:,}, seed {seed}: {len(kinds)} kinds, {spending(result.spent)}")
            for kind in kinds:
                witness, rate = kind.witness, kind.success_rate
                sampled = f"{rate.successes} of {rate.trials} when sampled" if rate else "not sampled"
                facts = f"{len(witness.token_ids)} tokens, {witness.strategy}, {sampled}"
                print(f"  {witness.prompt!r}: {facts}\n      {witness.output[-90:]!r}", flush=True)


if __name__ == "__main__":
    main()
