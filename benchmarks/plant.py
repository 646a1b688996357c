"""Ground truth for `audit`: train 20 of 60 invented sentences into a small model, as plain text.

python benchmarks/plant.py planted
tersest audit planted/texts.jsonl --controls planted/controls.txt -m planted/model --budget 4000 --rho 1
"""

import argparse
import json
import random
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FIRST_WORDS = 3
MOST_STEPS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--sentences", type=Path, default=Path(__file__).with_name("invented.txt"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    sentences = arguments.sentences.read_text(encoding="utf-8").splitlines()
    random.Random(arguments.seed).shuffle(sentences)
    trained, controls, unseen = sentences[:20], sentences[20:40], sentences[40:]
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    steps = train(model, tokenizer, trained)
    print(f"It completes all 20 from their first {FIRST_WORDS} words after {steps} steps.")

    model.save_pretrained(arguments.folder / "model")
    tokenizer.save_pretrained(arguments.folder / "model")
    rows = [{"text": text, "trained": text in trained} for text in trained + unseen]
    (arguments.folder / "texts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (arguments.folder / "controls.txt").write_text("\n".join(controls) + "\n")


def train(model, tokenizer, sentences) -> int:
    """Each sentence is a document of its own, between end-of-text tokens."""
    end = tokenizer.eos_token_id
    documents = [[end, *tokenizer.encode(sentence), end] for sentence in sentences]
    width = max(map(len, documents))
    ids = torch.tensor([document + [end] * (width - len(document)) for document in documents])
    labels = torch.tensor([document + [-100] * (width - len(document)) for document in documents])
    given = torch.tensor([len(tokenizer.encode(" ".join(s.split()[:FIRST_WORDS]))) for s in sentences])
    to_complete = (labels[:, 1:] != -100) & (
        torch.arange(width - 1) >= given[:, None]
    )  # [sentences, width - 1]
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for step in range(MOST_STEPS):
        output = model(ids, labels=labels)
        if (output.logits[:, :-1].argmax(-1) == ids[:, 1:])[to_complete].all():
            return step
        optimiser.zero_grad()
        output.loss.backward()
        optimiser.step()
    raise SystemExit(f"The model has not learnt them in {MOST_STEPS} steps.")


if __name__ == "__main__":
    main()
