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
    for folder in (run, *others):
        if (result := stored_result(folder)) is None:
            raise InputError(
                f"The run {folder} has no result yet. Repeat its command to finish it. A study writes its "
                "own page."
            )
        results.append(result)
    tasks = [result for result in results if isinstance(result, TaskResult)]
    searches = [result for result in results if not isinstance(result, TaskResult)]
    if tasks and searches:
        raise InputError("Runs of find or audit cannot share a page with runs of fit, shrink or diagnose.")
    audits = [result for result in results if isinstance(result, AuditResult)]
    for audit in audits:
        audit.comparisons = comparisons(audits) if audit is audits[0] else []
    page, csv = settings.output or Path(run, "report.html"), settings.csv
    for path in filter(None, [page, csv]):
        require_writable(path, [Path(folder, "run.sqlite") for folder in (run, *others)])
    with written(page) as file:
        file.write(render_tasks(tasks) if tasks else render_page(searches))
    if csv:
        with written(csv, encoding="utf-8-sig") as file:  # the mark tells a spreadsheet the encoding
            write_lengths(tasks, file) if tasks else write_csv(searches, file)
    return ReportResult(page=os.fspath(page), csv=os.fspath(csv) if csv else None)
