"""A stored run as one HTML page, and as CSV."""

import os
from pathlib import Path
from typing import Any

from tersest.auditing.comparison import comparisons
from tersest.errors import InputError
from tersest.files import FilePath, require_writable, written
from tersest.options.commands import ReportOptions
from tersest.results.audit import AuditResult
from tersest.results.tasks import TaskResult
from tersest.results.tools import ReportResult
from tersest.storage.run import stored_result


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
    for path in filter(None, [page, csv]):
        require_writable(path, [Path(folder, "run.sqlite") for folder in (run, *others)])
    with written(page) as file:
        file.write(render_tasks(tasks) if tasks else render_page(searches))
    if csv:
        with written(csv, encoding="utf-8-sig") as file:  # the mark tells a spreadsheet the encoding
            write_lengths(tasks, file) if tasks else write_csv(searches, file)
    return ReportResult(
        page=os.fspath(page), csv=os.fspath(csv) if csv else None, notices=list(dict.fromkeys(notices))
    )
