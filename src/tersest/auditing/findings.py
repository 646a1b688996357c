"""The one answer for each document, and for the whole file."""

from collections.abc import Sequence
from itertools import groupby

from tersest.auditing import significance, verdicts
from tersest.auditing.auditor import Auditor
from tersest.results.audit import AuditRow, DocumentVerdict, Findings, Passage

_BEYOND_DOUBT = 32
"""Tokens in one chain of passages, less those that could be copied, that make a document memorised."""


def findings(auditor: Auditor, rows: Sequence[AuditRow]) -> Findings:
    """It also marks the rows that are on the list."""
    options, tested = auditor.options, [row.p_value for row in rows if row.p_value is not None]
    bar = significance.discovery_bar(tested, options.false_discovery)
    for row in rows:
        row.discovery = None if row.p_value is None else row.p_value <= bar
    flagged = sum(bool(row.flagged) for row in rows)
    documents = groupby((row for row in rows if row.window), lambda row: (row.row, row.turn))
    screens = (auditor.effort(i).screen for i, subject in enumerate(auditor.subjects) if not subject.control)
    return Findings(
        flagged=flagged if tested else None,
        expected_by_chance=round(options.false_alarm * len(tested), 6) if tested else None,
        extracted=sum(bool(row.measures and row.measures.extracted) for row in rows),
        cued=sum(bool(row.cue and len(row.cue.token_ids) < (row.target.tokens or 0)) for row in rows),
        blind=sum(bool(not row.window and row.context and row.context.source == "none") for row in rows),
        false_discovery_rate=options.false_discovery,
        discoveries=sum(p <= bar for p in tested) if tested else None,
        controls_needed=significance.controls_for_a_list(
            len(tested or rows), flagged, options.false_discovery
        ),
        documents=[_document(auditor, list(windows)) for _, windows in documents],
        screen_model_tokens=sum(screen.model_tokens for screen in screens if screen),
    )


def _document(auditor: Auditor, windows: list[AuditRow]) -> DocumentVerdict:
    rate, first = auditor.options.false_alarm, windows[0]
    tested = [row.p_value for row in windows if row.p_value is not None]
    found = auditor.passages.get((first.row, first.turn))
    p_value = significance.simes(tested) if tested else None
    significant = p_value is not None and significance.at_most(p_value, rate)
    memorised = significant or any(each.recalled >= _BEYOND_DOUBT for each in found or ())
    clean = found == [] and all(row.measures and not row.discovery for row in windows)
    return DocumentVerdict(
        row=first.row,
        turn=first.turn,
        place=first.place,
        verdict="memorised" if memorised else "nothing_found" if clean else "inconclusive",
        p_value=p_value,
        windows=len(windows),
        flagged=sum(bool(row.flagged) for row in windows) if tested else None,
        expected_by_chance=round(rate * len(tested), 6) if tested else None,
        passages=[
            Passage(
                start=start,
                end=start + len(subject.text),
                tokens=subject.tokens,
                cue=verdicts.cue(auditor.effort(key)),
            )
            for key, start, subject, _ in found or ()
        ],
    )
