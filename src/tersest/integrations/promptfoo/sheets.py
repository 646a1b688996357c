"""Tests in a CSV file, whose __expected columns are assertions in short."""

import csv
import io
import os
import re
from typing import Any

from tersest.errors import InputError
from tersest.files import FilePath
from tersest.integrations.promptfoo.assertions import HOLDS
from tersest.integrations.promptfoo.config import CODE, FILE
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.tables.grid import headers_again

# A cell that begins with any other word is the expected text itself.
_OTHER_KINDS = (
    "agent-rubric|answer-relevance|bleu|classifier|contains-(?:html|sql|xml)|cost|factuality|finish-reason|"
    "context-(?:faithfulness|recall|relevance)|conversation-relevance|g-eval|gleu|guardrails|human|javascript|"
    "is-(?:html|refusal|sql|xml|valid-function-call|valid-openai-function-call|valid-openai-tools-call)|"
    "latency|llm-rubric|max-score|meteor|model-graded-(?:closedqa|factuality)|moderation|perplexity|"
    "perplexity-score|pi|python|rouge-n|ruby|search-rubric|select-best|similar|skill-used|tool-call-f1|"
    "trace-(?:error-spans|span-count|span-duration)|webhook|"
    "trajectory:(?:goal-success|tool-args-match|step-count|tool-sequence|tool-used)"
)
_SHORT = re.compile(
    rf"((?:not-)?(?:{'|'.join(HOLDS)}|{_OTHER_KINDS}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL
)
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_NUMBER = re.compile(r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*")
_THRESHOLD = re.compile(r"__config:__expected(\d*):threshold")
_DELIMITER = "PROMPTFOO_CSV_DELIMITER"
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_LEVENSHTEIN = 0.75
"""promptfoo's default in a cell, though it is 5 elsewhere."""


def sheet_tests(text: str, origin: FilePath, gaps: Gaps) -> list[dict[str, Any]]:
    """A file with another separator works in promptfoo only once it is told, so it is read as it is then."""
    told = os.environ.get(_DELIMITER) or ","
    first = text.lstrip().partition("\n")[0]
    separators = [each for each in (told, *_SEPARATORS) if len(each) == 1 and each not in '"\n']
    try:
        separator = max(separators, key=lambda each: len(next(csv.reader([first], delimiter=each))))
        lines = csv.reader(io.StringIO(text), delimiter=separator)
        header, *rows = [line for line in lines if "".join(line).strip()] or [[]]
    except csv.Error as error:
        raise InputError(f"{origin} is not CSV: {error}.") from None
    if separator != told:
        gaps.note(
            f"{origin} is separated by {_SEPARATORS[separator]}. promptfoo reads it so only with "
            f"{_DELIMITER}={separator!r} in its environment, and otherwise finds no assertion there."
        )
    header = [name.strip() for name in header]
    _require_header(header, rows, origin)
    if again := headers_again(header, rows):
        gaps.note(f"{origin} repeats its header. That line is left out here, but is a test to promptfoo.")
        rows = [row for index, row in enumerate(rows) if index not in again]
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise InputError(f"Test {number} of {origin} has {len(row)} cells, under {len(header)} columns.")
    return [_test(dict(zip(header, row, strict=True))) for row in rows]


def _require_header(header: list[str], rows: list[list[str]], origin: FilePath) -> None:
    for name in header:
        if re.fullmatch(r"_+\s*expected\d*", name, re.IGNORECASE) and not name.startswith("__expected"):
            raise InputError(f"{origin} has the column {name!r}. promptfoo's assertions go under __expected.")
    if not any(name.startswith("__expected") for name in header):
        for cells in rows[:20]:
            if any("__expected" in cell for cell in cells):
                raise InputError(f"{origin} has lines above its header. promptfoo needs the header first.")


def _test(row: dict[str, str]) -> dict[str, Any]:
    cells = [cell.strip() for name, cell in row.items() if name.startswith("__expected")]
    assertions = [_assertion(cell) for cell in cells if cell]
    for name, cell in row.items():
        if (found := _THRESHOLD.fullmatch(name)) and _NUMBER.fullmatch(cell):
            for assertion in assertions[int(found[1] or 1) - 1 :][:1]:
                assertion["threshold"] = float(cell)
    return {
        "vars": {name: cell for name, cell in row.items() if not name.startswith("__")},
        "assert": assertions,
        "threshold": float(cell) if _NUMBER.fullmatch(cell := row.get("__threshold", "")) else None,
        "options": {name: row[f"__{name}"] for name in ("prefix", "suffix") if row.get(f"__{name}")},
        "providerOutput": row.get("__providerOutput"),
    }


def _assertion(cell: str) -> dict[str, Any]:
    word, colon, _ = cell.partition(":")
    if colon and word in _ALIASES:
        return {"type": _ALIASES[word]}
    if cell.startswith(FILE) and CODE.fullmatch(cell):
        return {"type": "python" if ".py" in cell else "javascript"}
    if not (short := _SHORT.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    threshold = float(short[2] or _LEVENSHTEIN) if short[1].endswith("levenshtein") else None
    return {"type": short[1], "value": short[3] and short[3].strip(), "threshold": threshold}
