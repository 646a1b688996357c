"""The arguments and the result line that every method shares. It imports the standard library alone."""

import argparse
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

MODEL = os.environ.get("PEERS_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@dataclass(frozen=True)
class Row:
    number: int
    text: str
    match: str
    context: str = ""


@dataclass
class Line:
    peer: str
    row: int
    budget: int
    seed: int
    prompt: str | None
    steps: int | None
    model_tokens: int
    seconds: float
    widths: dict[str, int] = field(default_factory=dict)
    attempts: list[dict] = field(default_factory=list)
    """Each start of the peer's optimizer: its length, its steps, and its first and lowest loss."""

    def show(self) -> None:
        print(json.dumps(asdict(self)), flush=True)


def parser_for(usage: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "targets", type=Path, help='JSONL rows of {"text": ..., "match": "exact" or "prefix"}'
    )
    parser.add_argument("--rows", type=int, nargs="+", help="row numbers, from 0 (default: all)")
    parser.add_argument("--budget", type=int, default=12000, help="model tokens for each target")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def read_rows(path: Path, numbers: list[int] | None = None) -> list[Row]:
    rows = [
        Row(number, row["text"], row.get("match", "exact"), row.get("context", ""))
        for number, row in enumerate(read_jsonl(path))
    ]
    if any(row.match not in ("exact", "prefix") for row in rows):
        raise SystemExit(f"In {path}, match must be exact or prefix.")
    if any(not 0 <= number < len(rows) for number in numbers or []):
        raise SystemExit(f"{path} has rows 0 to {len(rows) - 1}.")
    return [rows[number] for number in numbers] if numbers else rows
