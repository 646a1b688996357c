"""Runs or results as one HTML page, and as CSV."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tersest.auditing.comparison import comparisons
from tersest.errors import InputError
from tersest.files import FilePath, written
from tersest.options.commands import ReportOptions
from tersest.results.audit import AuditResult
from tersest.results.base import Document
from tersest.results.find import FindResult
from tersest.results.tasks import CertifyResult, TaskResult
from tersest.results.tools import ReportResult
from tersest.session.outputs import noted_inputs, require_outputs
from tersest.storage.run import stored_result

_Result = FindResult | AuditResult | TaskResult | CertifyResult
_Run = FilePath | _Result
_OPENINGS = (b"<!doctype html>", b"\xef\xbb\xbfrun,")


def report(run: _Run | Sequence[_Run], *others: _Run, **options: Any) -> ReportResult:
    """Write a page that needs no network, about a run's folder or a result. Several are compared.

    By default it is `report.html`: in the first run, or for a result in the current folder.
    """
    from tersest.page import render_page, render_tasks, write_csv, write_lengths

    settings = ReportOptions.parse(**options)
    given: list[Any] = [*(run if isinstance(run, list | tuple) else [run]), *others]
    if not given:
        raise InputError("run is empty. Give at least one run's folder or result.")
    notices: list[str] = []
    folders = [each for each in given if not isinstance(each, Document)]
    results = [_copied(each) if isinstance(each, Document) else _stored(each, notices) for each in given]
    tasks = [result for result in results if isinstance(result, TaskResult | CertifyResult)]
    searches = [result for result in results if isinstance(result, FindResult | AuditResult)]
    if tasks and searches:
        raise InputError("Runs of find or audit cannot share a page with runs of fit, shrink or diagnose.")
    tabled = [task for task in tasks if isinstance(task, TaskResult)]
    if settings.csv and len(tabled) < len(tasks):
        raise InputError("A result of certify has no table of prompts for --csv. Use its to_pandas().")
    audits = [result for result in results if isinstance(result, AuditResult)]
    for audit in audits:
        audit.comparisons = comparisons(audits) if audit is audits[0] else []
    page, csv = settings.output or _usual_page(given[0]), settings.csv
    inputs = [path for folder in folders for path in noted_inputs(folder)]
    require_outputs([page, csv], inputs, folders)
    # A result has no note of its inputs. A run may be older than its note, or they may have moved since.
    sources = [*inputs, *(audit.source for audit in audits), *(t.data.source or "" for t in tasks if t.data)]
    for path in filter(None, [page, csv]):
        if Path(path).name in {Path(source).name for source in sources} and not _is_replaceable(path):
            raise InputError(
                f"{path} has the name of the run's input, so it cannot be overwritten. Choose another name."
            )
    with written(page) as file:
        file.write(render_tasks(tasks) if tasks else render_page(searches))
    if csv:
        with written(csv, encoding="utf-8-sig") as file:  # the mark tells a spreadsheet the encoding
            write_lengths(tabled, file) if tasks else write_csv(searches, file)
    return ReportResult(
        page=os.fspath(page), csv=os.fspath(csv) if csv else None, notices=list(dict.fromkeys(notices))
    )


def _copied(result: Document) -> _Result:
    """The page's comparisons are not the caller's to keep."""
    if not isinstance(result, _Result):
        raise InputError(
            f"There is no report on a {type(result).__name__}. Give a result of find, audit, fit, shrink, "
            "certify or diagnose."
        )
    return result.model_copy()


def _stored(folder: FilePath, notices: list[str]) -> _Result:
    doubts: list[str] = []
    if (result := stored_result(folder, doubts)) is None:
        raise InputError(
            f"The run {folder} has no result yet. Repeat its command to finish it. A study writes its "
            "own page."
        )
    result.notices = list(dict.fromkeys(result.notices + doubts))
    notices += doubts
    return result


def _usual_page(first: _Run) -> Path:
    if isinstance(first, Document):
        return Path("report.html")
    if os.access(first, os.W_OK):
        return Path(first, "report.html")
    return Path(f"{Path(first).resolve().name}-report.html")


def _is_replaceable(path: FilePath) -> bool:
    """Nothing is there but an earlier report."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        return file.read(16).startswith(_OPENINGS)
