import shlex
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import click

from tersest.api.audit import audit
from tersest.cli.blocks import block_lines
from tersest.cli.flags import flags
from tersest.cli.listeners import LOADING, audit_listener
from tersest.cli.terminal import live_line, warn
from tersest.errors import InputError, Interrupted, TersestError
from tersest.options.audit import AuditOptions
from tersest.page.blocks import Block, Facts, Sentences
from tersest.page.entries import panels_of
from tersest.page.masking import for_showing
from tersest.page.wording import bill_blocks, section_of
from tersest.page.wording.audit import closing_blocks, estimate_words, finding_blocks, rows_table, skipped
from tersest.page.wording.provenance import reading_facts
from tersest.results.audit import AuditProgress, AuditResult
from tersest.results.secrets import SecretsResult


@click.command("audit")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@flags(AuditOptions)
def command(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Find what the model has memorised of documents, folders, or tables of texts."""
    terminal = _Terminal(as_json)
    try:
        with terminal.live:
            terminal.open_line(LOADING)
            result = audit(*files, progress=terminal.listen, **options)
    except (Interrupted, TersestError) as stop:
        if stop.result is not None:
            terminal.show(stop.result)
        raise
    terminal.show(result)
    if isinstance(result, SecretsResult) or any(result.passage_lines()):
        run = options.get("run")
        how = (
            f"run: tersest report {shlex.quote(run)}" if run else "add --run DIR, and run: tersest report DIR"
        )
        warn(f"For a page to hand over, with every prompt in full, {how}")
    if isinstance(result, AuditResult) and not result.examined_a_text:
        raise InputError(
            "No text was read and no prompt was tried, so this audit shows nothing. Raise the limits."
        )


class _Terminal:
    """It says each thing as soon as it is known, and only once."""

    def __init__(self, as_json: bool) -> None:
        self.live, self._as_json = ExitStack(), as_json
        self._said: set[tuple[str, ...]] = set()

    def open_line(self, first: str) -> None:
        self._update = audit_listener(self.live.enter_context(live_line(first)))

    def listen(self, now: AuditProgress) -> None:
        if now.estimate or now.result:
            self.live.close()  # while it is open, it sends all that is printed to stderr
            if now.estimate:
                self._say([Facts(list(reading_facts(now.estimate.inputs)))])
                for line in (*block_lines([Sentences(estimate_words(now.estimate), "Cost")]), ""):
                    warn(line)
            for panel in panels_of([now.result]) if now.result else ():
                self._say(finding_blocks(panel))
            self.open_line(now.model)
        self._update(now)

    def show(self, result: AuditResult | SecretsResult) -> None:
        for notice in for_showing(result).notices:
            warn(f"Note: {notice}")
        for line in result.json_lines() if self._as_json else ():
            print(line)
        if isinstance(result, SecretsResult):
            self._say(section_of(result).blocks)
            return
        for line in skipped(result):
            warn(f"Skipped {line}")
        self._say([Facts(list(reading_facts(result.inputs)))])
        panels = panels_of([result])
        for panel in panels:
            self._say(finding_blocks(panel))
        for panel in panels:
            blocks: list[Block] = [Facts([("Model", panel.model)])] if panels[1:] else []
            if panel.texts and not self._as_json:
                blocks.append(rows_table(panel.texts))
            self._say([*blocks, *closing_blocks(panel)])
        self._say(bill_blocks(result))

    def _say(self, blocks: Iterable[Block]) -> None:
        lines = tuple(block_lines(blocks))
        if lines and lines not in self._said:
            self._said.add(lines)
            click.echo("\n".join([*lines, ""]), err=self._as_json)
