"""Audits and single searches, brought to one shape: a panel for each model of each run, and its entries."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tersest.page.masking import for_showing
from tersest.results.audit import AuditResult, AuditRow, BadRow, DocumentVerdict, Placed, Ratio, Summary
from tersest.results.base import Space
from tersest.results.comparison import Comparison, Fate, TextChange
from tersest.results.find import FindResult
from tersest.results.inputs import InputFile

Result = AuditResult | FindResult


class PanelEntry(NamedTuple):
    panel: int
    control: bool
    row: FindResult | BadRow


@dataclass
class Panel:
    run: int
    """Its result's number, from 1."""
    result: Result
    model: str
    summary: Summary | None = None
    entries: list[PanelEntry] = field(default_factory=list)
    comparison: Comparison | None = None
    """Of an earlier model with this one."""
    changes: dict[tuple[str, str | None], TextChange] = field(default_factory=dict)
    """Its changes by their `subject`, since another run's rows may be in another order."""

    @property
    def source(self) -> str | None:
        return self.result.source if isinstance(self.result, AuditResult) else None

    @property
    def inputs(self) -> list[InputFile]:
        return self.result.inputs if isinstance(self.result, AuditResult) else []

    @property
    def space(self) -> Space | None:
        rows = (entry.row for entry in self.entries if isinstance(entry.row, FindResult))
        return (self.summary and self.summary.space) or next((row.space for row in rows), None)

    @property
    def documents(self) -> list[DocumentVerdict]:
        return self.summary.findings.documents if self.summary and self.summary.findings else []

    @property
    def texts(self) -> list[AuditRow]:
        """The rows that stand for themselves. A document's verdict stands for its windows."""
        judged = {(each.row, each.turn) for each in self.documents}
        return [row for row in self.audited(control=False) if (row.row, row.turn) not in judged]

    def audited(self, control: bool) -> list[AuditRow]:
        rows = (entry.row for entry in self.entries if entry.control == control)
        return [row for row in rows if isinstance(row, AuditRow)]

    def fate(self, entry: PanelEntry) -> Fate | None:
        row = entry.row
        change = self.changes.get(row.subject) if isinstance(row, AuditRow) and not entry.control else None
        return change.fate if change else None


def panels_of(results: Sequence[Result]) -> list[Panel]:
    panels: list[Panel] = []
    results = list(map(for_showing, results))
    for run, result in enumerate(results, 1):
        if isinstance(result, FindResult):
            panels.append(
                Panel(run, result, result.space.model, entries=[PanelEntry(len(panels), False, result)])
            )
        else:
            panels += _audit_panels(run, result, first=len(panels))
    audited = [panel for panel in panels if panel.summary]
    runs = {run: number for number, run in enumerate(dict.fromkeys(panel.run for panel in audited), 1)}
    # A comparison across runs numbers only the audits among them.
    named = dict(zip(labels([replace(each, run=runs[each.run]) for each in audited]), audited, strict=True))
    for run, result in enumerate(results, 1):
        if isinstance(result, AuditResult) and result.comparisons:
            _attach(result.comparisons, {each.model: each for each in audited if each.run == run} | named)
    return panels


def _attach(comparisons: Sequence[Comparison], named: dict[str, Panel]) -> None:
    for comparison in comparisons:
        if (before := named.get(comparison.before)) and (after := named.get(comparison.after)):
            texts = {_key(row): row.subject for row in before.audited(control=False)}
            after.comparison = comparison
            after.changes = {
                texts[change.row, change.turn, change.window]: change
                for change in comparison.texts
                if change.start is None
            }


def _audit_panels(run: int, audit: AuditResult, first: int) -> Iterable[Panel]:
    panels = {summary.model: Panel(run, audit, summary.model, summary) for summary in audit.summaries}
    numbers = {model: number for number, model in enumerate(panels, first)}
    for control, rows in ((False, audit.rows), (True, audit.controls)):
        for row in rows:
            model = row.model if isinstance(row, BadRow) else row.space.model
            if model not in panels:
                numbers[model] = first + len(panels)
                panels[model] = Panel(run, audit, model)
            panels[model].entries.append(PanelEntry(numbers[model], control, row))
    return panels.values()


def labels(panels: Sequence[Panel]) -> list[str]:
    uses = Counter(panel.model for panel in panels)
    return [f"{panel.model} (run {panel.run})" if uses[panel.model] > 1 else panel.model for panel in panels]


def in_order(panels: Sequence[Panel]) -> list[PanelEntry]:
    """Input order, controls last, with all the results for one row of one file next to each other."""
    firsts: dict[str | None, int] = {}
    files = [firsts.setdefault(panel.source, number) for number, panel in enumerate(panels)]

    def position(entry: PanelEntry) -> tuple[bool, int, int, int, int]:
        row = entry.row
        window = row.window.number if isinstance(row, AuditRow) and row.window else 0
        number, turn = (row.row, row.turn or 0) if isinstance(row, Placed) else (0, 0)
        return entry.control, files[entry.panel], number, turn, window

    return sorted((entry for panel in panels for entry in panel.entries), key=position)


def _key(row: AuditRow) -> tuple[int, int | None, int | None]:
    return row.row, row.turn, row.window.number if row.window else None


def columns_once(row: FindResult | BadRow) -> dict[str, Any]:
    """The input's other columns, if this is its row's first line. On every line they could dwarf it."""
    columns: dict[str, Any] = row.model_dump(include={"columns"}).get("columns", {})
    return columns


def number_of(row: AuditRow) -> str:
    number = f"{row.row}, turn {row.turn}" if row.turn else str(row.row)
    return f"{number}.{row.window.number}" if row.window else number


def place_of(row: AuditRow) -> str:
    return f"{row.place}, part {row.window.number} of {row.window.of}" if row.window else row.place


def ratio_of(row: FindResult) -> Ratio | None:
    """None for a behaviour, which has no length."""
    if isinstance(row, AuditRow):
        return row.ratio
    if (tokens := row.target.tokens) is None:
        return None
    return Ratio(
        lower=0 if row.upper is None else tokens / row.upper if row.upper else None,
        upper=tokens / row.lower if row.lower else None,
    )
