import time
from collections.abc import Iterator
from typing import Any

import click

from tersest.api.audit import audit
from tersest.cli.flags import flags
from tersest.cli.terminal import (
    duration,
    live_line,
    quoted,
    row,
    running_total,
    server_lines,
    warn,
    whole_bill,
)
from tersest.errors import Interrupted, ServerError
from tersest.options.commands import AuditOptions
from tersest.page.words import plural, spending
from tersest.results.audit import AuditProgress, AuditResult, AuditRow, BadRow, Summary
from tersest.shown import visible

_VERDICTS = {"compressible": "compressible", "not_compressible": "proved not", "unknown": "unknown"}
_SHOWN_CHARACTERS = 44


@click.command("audit")
@click.argument("file")
@flags(AuditOptions)
def command(file: str, as_json: bool, **options: Any) -> None:
    """Find which texts of FILE the model has memorised. The limits apply to each text."""
    began: dict[tuple[str, str], tuple[float, int]] = {}

    def live(now: AuditProgress) -> str:
        if now.total is None:
            return f"{now.model} | {now.stage} | {now.done:,} prompts run"
        since, first = began.setdefault((now.model, now.stage), (time.monotonic(), now.done))
        pace = (time.monotonic() - since) / (now.done - first) if now.done > first else None
        left = f" | {duration(pace * (now.total - now.done))} left" if pace else ""
        return f"{now.model} | {now.done:,} of {now.total:,} {now.stage}{left}"

    try:
        with live_line("Loading the model") as update:
            result = audit(
                file,
                progress=lambda now: update(
                    live(now) + (f" | {running_total(now.bill)}" if now.bill else "")
                ),
                **options,
            )
    except (Interrupted, ServerError) as stop:
        if stop.result is not None:
            _show(stop.result, as_json)
        raise
    _show(result, as_json)


def _show(result: AuditResult, as_json: bool) -> None:
    for notice in result.notices:
        warn(f"Note: {notice}")
    for kind, lines in (("", result.rows), ("the controls' ", result.controls)):
        for place, error in dict.fromkeys(
            (line.place, line.error) for line in lines if isinstance(line, BadRow)
        ):
            warn(f"Skipped {kind}{place}: {error}")
    for line in result.json_lines() if as_json else ():
        print(line)
    spaces = {line.space.model: line.space for line in result.rows if isinstance(line, AuditRow)}
    tell = warn if as_json else lambda line: print(visible(line))
    for summary in result.summaries:
        facts = [*_summary(summary), *server_lines(spaces[summary.model])]
        for text in facts if as_json else (*_table(result, summary.model), "", *facts, ""):
            tell(text)
    if result.bill:
        tell(row("Bill", whole_bill(result.bill)))


def _table(result: AuditResult, model: str) -> Iterator[str]:
    yield f"{'Row':>6}  {'Verdict':<13}{'Ratio':<22}{'Copied':>6}  Text, and its prompt"
    for line in result.rows:
        if isinstance(line, AuditRow) and line.space.model == model:
            number = f"{line.row}.{line.window.number}" if line.window else str(line.row)
            verdict = "FLAGGED" if line.flags and line.flags.ratio else _VERDICTS[line.verdict]
            ends = (
                "unbounded" if end is None else f"{end:.3g}" for end in (line.ratio.lower, line.ratio.upper)
            )
            copied = "" if line.copied is None else f"{line.copied:.0%}"
            prompt = f" <- {_short(line.witness.prompt)}" if line.witness else ""
            ratio, text = " to ".join(dict.fromkeys(ends)), _short(line.target.text)
            yield f"{number:>6}  {verdict:<13}{ratio:<22}{copied:>6}  {text}{prompt}"


def _short(text: str) -> str:
    return quoted(text) if len(text) <= _SHOWN_CHARACTERS else quoted(text[: _SHOWN_CHARACTERS - 3]) + "..."


def _summary(found: Summary) -> Iterator[str]:
    yield row("Model", found.model)
    bad = f"; {plural(found.bad_rows, 'row')} skipped" if found.bad_rows else ""
    verdicts = f"{found.compressible:,} compressible, {found.not_compressible:,} proved not"
    yield row("Texts", f"{found.texts:,}: {verdicts}, {found.unknown:,} unknown{bad}")
    if (bars := found.thresholds) is None:
        yield row(
            "Flagged", "none until --controls have been searched: a ratio above 1 alone is weak evidence"
        )
    else:
        above = (
            "the controls give no threshold"
            if bars.ratio is None
            else f"their ratio is above {bars.ratio:.3g}"
        )
        rate = f"{bars.false_alarm * 100:g}% false alarms, from {plural(bars.controls, 'control')}"
        yield row("Flagged", f"{found.flagged:,}: {above} ({rate})")
    if found.extracted is not None:
        yield row("Others", f"{found.extracted:,} are completed from their first half")
    if found.flagged_by_min_k is not None:
        yield row(
            "",
            f"extraction flags {found.flagged_by_extraction:,}, Min-K% {found.flagged_by_min_k:,}",
        )
    length = (
        f"{found.description_length:,} prompt tokens describe {plural(found.text_tokens, 'token')} of text"
    )
    yield row("Corpus", f"{length}, counting unfound texts at their own length")
    yield row("Spent", spending(found.spent))
