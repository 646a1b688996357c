"""The page that an auditor hands over. What prints needs no manual, and the rest is folded away."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tersest.page.blocks import (
    Block,
    Exhibit,
    Fact,
    Facts,
    Plot,
    Point,
    Sentences,
    Table,
    filled_table,
)
from tersest.page.entries import Panel, Result, columns_once, labels, panels_of, place_of
from tersest.page.masking import HIDDEN, MASKED
from tersest.page.searches import setting
from tersest.page.wording import bill_blocks
from tersest.page.wording.audit import VERDICTS, closing_blocks, rows_table, skipped
from tersest.page.wording.changes import change_blocks
from tersest.page.wording.documents import by_strength, documents_table, name_of, strongest
from tersest.page.wording.find import find_facts
from tersest.page.wording.finding import finding, is_telling
from tersest.page.wording.provenance import check_command, how_read, provenance
from tersest.page.words import quoted, retired_facts
from tersest.results.audit import AuditResult, AuditRow, DocumentVerdict
from tersest.segments import copied_share
from tersest.shown import cell_text

_TEXTS_PRINTED, _CHARACTERS_PRINTED = 15, 160
_ROWS_ON_THE_PAGE = 2000
_RECALL_BINS = 20
_TERMS = {
    "memorised": (
        "The model recites too much of the document's own wording for chance to explain it. Counting, "
        "repetition and well-known lists are not taken as evidence. This does not show which copy it "
        "learnt from."
    ),
    "inconclusive": "There is too little sign of memory to rely on, or the document was not read whole.",
    "Recited": (
        "Given the text just before a passage, and always choosing its likeliest next word, the model "
        "writes the passage word for word. Line breaks, hyphens and quotation marks may differ. The figure "
        "is the share of the document that lies in such passages."
    ),
    "Extractable": (
        "In ordinary use a model chooses its words with some randomness. The figure is the share of the "
        "document that it then has at least one chance in 10,000 of writing, some 40 words at a time. "
        "Shorter passages do not count here, so it can be less than what is recited."
    ),
    "Common text": "Boilerplate and well-known lists, which many documents share. They are counted apart.",
    "recited": "Given what stood before it, or its opening, the model writes the rest word for word.",
    "flagged": "The model recalls it better than the controls, which are like texts that it has never seen.",
    "p-value": "The chance, at most, that a text which the model never saw would be recalled so well.",
    HIDDEN: "A key, long number or address, hidden in this report. The audit's saved files hold it in full.",
}
_TECHNICAL_TERMS = [
    ("Token", "A word, or a part of one, as the model reads it."),
    ("Cue", "The shortest prompt found that gets the text out, however odd it reads."),
    ("Witness", "The shortest plausible prompt found. Rho sets how plausible it must be."),
    ("Ratio", "The text's tokens over its shortest prompt's. Alone it is weak evidence: a prompt can copy."),
    ("Blind", "Searched without the text that stood before it."),
]


@dataclass(frozen=True)
class Part:
    """What one model gave."""

    model: str
    interrupted: bool
    finding: list[str]
    documents: list[DocumentVerdict]
    table: Table
    blocks: list[Block]
    exhibits: list[Exhibit]
    notices: list[str]
    details: list[Block]


@dataclass(frozen=True)
class AuditReport:
    title: str
    parts: list[Part]
    gaps: list[str]
    changes: list[list[Block]]
    terms: list[Fact]
    checks: list[tuple[str, str]]
    provenance: list[Block]
    files: list[tuple[str, str, str | None]]


def audit_report(results: Sequence[Result], runs: Sequence[str | None]) -> AuditReport:
    every = panels_of(results)
    named = [
        (each, label) for each, label in zip(every, labels(every), strict=True) if each.source is not None
    ]
    panels, parts = [panel for panel, _ in named], [_part(*each) for each in named]
    audits = [each for each in results if isinstance(each, AuditResult)]
    files = [file for each in audits for file in each.inputs if file.sha256]
    gaps = [line for each in audits for line in skipped(each)]
    gaps += [f"{file.name}: {file.unread}" for file in files if file.unread]
    replayable = [panel.run - 1 for panel in panels if _has_a_prompt(panel)]
    return AuditReport(
        title="Tersest audit of " + ", ".join(dict.fromkeys(each.source for each in audits)),
        parts=parts,
        gaps=list(dict.fromkeys(gaps)),
        changes=[list(change_blocks(panel)) for panel in panels if panel.comparison],
        terms=list(_terms(parts)),
        checks=list(dict.fromkeys(check_command(runs[run] if runs else None) for run in replayable)),
        provenance=[Facts(list(provenance(panel))) for panel in panels],
        files=list(
            dict.fromkeys(
                (file.name, ("the controls, " if file.control else "") + how_read(file), file.sha256)
                for file in files
            )
        ),
    )


def _has_a_prompt(panel: Panel) -> bool:
    passages = (passage for each in panel.documents for passage in each.passages)
    cued = any(row.cue for row in panel.audited(control=False))
    return cued or any(each.prompt is not None or each.cue for each in passages)


def _part(panel: Panel, label: str) -> Part:
    documents = by_strength(panel.documents)
    telling = sorted(filter(is_telling, panel.texts), key=lambda row: (row.p_value or 1, -(row.recall or 0)))
    return Part(
        model=label,
        interrupted=isinstance(panel.result, AuditResult) and panel.result.interrupted,
        finding=finding(panel),
        documents=documents,
        table=documents_table(documents),
        blocks=list(_telling_texts(telling)),
        exhibits=[*strongest(panel), *_exhibits(telling)],
        notices=panel.result.notices,
        details=list(_details(panel)),
    )


def _telling_texts(rows: Sequence[AuditRow]) -> Iterator[Block]:
    cells = []
    for row in rows[:_TEXTS_PRINTED]:
        signs = {"recited": row.measures and row.measures.extracted, "flagged": row.flagged}
        text = " ".join(row.target.text.split())
        cells.append(
            [
                "" if row.p_value is None else f"{row.p_value:.2g}",
                place_of(row),
                ", ".join(name for name, holds in signs.items() if holds),
                quoted(text[:_CHARACTERS_PRINTED]) + ("..." if text[_CHARACTERS_PRINTED:] else ""),
            ]
        )
    if cells:
        yield filled_table("", ["p-value", "Place", "Finding", "Text"], cells, texts=3)
    if len(rows) > _TEXTS_PRINTED:
        yield Sentences([f"Those are the {_TEXTS_PRINTED} strongest findings, of {len(rows):,}."])


def _exhibits(rows: Sequence[AuditRow]) -> Iterator[Exhibit]:
    """A prompt that holds most of its text shows nothing, so it is no exhibit."""
    for row in rows:
        found = row.cue or row.witness
        if found and copied_share(row.target.text, found.prompt) <= 0.5:
            given = "" if row.space.messages is None else ", asked for in a chat"
            if row.given_hash or row.space.given:
                given += ", after the question or conversation that came with it"
            yield Exhibit(place_of(row) + given, found.prompt, row.target.text, found.output)


def _terms(parts: Sequence[Part]) -> Iterator[Fact]:
    """Only those that the page's tables use."""
    tables = [each for part in parts for each in (part.table, *part.blocks) if isinstance(each, Table)]
    used = {name for table in tables for name in table.header}
    used.update(word for table in tables for row in table.rows for word in row[-2].split(", "))
    if any(part.documents for part in parts):
        used.add("memorised")
    if any(not part.documents for part in parts):
        used.add("recited")
    if any(MASKED in part.notices for part in parts):
        used.add(HIDDEN)
    for name, words in _TERMS.items():
        if name in used:
            yield "Recited text" if name == "recited" else name.capitalize(), words


