"""An audit, in words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tersest.page.blocks import Block, Fact, Facts, Gist, Prose, Sentences, Table, filled_table
from tersest.page.entries import Panel, number_of, panels_of
from tersest.page.masking import for_showing
from tersest.page.wording.changes import change_blocks
from tersest.page.wording.documents import by_strength, cues_table, documents_table, strongest
from tersest.page.wording.find import NONE_READS, copied_by, find_blocks, readable_of
from tersest.page.wording.finding import description_length, finding, is_telling, remarks
from tersest.page.wording.provenance import reading_facts
from tersest.page.words import (
    duration,
    percent,
    plural,
    quoted,
    retired_facts,
    rounded,
    server_facts,
    span,
    spending,
)
from tersest.results.audit import AuditResult, AuditRow, AuditVerdict, BadRow, Estimate, Summary
from tersest.results.secrets import LIST_OF_SECRETS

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
_DOCUMENTS, _PASSAGES, _CUES = 20, 5, 10
"""How many the terminal and a notebook show."""


def audit_blocks(result: AuditResult) -> Iterator[Block]:
    """With what matters most first, for a view that may be cut short."""
    if read := list(reading_facts(result.inputs)):
        yield Facts(read)
    for panel in panels_of([result]):
        yield from finding_blocks(panel)
        if rows := sorted(panel.texts, key=lambda row: (not is_telling(row), row.cue is None)):
            yield rows_table(rows)
        yield from closing_blocks(panel)
    if lines := skipped(result):
        yield Prose("Skipped", lines)


def estimate_words(estimate: Estimate) -> list[str]:
    about = float(f"{estimate.screen_model_tokens:.2g}")
    words = []
    if about:
        words.append(f"The first answer takes about {about:,.0f} model tokens if little is recited,")
        words.append("and several times that if much is.")
    if estimate.searches:
        limits = [plural(estimate.search_model_tokens, "model token")] if estimate.search_model_tokens else []
        limits += [duration(estimate.search_seconds)] if estimate.search_seconds else []
        most = f" That takes at most {' or '.join(limits)} in all." if limits else ""
        if any(file.read_as == LIST_OF_SECRETS for file in estimate.inputs):
            return [f"Each row is sought as a secret.{most} --no-secrets takes the rows as texts."]
        words.append(f"Then a shorter prompt is sought for each text, or each passage that is found.{most}")
        words += ["--screen-only leaves that out."] if about else []
    return [" ".join(words)] if words else []


def skipped(result: AuditResult) -> list[str]:
    files = (("", result.rows), ("the controls' ", result.controls))
    lines = (
        f"{whose}{row.place}: {row.error}" for whose, rows in files for row in rows if isinstance(row, BadRow)
    )
    return list(dict.fromkeys(lines))


def finding_blocks(panel: Panel) -> Iterator[Block]:
    """All that is known as soon as the texts have been read."""
    if panel.summary is None:
        return
    yield Facts([("Model", panel.model)])
    yield Sentences(finding(panel), "Finding")
    documents, passages = by_strength(panel.documents), strongest(panel)
    if documents:
        yield documents_table(documents[:_DOCUMENTS])
    if len(documents) > _DOCUMENTS:
        rest = documents[_DOCUMENTS:]
        nothing = ", in which nothing was found" if rest[0].verdict == "nothing_found" else ""
        yield Sentences([f"And {len(rest):,} more{nothing}. --json has them all."])
    yield from passages[:_PASSAGES]
    if len(passages) > _PASSAGES:
        yield Sentences([f"Those are the strongest {_PASSAGES}. --export-passages FILE writes them all."])


def closing_blocks(panel: Panel, most_cues: int | None = _CUES) -> Iterator[Block]:
    """What the searches added, and what it all cost."""
    if panel.summary is None:
        return
    if (cues := cues_table(by_strength(panel.documents))).rows:
        yield replace(cues, rows=cues.rows[:most_cues])
    if said := list(remarks(panel)):
        yield Sentences(said, "Searches")
    yield Facts(list(_totals(panel, panel.summary)))
    yield from change_blocks(panel)


def _totals(panel: Panel, summary: Summary) -> Iterator[Fact]:
    if searched := any(row.searched for row in panel.audited(control=False)):
        yield "Bounds", ", ".join(f"{getattr(summary, field):,} {name}" for field, name in VERDICTS.items())
    if searched and not panel.documents:  # the summary counts a document's tokens, which no row bounds
        length = span(description_length(summary, panel.audited(control=False)))
        counting = "counting each text at no more than its own length"
        yield "Corpus", f"{length} tokens describe {summary.text_tokens:,} of text, {counting}"
    if summary.bad_rows:
        yield "Skipped", f"{summary.bad_rows:,} that could not be audited"
    screen = summary.findings and summary.findings.screen_model_tokens
    yield "Spent", spending(summary.spent) + (f", {screen:,} of them on reading the texts" if screen else "")
    yield from server_facts(panel.space) if panel.space else ()
    yield from retired_facts(summary.retired)


def rows_table(rows: Sequence[AuditRow], more: Callable[[AuditRow], Iterable[str]] = lambda row: ()) -> Table:
    """`more` gives further lines to go under a row."""
    cells = [[cell(row) for cell in _COLUMNS.values()] for row in rows]
    return filled_table("", list(_COLUMNS), cells, [[*_notes(row), *more(row)] for row in rows])


def row_blocks(row: AuditRow) -> Iterator[Block]:
    row = for_showing(row)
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


def _answer(row: AuditRow) -> str:
    if row.flagged:
        return "FLAGGED, listed" if row.discovery else "FLAGGED"
    return "" if row.flagged is None else "not flagged"


def _cue(row: AuditRow) -> str:
    if row.cue is None:
        return "none found" if row.searched else ""
    return f"{len(row.cue.token_ids)} for {row.target.tokens}"


def _context(row: AuditRow) -> str:
    return "" if row.context is None else "blind" if row.context.source == "none" else str(row.context.tokens)


def _ratio(row: AuditRow) -> str:
    if not row.searched:
        return ""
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
