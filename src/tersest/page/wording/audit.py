"""An audit, in words."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tersest.page.blocks import Block, Fact, Facts, Gist, Prose, Sentences, filled_table
from tersest.page.documents import Reading, readings
from tersest.page.entries import Panel, number_of, panels_of
from tersest.page.wording.changes import change_blocks
from tersest.page.wording.find import NONE_READS, copied_by, find_blocks, readable_of
from tersest.page.wording.finding import description_length, finding
from tersest.page.words import (
    percent,
    plural,
    quoted,
    retired_facts,
    rounded,
    server_facts,
    span,
    spending,
)
from tersest.results.audit import AuditResult, AuditRow, AuditVerdict, BadRow, Summary

VERDICTS: dict[AuditVerdict, str] = {
    "compressible": "compressible",
    "not_compressible": "proved not compressible",
    "unknown": "unknown",
}
_READINGS = {
    "given_and_context": "after the given text and the context",
    "context": "after the context",
    "given": "after the given text",
    "plain": "with nothing before",
}
_PASSAGES = 30


def audit_blocks(result: AuditResult) -> Iterator[Block]:
    """With what matters most first, for a view that may be cut short."""
    for panel in panels_of([result]):
        yield from summary_blocks(panel)
        yield from text_blocks(panel, flagged_first=True)
    if lines := skipped(result):
        yield Prose("Skipped", lines)


def skipped(result: AuditResult) -> list[str]:
    files = (("", result.rows), ("the controls' ", result.controls))
    lines = (
        f"{whose}{row.place}: {row.error}" for whose, rows in files for row in rows if isinstance(row, BadRow)
    )
    return list(dict.fromkeys(lines))


def summary_blocks(panel: Panel) -> Iterator[Block]:
    if (summary := panel.summary) is None:
        return
    yield Facts([("Model", summary.model)])
    yield Sentences(finding(panel), "Finding")
    bad = f"; {plural(summary.bad_rows, 'row')} skipped" if summary.bad_rows else ""
    verdicts = ", ".join(f"{getattr(summary, field):,} {name}" for field, name in VERDICTS.items())
    yield Facts([("Bounds", verdicts + bad), *totals(summary, panel)])
    yield from change_blocks(panel)


def totals(summary: Summary, panel: Panel) -> Iterator[Fact]:
    audited = panel.audited(control=False)
    length = f"{span(description_length(summary, audited))} tokens describe {summary.text_tokens:,} of text"
    yield "Corpus", f"{length}, counting each text at no more than its own length"
    screen = summary.findings and summary.findings.screen_model_tokens
    yield "Spent", spending(summary.spent) + (f", {screen:,} of them on reading the texts" if screen else "")
    yield from server_facts(audited[0].space) if audited else ()
    yield from retired_facts(summary.retired)


def text_blocks(panel: Panel, flagged_first: bool = False) -> Iterator[Block]:
    """Each text, then each document."""
    texts = [row for row in panel.audited(control=False) if row.window is None]
    if flagged_first:
        texts.sort(key=lambda row: (not row.flagged, row.cue is None))
    if texts:
        cells = [[cell(row) for cell in _COLUMNS.values()] for row in texts]
        yield filled_table("", list(_COLUMNS), cells, [list(_notes(row)) for row in texts])
    for reading in readings(panel):
        yield Sentences([f"{reading.place}: {reading.verdict[0]}", *reading.verdict[1:]], "Document")
        yield Facts([("", line) for line in _passages(reading)], clipped=True)


def row_blocks(row: AuditRow) -> Iterator[Block]:
    facts = [(name, _COLUMNS[name](row)) for name in ("Text", "Answer", "p", "Recited")]
    facts += [("Compared", compared(row, with_reading=True)), ("Verdict", VERDICTS[row.verdict])]
    facts += [("Cue", quoted(row.cue.prompt))] if row.cue else []
    yield from find_blocks(row)
    yield Facts([(name, text) for name, text in facts if text])


def bad_row_blocks(row: BadRow) -> Iterator[Block]:
    yield Facts([("Skipped", Gist(f"{row.place}: {row.error}"))])


def compared(row: AuditRow, with_reading: bool = False) -> str:
    """The figures that decided its flag."""
    if (found := row.compared) is None:
        return ""
    controls, tokens = plural(found.controls, "control"), plural(found.tokens, "scored token")
    if with_reading:
        tokens += f", read {_READINGS[found.reading]}"
    if found.recall is None or found.best_control is None:
        return f"recall was compared with that of {controls} over the first {tokens}"
    counts = ((found.too_short, "too short"), (found.unlike, "read otherwise"))
    left_out = ", ".join(f"{count:,} {reason}" for count, reason in counts if count)
    figures = f"{percent(found.recall)}, and {percent(found.best_control)} for the best of {controls}"
    return f"recall over the first {tokens}: {figures}" + (f" ({left_out})" if left_out else "")


def _notes(row: AuditRow) -> Iterator[str]:
    """Its prompts, each once and the readable one first, and then what was compared."""
    roles, copied = defaultdict[str, list[str]](list), {}
    for role, found in (("readable prompt", readable_of(row)), ("cue", row.cue), ("witness", row.witness)):
        if found:
            roles[found.prompt].append(role)
            if role != "cue":
                copied[found.prompt] = f", {copied_by(row, found) or 0:.0%} copied,"
    for prompt, names in roles.items():
        yield f"{' and '.join(names)}{copied.get(prompt, '')} {quoted(prompt)}"
    if row.witness and row.readable == "none-found":
        yield NONE_READS
    if row.compared:
        yield compared(row)


def _passages(reading: Reading) -> Iterator[str]:
    for stretch in reading.stretches[:_PASSAGES]:
        yield f"At {stretch.place}: {stretch.effort}"
        yield f"  text {quoted(reading.text[stretch.start : stretch.end])}"
        if stretch.cue:
            yield f"  cue  {quoted(stretch.cue.prompt)}"
    if (more := len(reading.stretches) - _PASSAGES) > 0:
        yield f"And {more:,} more, which --json and `tersest report` show."


def _answer(row: AuditRow) -> str:
    if row.flagged:
        return "FLAGGED, listed" if row.discovery else "FLAGGED"
    return "" if row.flagged is None else "not flagged"


def _cue(row: AuditRow) -> str:
    if row.cue is None:
        return "none found"
    return f"{len(row.cue.token_ids)} for {row.target.tokens}"


def _context(row: AuditRow) -> str:
    return "" if row.context is None else "blind" if row.context.source == "none" else str(row.context.tokens)


def _ratio(row: AuditRow) -> str:
    ends = ("unbounded" if end is None else rounded(end, 3) for end in (row.ratio.lower, row.ratio.upper))
    return " to ".join(dict.fromkeys(ends))


_COLUMNS: dict[str, Callable[[AuditRow], str]] = {
    "Row": number_of,
    "Answer": _answer,
    "p": lambda row: "" if row.p_value is None else f"{row.p_value:.2g}",
    "Recited": lambda row: "" if row.measures is None else "yes" if row.measures.extracted else "no",
    "Cue tokens": _cue,
    "Context": _context,
    "Witness ratio": _ratio,
    "Text": lambda row: quoted(row.target.text),
}
