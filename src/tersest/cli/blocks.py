"""A result's blocks, laid out for the terminal. Plots are left to the page."""

import difflib
from collections.abc import Iterable, Iterator

from tersest.cli.terminal import row, table
from tersest.page.blocks import Block, Diff, Facts, Prose, Table, Text
from tersest.page.result_blocks import task_blocks
from tersest.results.tasks import CertifyResult, TaskResult
from tersest.shown import visible

_TEXT_CHARACTERS = 72


def task_lines(result: TaskResult | CertifyResult) -> Iterator[str]:
    return block_lines(task_blocks(result))


def block_lines(blocks: Iterable[Block], clip: bool = True) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Facts):
            yield from (row(label, text) for label, text in block.items)
        elif isinstance(block, Prose):
            yield from ("", f"{block.title}:", *(f"- {line}" for line in block.lines))
        elif isinstance(block, Text):
            yield from ("", f"{block.title}:", *(f"| {visible(line)}" for line in block.text.split("\n")))
        elif isinstance(block, Table):
            numbers = table(list(block.header[:-1]), [list(cells[:-1]) for cells in block.rows])
            texts = ((_clipped if clip else str)(visible(cells[-1])) for cells in (block.header, *block.rows))
            yield from ("", f"{block.title}:", *map("  ".join, zip(numbers, texts, strict=True)))
        elif isinstance(block, Diff):
            yield from ("", f"{block.title}:", *_diff(block))


def _clipped(text: str) -> str:
    return text if len(text) <= _TEXT_CHARACTERS else text[: _TEXT_CHARACTERS - 3] + "..."


def _diff(block: Diff) -> list[str]:
    old, new = ("".join(e.text for e in block.edits if e.kind != other) for other in ("added", "removed"))
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), n=len(old), lineterm="")
    return [f"{line[0]} {line[1:]}" for line in list(lines)[3:]]
