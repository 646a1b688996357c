"""What the pages' scripts read. Records are arrays, which `data.js` names again, to keep a big page small."""

import json
import math
from collections.abc import Sequence
from typing import Any

from tersest.page.blocks import Fact, Plot
from tersest.page.entries import (
    Panel,
    PanelEntry,
    column_names,
    in_order,
    labels,
    place_of,
    ratio_of,
)
from tersest.page.wording.audit import VERDICTS, compared
from tersest.page.wording.changes import FATES
from tersest.page.wording.find import find_facts
from tersest.page.words import OUT_OF_REACH, mass, retired_facts, without_forbidden
from tersest.results.audit import AuditRow, BadRow
from tersest.results.base import Witness
from tersest.results.find import FindResult
from tersest.shown import cell_text, visible

_RECALL_BINS = 20


def payload(panels: Sequence[Panel]) -> str:
    """JSON that can stand inside a script element."""
    everything = in_order(panels)
    entries = [entry for entry in everything if _has_a_line(entry, panels[entry.panel])]
    columns = {name: number for number, name in enumerate(column_names(entries))}
    # All the lines of a row share its cells, and name them by their place in this list.
    inputs = {panels[entry.panel].input_row(entry): entry.columns for entry in entries}
    places = {key: place for place, key in enumerate(inputs)}
    # Many rows state the same facts, and so name those by their place too.
    facts: dict[Fact, int] = {}
    # One row at a time, so that only its text is kept.
    rows = ",".join(_compact(_entry(entry, panels[entry.panel], places, facts)) for entry in entries)
    data = {
        "models": [visible(label) for label in labels(panels)],
        "columns": [visible(name) for name in columns],
        "cells": [
            {columns[name]: visible(cell_text(value)) for name, value in own.items()}
            for own in inputs.values()
        ],
        "facts": [[label, visible(text)] for label, text in facts],
        "recalls": [[_recalls(panel, control) for control in (False, True)] for panel in panels],
        "passedOver": len(everything) - len(entries),
        "fates": FATES,
        "verdicts": VERDICTS,
        "outOfReach": OUT_OF_REACH,
    }
    return f"[{_compact(data)},[{rows}]]"


def plot_payload(plot: Plot) -> str:
    """JSON for `plotChart`. The series are pairs, since an object would put names such as "2" first."""

    def number(value: float | None) -> float | None:
        return float(value) if value is not None and math.isfinite(value) else None

    series = [[name, [list(map(number, point)) for point in points]] for name, points in plot.series.items()]
    return _compact(vars(plot) | {"series": series})


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _has_a_line(entry: PanelEntry, panel: Panel) -> bool:
    """The screen passes over most of a book's windows. Of those, only the telling ones are kept."""
    row = entry.row
    if not isinstance(row, AuditRow) or row.searched or not row.window:
        return True
    recited = row.measures and row.measures.extracted
    return bool(row.flagged or recited) or panel.fate(entry) not in (None, "absent")


def _recalls(panel: Panel, control: bool) -> list[int]:
    counts = [0] * _RECALL_BINS
    for row in panel.audited(control):
        if row.recall is not None:
            counts[min(int(row.recall * _RECALL_BINS + 1e-9), _RECALL_BINS - 1)] += 1
    return counts


def _entry(
    entry: PanelEntry, panel: Panel, places: dict[tuple[int, bool, int], int], facts: dict[Fact, int]
) -> list[Any]:
    row, cells = entry.row, places[panel.input_row(entry)]
    notices = list(row.notices)
    if isinstance(row, FindResult) and row.space.forbidden:
        notices.append(f"These bounds cover only prompts{without_forbidden(row.space)}.")
    head = [entry.panel, int(entry.control), _place(row), cells, list(map(visible, notices))]
    if isinstance(row, BadRow):
        return [*head, visible(row.error)]
    stated = find_facts(row, retired_facts(row.retired) if isinstance(row, AuditRow) else ())
    search = [*_search(row), [facts.setdefault(fact, len(facts)) for fact in stated]]
    if not isinstance(row, AuditRow):
        return [*head, None, search]
    reading = [row.verdict, _short(row.copied), row.near and visible(row.near.prompt)]
    has_answer = panel.summary and panel.summary.findings
    return [*head, None, search, reading, has_answer and _answer(row, panel.fate(entry))]


def _place(row: FindResult | BadRow) -> str:
    return visible(
        place_of(row) if isinstance(row, AuditRow) else row.place if isinstance(row, BadRow) else "find"
    )


def _search(row: FindResult) -> list[Any]:
    ratio = ratio_of(row)
    return [
        visible(row.target.text),
        row.target.kind,
        row.target.tokens,
        row.status,
        row.lower,
        row.upper,
        ratio and [_short(ratio.lower), _short(ratio.upper)],
        row.witness and _witness(row.witness),
        row.space.rho,
        row.spent.model_tokens,
        [[step.model_tokens, step.lower, step.upper] for step in row.history],
        [[float(mass(point.rho)), point.lower, point.upper] for point in row.frontier],
        [
            [
                level.length,
                level.prompts,
                float(mass(level.below_rho)),
                int(level.complete),
                level.capped,
                level.undecided,
            ]
            for level in row.ruled_out
        ],
        row.readable,
        _witness(row.likelier) if row.likelier and row.readable == "likelier" else None,
    ]


def _witness(witness: Witness) -> list[Any]:
    needs = [float(mass(need)) for need in witness.needs]
    return [visible(witness.prompt), list(map(visible, witness.pieces)), needs]


def _answer(row: AuditRow, fate: str | None) -> list[Any]:
    # A server's samples are not measured, which is not the same as out of reach.
    measures = row.measures and row.measures.model_dump(
        exclude={"samples_needed"} if row.space.server else None
    )
    return [
        row.flagged,
        _short(row.p_value),
        row.discovery,
        _short(row.recall),
        row.cue and _witness(row.cue),
        row.cue and len(row.cue.token_ids),
        _short(row.cue_ratio),
        row.context and dict(row.context),
        measures and {name: _short(v) if isinstance(v, float) else v for name, v in measures.items()},
        row.searched,
        fate,
        compared(row, with_reading=True),
        row.compared and [_short(row.compared.recall), _short(row.compared.best_control)],
    ]


def _short(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.5g}")
