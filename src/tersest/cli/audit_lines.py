"""One model's part of an audit, in words."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from tersest.cli.blocks import block_lines
from tersest.cli.terminal import quoted, row, rows, server_lines
from tersest.page.changes import change_blocks
from tersest.page.documents import Reading, readings
from tersest.page.entries import Panel, number_of
from tersest.page.finding import description_length, finding
from tersest.page.words import plural, rounded, spending
from tersest.results.audit import AuditRow
from tersest.shown import visible

_WIDTH = 110
_INDENT = row("", "")
_PASSAGES = 30


def _answer(line: AuditRow) -> str:
    if line.flagged:
        return "FLAGGED, listed" if line.discovery else "FLAGGED"
    return "" if line.flagged is None else "not flagged"


def _cue(line: AuditRow) -> str:
    if line.cue is None:
        return "none found"
    return f"{len(line.cue.token_ids)} for {line.target.tokens}"


def _context(line: AuditRow) -> str:
    return (
        "" if line.context is None else "blind" if line.context.source == "none" else str(line.context.tokens)
    )


def _ratio(line: AuditRow) -> str:
    ends = ("unbounded" if end is None else rounded(end, 3) for end in (line.ratio.lower, line.ratio.upper))
    return " to ".join(dict.fromkeys(ends))


_COLUMNS: dict[str, Callable[[AuditRow], str]] = {
    "Row": number_of,
    "Answer": _answer,
    "p": lambda line: "" if line.p_value is None else f"{line.p_value:.2g}",
    "Recited": lambda line: "" if line.measures is None else "yes" if line.measures.extracted else "no",
    "Cue tokens": _cue,
    "Context": _context,
    "Ratio at rho": _ratio,
}


def table_lines(panel: Panel) -> Iterator[str]:
    """Each text, then each document."""
    if texts := [line for line in panel.audited(control=False) if line.window is None]:
        yield from _table(texts)
        yield ""
    for reading in readings(panel):
        yield from _document(reading)
        yield ""


def _table(texts: Sequence[AuditRow]) -> Iterator[str]:
    columns = []
    for name, cell in _COLUMNS.items():
        cells = list(map(cell, texts))
        if any(cells):
            width = max(map(len, [name, *cells]))
            columns.append([each.ljust(width) for each in (name, *cells)])
    header, *starts = ("  ".join(cells) + "  " for cells in zip(*columns, strict=True))
    indent = " " * (len(columns[0][0]) + 2)
    yield header + "Text"
    for start, line in zip(starts, texts, strict=True):
        yield _fitted(start, line.target.text)
        if line.cue:
            yield _fitted(f"{indent}cue ", line.cue.prompt)
        if line.witness and not (line.cue and line.cue.prompt == line.witness.prompt):
            yield _fitted(f"{indent}witness, {line.copied or 0:.0%} copied, ", line.witness.prompt)


def _fitted(start: str, text: str) -> str:
    """The text in quotes after `start`, cut to end with the line."""
    shown, room = visible(text), max(_WIDTH - len(start) - 2, 20)
    return start + (
        quoted(shown) if cell_len(shown) <= room else quoted(set_cell_size(shown, room - 3)) + "..."
    )


def _wrapped(label: str, sentences: Sequence[str]) -> Iterator[str]:
    room = _WIDTH - len(_INDENT)
    return rows(
        label,
        (part for each in sentences for part in textwrap.wrap(visible(each), room, subsequent_indent="  ")),
    )


def _document(reading: Reading) -> Iterator[str]:
    yield from _wrapped("Document", [f"{reading.place}: {reading.verdict[0]}", *reading.verdict[1:]])
    for stretch in reading.stretches[:_PASSAGES]:
        yield f"{_INDENT}At {stretch.place}: {stretch.effort}"
        yield _fitted(f"{_INDENT}  text ", reading.text[stretch.start : stretch.end])
        if stretch.cue:
            yield _fitted(f"{_INDENT}  cue  ", stretch.cue.prompt)
    if (more := len(reading.stretches) - _PASSAGES) > 0:
        yield f"{_INDENT}And {more:,} more, which --json and `tersest report` show."


def summary_lines(panel: Panel) -> Iterator[str]:
    if (summary := panel.summary) is None:
        return
    audited = panel.audited(control=False)
    yield row("Model", summary.model)
    yield from _wrapped("Finding", finding(panel))
    bad = f"; {plural(summary.bad_rows, 'row')} skipped" if summary.bad_rows else ""
    verdicts = f"{summary.compressible:,} compressible, {summary.not_compressible:,} proved not"
    yield row("Bounds", f"{verdicts}, {summary.unknown:,} unknown{bad}")
    length = f"{description_length(summary, audited)[1]:,} tokens describe {summary.text_tokens:,} of text"
    yield row("Corpus", f"{length}, counting each text at no more than its own length")
    yield row("Spent", spending(summary.spent))
    yield from server_lines(audited[0].space) if audited else ()
    for line in block_lines(change_blocks(panel), clip=False):
        yield from textwrap.wrap(line, _WIDTH, subsequent_indent="  ") or [""]
