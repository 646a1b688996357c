"""A panel's summary, in words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tersest.page.entries import Panel
from tersest.page.finding import description_length, finding
from tersest.page.words import (
    RETIRED,
    gate_work,
    percent,
    plural,
    retired_figures,
    server_facts,
    spending,
    unknown,
    unreachable,
    without_forbidden,
)
from tersest.results.audit import AuditResult, Summary
from tersest.results.find import MOSTLY, FindResult

Fact = tuple[str, str]


@dataclass
class Card:
    label: str
    subject: str
    interrupted: bool
    summary: Summary | None
    finding: list[str]
    figures: list[Fact]
    setting: list[Fact]
    notices: list[str]


def card_of(panel: Panel, label: str) -> Card:
    result, summary, setting = panel.result, panel.summary, _setting(panel)
    if isinstance(result, AuditResult):
        figures = list(_audit_figures(summary, panel)) if summary else []
        subject = result.source
        if summary:
            bad = f", and {plural(summary.bad_rows, 'bad row')}" if summary.bad_rows else ""
            texts = len({(row.row, row.turn) for row in panel.audited(control=False)})
            subject = f"{plural(texts, 'text')} from {subject}{bad}"
        return Card(
            label, subject, result.interrupted, summary, finding(panel), figures, setting, result.notices
        )
    subject = f"One search for a {'behaviour' if result.target.tokens is None else 'text'}"
    figures = list(_search_figures(result))
    return Card(label, subject, result.ended == "interrupted", None, [], figures, setting, result.notices)


def _audit_figures(summary: Summary, panel: Panel) -> Iterator[Fact]:
    length = _span(list(description_length(summary, panel.audited(control=False))))
    yield "Description length", f"{length} tokens, against {summary.text_tokens:,} of text"
    if summary.findings and (screen := summary.findings.screen_model_tokens):
        yield "Screen", plural(screen, "model token")
    yield "Spent", spending(summary.spent)
    if summary.retired:
        yield RETIRED, retired_figures(summary.retired)


def _search_figures(result: FindResult) -> Iterator[Fact]:
    shortest = f"the shortest prompt{without_forbidden(result.space)}"
    if result.status == "unreachable":
        yield "Result", unreachable(result.space)
    elif result.upper is None:
        yield "Result", unknown(result)
    elif result.lower == result.upper:
        yield "Result", f"{shortest} has exactly {plural(result.upper, 'token')}"
    else:
        yield "Result", f"{shortest} has {result.lower} to {result.upper} tokens"
    if result.copied is not None:
        warning = ", so it is mostly a copy" if result.copied > MOSTLY else ""
        yield "Copied", f"the prompt holds {result.copied:.0%} of the text's words{warning}"
    if other := result.uncopied:
        yield "No copy", f"“{other.prompt}”, whose output begins “{other.output}”"
    for number, kind in enumerate(result.kinds or (), 1):
        said = f"“{kind.witness.prompt}” gives “{kind.witness.output}”"
        if rate := kind.success_rate:
            interval = f"95% interval {percent(rate.low)} to {percent(rate.high)}"
            count = f"{rate.successes:,} of {rate.trials:,}"
            if rate.undecided:
                count += f", {rate.undecided:,} undecided"
            said += f"; at temperature {rate.temperature:g} it works in {count} ({interval})"
        yield f"Kind {number}", said
    if result.gate:
        unproved = ": no prompt was found, which is not a proof" if result.gate.reason == "none-found" else ""
        yield "Gate", (f"passed{unproved}" if result.gate.passed else "failed") + f"; {gate_work(result)}"
    yield "Spent", spending(result.spent)


def _setting(panel: Panel) -> list[Fact]:
    rows = [*panel.searches(control=False), *panel.searches(control=True)]
    if not rows:
        return []
    matches = ((row.target.kind, row.target.tolerance) for row in rows)
    return [
        ("Weights", _each(row.space.weights for row in rows)),
        ("Precision", _each(row.space.dtype for row in rows)),
        *dict.fromkeys(fact for row in rows for fact in server_facts(row.space)),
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
        ("Output cap", f"{_span([row.space.max_output for row in rows])} tokens"),
    ]


def _each(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(values))


def _span(counts: list[int]) -> str:
    least, most = min(counts), max(counts)
    return f"{most:,}" if least == most else f"{least:,} to {most:,}"
