"""The card at the top of the page, for one model's part of an audit or for one search."""

from collections.abc import Iterable
from dataclasses import dataclass

from tersest.page.blocks import Block, Fact, Facts
from tersest.page.entries import Panel
from tersest.page.wording import section_of
from tersest.page.wording.audit import totals
from tersest.page.wording.find import readable_of
from tersest.page.wording.finding import finding
from tersest.page.words import plural, quoted, span, without_forbidden
from tersest.results.audit import AuditResult, Summary


@dataclass
class Card:
    label: str
    subject: str
    interrupted: bool
    summary: Summary | None
    finding: list[str]
    blocks: Iterable[Block]
    setting: list[Fact]
    notices: list[str]


def card_of(panel: Panel, label: str) -> Card:
    result, summary, setting = panel.result, panel.summary, _setting(panel)
    if not isinstance(result, AuditResult):
        subject = f"One search for a {'behaviour' if result.target.tokens is None else 'text'}"
        first, blocks = readable_of(result) or result.witness, section_of(result).blocks
        headline = [quoted(first.prompt)] if first else []
        return Card(
            label, subject, result.ended == "interrupted", None, headline, blocks, setting, result.notices
        )
    subject, blocks = result.source, []
    if summary:
        bad = f", and {plural(summary.bad_rows, 'bad row')}" if summary.bad_rows else ""
        texts = len({(row.row, row.turn) for row in panel.audited(control=False)})
        subject, blocks = (
            f"{plural(texts, 'text')} from {subject}{bad}",
            [Facts(list(totals(summary, panel)))],
        )
    return Card(label, subject, result.interrupted, summary, finding(panel), blocks, setting, result.notices)


def _setting(panel: Panel) -> list[Fact]:
    rows = [*panel.searches(control=False), *panel.searches(control=True)]
    if not rows:
        return []
    matches = ((row.target.kind, row.target.tolerance) for row in rows)
    return [
        ("Weights", _each(row.space.weights for row in rows)),
        ("Precision", _each(row.space.dtype for row in rows)),
        ("Frame", _each("plain text" if row.space.messages is None else "chat" for row in rows)),
        ("Rho", _each(f"{row.space.rho:.15g}" for row in rows)),
        *dict.fromkeys(
            ("Forbidden", f"every bound covers only prompts{without_forbidden(row.space)}")
            for row in rows
            if row.space.forbidden
        ),
        (
            "Match",
            _each(kind if within is None else f"{kind}, within {within:g}" for kind, within in matches),
        ),
        ("Output cap", f"{span([row.space.max_output for row in rows])} tokens"),
    ]


def _each(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(values))