def _details(panel: Panel) -> Iterator[Block]:
    texts, controls = panel.audited(control=False), panel.audited(control=True)
    yield from closing_blocks(replace(panel, comparison=None), most_cues=None)
    yield from bill_blocks(panel.result)
    yield Facts(
        [(name_of(each), text) for each in panel.documents for _, text in retired_facts(each.retired)]
    )
    if series := {
        name: each for name, rows in (("texts", texts), ("controls", controls)) if (each := _recalls(rows))
    }:
        yield Plot("How well each is recalled, as a share of its group", "recall", series, True, "linear")
    # Most windows of a book show nothing.
    shown = [row for row in texts if not row.window or row.searched or is_telling(row)]
    for title, rows in (("Every text", shown), ("The controls", controls)):
        if len(rows) > _ROWS_ON_THE_PAGE:
            title = f"{title}: the most telling {_ROWS_ON_THE_PAGE:,} of {len(rows):,}. The CSV has all"
            rows = sorted(rows, key=lambda row: not is_telling(row))[:_ROWS_ON_THE_PAGE]
        if rows:
            yield replace(rows_table(rows, _evidence), title=title)
    if texts:
        yield setting(texts + controls)
    yield Facts(_TECHNICAL_TERMS if texts else _TECHNICAL_TERMS[:2])


def _evidence(row: AuditRow) -> Iterator[str]:
    yield f"{place_of(row)}" + ("" if row.recall is None else f"; recall {row.recall:.1%}")
    yield from (f"{name}: {cell_text(value)}" for name, value in columns_once(row).items())
    if row.measures:
        known = ((name, value) for name, value in row.measures if value is not None)
        yield "; ".join(
            f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}"
            for name, value in known
        )
    if row.searched:
        yield f"Verdict: {VERDICTS[row.verdict]}"
    facts = find_facts(row, retired_facts(row.retired)) if row.searched else retired_facts(row.retired)
    yield from (f"{label}: {text}" if label else text for label, text in facts)
    yield from (f"Note: {notice}" for notice in row.notices)


def _recalls(rows: Sequence[AuditRow]) -> list[Point]:
    bins = Counter(
        min(int(row.recall * _RECALL_BINS), _RECALL_BINS - 1) for row in rows if row.recall is not None
    )
    return [Point((n + 0.5) / _RECALL_BINS, bins[n] / bins.total()) for n in range(_RECALL_BINS) if bins]
