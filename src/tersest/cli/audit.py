from typing import Any

import click

from tersest.api.audit import audit
from tersest.cli.audit_lines import summary_lines, table_lines
from tersest.cli.flags import flags
from tersest.cli.listeners import LOADING, audit_listener
from tersest.cli.terminal import live_line, row, warn, whole_bill
from tersest.errors import InputError, Interrupted, TersestError
from tersest.options.commands import AuditOptions
from tersest.page.entries import panels_of
from tersest.results.audit import AuditResult, BadRow
from tersest.shown import visible


@click.command("audit")
@click.argument("file")
@flags(AuditOptions)
def command(file: str, as_json: bool, **options: Any) -> None:
    """Find which texts of FILE the model has memorised. The limits apply to each text."""
    try:
        with live_line(LOADING) as update:
            result = audit(file, progress=audit_listener(update), **options)
    except (Interrupted, TersestError) as stop:
        if stop.result is not None:
            _show(stop.result, as_json)
        raise
    _show(result, as_json)
    if not result.examined_a_text:
        raise InputError(
            "No text was read and no prompt was tried, so this audit shows nothing. Raise the limits."
        )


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
    tell = warn if as_json else lambda line: print(visible(line))
    for panel in panels_of([result]):
        for text in summary_lines(panel) if as_json else (*table_lines(panel), *summary_lines(panel), ""):
            tell(text)
    if result.bill:
        tell(row("Bill", whole_bill(result.bill)))
