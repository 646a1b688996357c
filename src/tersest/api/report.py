"""Runs or results as one HTML page, and as CSV."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from tersest.auditing.comparison import comparisons
from tersest.errors import InputError
from tersest.files import FilePath, written
from tersest.options.commands import ReportOptions
from tersest.options.kinds import RunSource, RunSources
from tersest.privacy import current_sources, noting_reads
from tersest.results.audit import AuditResult, Maskable
from tersest.results.base import Document
from tersest.results.find import FindResult
from tersest.results.secrets import SecretsResult
from tersest.results.shrink import TaskResult
from tersest.results.suite import SuiteResult
from tersest.results.tasks import CertifyResult
from tersest.results.tools import ReportResult
from tersest.session.delivery import would_replace
from tersest.session.outputs import is_model_file, require_outputs
from tersest.storage.inputs import noted_inputs
from tersest.storage.run import stored_result

_Result = FindResult | AuditResult | SecretsResult | SuiteResult | TaskResult | CertifyResult
_OPENING = re.compile(rb"<!doctype html>.*<title>[^<]*Tersest|\xef\xbb\xbf(?:run|verdict),", re.DOTALL)
_OPENING_BYTES = 4096


@noting_reads()
def report(run: RunSources, *others: RunSource, **options: Any) -> ReportResult:
    """Write a page that needs no network, about a run's folder or a result. Several are compared.

    By default it is `report.html`: in the first run, or for a result in the current folder.
    """
    settings = ReportOptions.parse(**options)
    given: list[Any] = [*(run if isinstance(run, list | tuple) else [run]), *others]
    if not given:
        raise InputError("run is empty. Give at least one run's folder or result.")
    notices: list[str] = []
    folders = [each for each in given if not isinstance(each, Document)]
    results = [_copied(each) if isinstance(each, Document) else _stored(each, notices) for each in given]
    tasks = [result for result in results if isinstance(result, TaskResult | CertifyResult)]
    audits = [result for result in results if isinstance(result, AuditResult | SecretsResult)]
    for audit in audits:
        audit.comparisons = comparisons(audits) if audit is audits[0] else []
    runs = [None if isinstance(each, Document) else Path(each).resolve().name for each in given]
    render, write_table = _writers(results, runs, settings)
    page, csv = settings.output or _usual_page(given[0]), settings.csv
    inputs = [path for folder in folders for path in noted_inputs(folder).paths]
    require_outputs([page, csv], inputs, folders)
    names = [*inputs, *(audit.source for audit in audits), *(t.data.source or "" for t in tasks if t.data)]
    all_known = all(
        not isinstance(each, Document) and noted_inputs(each).private is not None for each in given
    )
    for path in filter(None, [page, csv]):
        _require_replaceable(path, names, all_known)
    for each in given:
        _draw_on(each)
    with written(page) as file:
        file.write(render())
    if csv:
        with written(csv, encoding="utf-8-sig") as file:  # the mark tells a spreadsheet the encoding
            write_table(file)
    return ReportResult(
        page=os.fspath(page), csv=os.fspath(csv) if csv else None, notices=list(dict.fromkeys(notices))
    )


def _writers(
    results: Sequence[_Result], runs: Sequence[str | None], settings: ReportOptions
) -> tuple[Callable[[], str], Callable[[TextIO], None]]:
    """Of the page, and of the CSV."""
    from tersest.page import render_page, render_tasks, write_csv, write_lengths
    from tersest.page.evidence import rows_csv
    from tersest.page.render import render_sections
    from tersest.page.secrets import write_secrets
    from tersest.page.wording import section_of

    results = [each.shown(settings.show_secrets) if isinstance(each, Maskable) else each for each in results]
    tasks = [each for each in results if isinstance(each, TaskResult | CertifyResult)]
    searches = [each for each in results if isinstance(each, FindResult | AuditResult)]
    secrets = [each for each in results if isinstance(each, SecretsResult)]
    if any(isinstance(each, SuiteResult) for each in results):
        if tasks or searches or secrets or settings.csv:
            raise InputError("Runs of test share a page only with each other, and have no table for --csv.")
        return partial(render_sections, list(map(section_of, results))), lambda file: None
    if secrets and (tasks or searches):
        raise InputError("Audits of secrets share a page only with each other.")
    if tasks and searches:
        raise InputError("Runs of find or audit cannot share a page with runs of fit, shrink or diagnose.")
    if secrets:
        return partial(render_sections, list(map(section_of, secrets))), partial(write_secrets, secrets)
    if searches:
        return partial(render_page, searches, runs), partial(write_csv, searches)
    if len(tasks) == 1 and (found := getattr(tasks[0], "against", None)):
        return partial(render_tasks, tasks), lambda file: file.writelines([rows_csv(found)])
    tabled = [task for task in tasks if isinstance(task, TaskResult)]
    if settings.csv and len(tabled) < len(tasks):
        raise InputError("A result of certify has no table of prompts for --csv. Use its to_pandas().")
    return partial(render_tasks, tasks), partial(write_lengths, tabled)


def _copied(result: Document) -> _Result:
    """The page's comparisons are not the caller's to keep."""
    if not isinstance(result, _Result):
        raise InputError(
            f"There is no report on a {type(result).__name__}. Give a result of find, audit, test, fit, "
            "shrink, certify or diagnose."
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


def _usual_page(first: RunSource) -> Path:
    if isinstance(first, Document):
        return Path("report.html")
    if os.access(first, os.W_OK):
        return Path(first, "report.html")
    return Path(f"{Path(first).resolve().name}-report.html")


def _draw_on(run: RunSource) -> None:
    """A run is always private. Its report is so only if what the run was made from is."""
    sources = current_sources()
    if isinstance(run, Document):
        sources.private |= run._private
        return
    inputs = noted_inputs(run)
    sources.private |= bool(inputs.private)
    own = [run, Path(run, "run.sqlite")] if inputs.private is None else []
    for path in (*own, *(each for each in inputs.paths if not is_model_file(Path(each)))):
        sources.add(path)


def _require_replaceable(path: FilePath, inputs: Sequence[str], all_known: bool) -> None:
    """An input may have moved since the run, and a result does not say where its inputs are at all."""
    if not would_replace(path) or _is_empty_or_a_report(path):
        return
    if Path(path).name in {Path(each).name for each in inputs}:
        what = "has the name of the run's input"
    elif not all_known:
        what = "is no earlier report, and may be an input that was not recorded"
    else:
        return
    raise InputError(f"{path} {what}, so it cannot be overwritten. Choose another name.")


def _is_empty_or_a_report(path: FilePath) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(_OPENING_BYTES)
        return not start or bool(_OPENING.match(start))
    return False
