"""A stored run as one HTML page, and as CSV."""

import os
from pathlib import Path
from typing import Any

from tersest.auditing.comparison import comparisons
from tersest.errors import InputError
from tersest.files import FilePath, written
from tersest.options.commands import ReportOptions
from tersest.results.audit import AuditResult
from tersest.results.tasks import TaskResult
from tersest.results.tools import ReportResult
from tersest.session.outputs import noted_inputs, require_outputs
from tersest.storage.run import stored_result

_OPENINGS = (b"<!doctype html>", b"\xef\xbb\xbfrun,")


def report(run: FilePath, *others: FilePath, **options: Any) -> ReportResult:
    """Write a page that needs no network, by default `report.html` in the run. Several runs are compared."""
    from tersest.page import render_page, render_tasks, write_csv, write_lengths

    settings, results = ReportOptions.parse(**options), []
    notices: list[str] = []
    for folder in (run, *others):
        doubts: list[str] = []
        if (result := stored_result(folder, doubts)) is None:
            raise InputError(
                f"The run {folder} has no result yet. Repeat its command to finish it. A study writes its "
                "own page."
            )
        result.notices = list(dict.fromkeys(result.notices + doubts))
        notices += doubts
        results.append(result)
    tasks = [result for result in results if isinstance(result, TaskResult)]
    searches = [result for result in results if not isinstance(result, TaskResult)]
    if tasks and searches:
        raise InputError("Runs of find or audit cannot share a page with runs of fit, shrink or diagnose.")
    audits = [result for result in results if isinstance(result, AuditResult)]
    for audit in audits:
        audit.comparisons = comparisons(audits) if audit is audits[0] else []
    usual = (
        Path(run, "report.html")
        if os.access(run, os.W_OK)
        else Path(f"{Path(run).resolve().name}-report.html")
    )
    page, csv = settings.output or usual, settings.csv
    inputs = [path for folder in (run, *others) for path in noted_inputs(folder)]
    require_outputs([page, csv], inputs, [run, *others])
    # A run may be older than its note of inputs, or they may have moved since.
    sources = [*inputs, *(audit.source for audit in audits), *(task.data.source or "" for task in tasks)]
    for path in filter(None, [page, csv]):
        if Path(path).name in {Path(source).name for source in sources} and not _is_replaceable(path):
            raise InputError(
                f"{path} has the name of the run's input, so it cannot be overwritten. Choose another name."
            )
    with written(page) as file:
        file.write(render_tasks(tasks) if tasks else render_page(searches))
    if csv:
        with written(csv, encoding="utf-8-sig") as file:  # the mark tells a spreadsheet the encoding
            write_lengths(tasks, file) if tasks else write_csv(searches, file)
    return ReportResult(
        page=os.fspath(page), csv=os.fspath(csv) if csv else None, notices=list(dict.fromkeys(notices))
    )


def _is_replaceable(path: FilePath) -> bool:
    """Nothing is there but an earlier report."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        return file.read(16).startswith(_OPENINGS)
