"""`find` for every text of a file, sharing the work, with a verdict on each."""

import dataclasses
import gc
import os
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from typing import Any

from tersest.auditing import verdicts, write_up
from tersest.auditing.auditor import Auditor
from tersest.auditing.pairs import pair_lines
from tersest.auditing.searching import search_each
from tersest.auditing.sweeping import share_a_sweep
from tersest.errors import InputError, Interrupted, ServerError
from tersest.files import require_writable, written
from tersest.options.commands import AuditOptions
from tersest.prompts.conversation import conversation
from tersest.results.audit import AuditProgress, AuditResult, AuditRow
from tersest.session.identity import SEARCH_SETTINGS, settings_of
from tersest.session.serving import billed, open_account, proof_notices
from tersest.session.store import open_store
from tersest.session.workers import WarmUp, open_workers
from tersest.storage.run import Run
from tersest.tables import Column, Row, read_rows
from tersest.targets.any_text import AnyText
from tersest.workers.cluster import require_cluster

_USUAL_COLUMNS = ("text", "quote", "content", "document", "sentence", "passage")


def audit(
    texts: Any, *, progress: Callable[[AuditProgress], None] | None = None, **options: Any
) -> AuditResult:
    """Audit a file, a folder, or a list of strings or dicts. `model` may be a list, to compare several.

    The limits apply to each text. Ctrl-C raises `Interrupted`, whose `result` is what is known so far.
    """
    settings = AuditOptions.parse(**options)
    column = Column("text", settings.column, _USUAL_COLUMNS, "--column")
    rows = read_rows(texts, [column], settings.format)
    controls = [] if settings.controls is None else _read_controls(settings.controls, column, settings.format)
    inputs = [texts, settings.controls, settings.messages]
    if settings.messages is not None:
        settings = settings.model_copy(update={"messages": conversation(None, settings.messages)})
    if settings.ray:
        require_cluster(settings.ray)

    source = os.path.basename(os.path.abspath(texts)) if isinstance(texts, str | os.PathLike) else "a list"
    result = AuditResult(source=source, interrupted=False, summaries=[], rows=[], controls=[])
    with closing(Run(settings.run)) if settings.run else nullcontext() as run, open_account(run) as account:
        for path in filter(None, [settings.export_pairs, settings.summary]):
            require_writable(path, inputs)
        if run:
            run.hold_to("command", {"the command": "audit", "the number of models": len(settings.models)})
            match = {"--match": settings.match or "prefix"}
            held = (*SEARCH_SETTINGS, "keep_whitespace", "window", "thorough")
            run.hold_to("options", settings_of(settings, held) | match)

        def auditor(part: int) -> Auditor:
            if part:
                gc.collect()  # frees one model before the next is loaded
            return Auditor(
                settings.model_copy(update={"model": settings.models[part]}),
                rows,
                controls,
                run,
                part,
                account,
                progress,
            )

        for part in range(1, len(settings.models)):
            auditor(part)  # so that a bad model fails now, and not after hours spent on the first
        failure = None
        for part in range(len(settings.models)):
            try:
                _audit_one(result, auditor(part))
            except KeyboardInterrupt:
                if not result.summaries:
                    raise
                result.interrupted = True
            except ServerError as error:
                if not result.summaries:
                    raise
                result.interrupted, failure = True, error
            if result.interrupted:
                break
        result.rows.sort(key=lambda line: line.row)
        result.controls.sort(key=lambda line: line.row)
        billed(result, account)
        if run:
            run.commit(result, settings.limits)
    if settings.export_pairs:
        with written(settings.export_pairs) as file:
            file.writelines(line + "\n" for line in pair_lines(result))
    if settings.summary:
        with written(settings.summary) as file:
            file.write(result.summary_json() + "\n")
    if failure:
        failure.result = result
        raise failure
    if result.interrupted:
        raise Interrupted(result)
    return result


def _read_controls(source: Any, column: Column, format: str | None) -> list[Row]:
    """--column and --format describe the main file, and the controls need not be saved the same way."""
    if source == "-":  # it can be read only once
        return read_rows(source, [column], format)
    for kind in dict.fromkeys([None, format]):
        with suppress(InputError):
            return read_rows(source, [column], kind)
    return read_rows(source, [dataclasses.replace(column, name=None)])


def _audit_one(result: AuditResult, auditor: Auditor) -> None:
    try:
        _work(auditor)
    except KeyboardInterrupt:
        result.interrupted = True
    except ServerError:
        _write_up(result, auditor)
        raise
    _write_up(result, auditor)


def _work(auditor: Auditor) -> None:
    """The shared sweep, then each text's own search, the controls first.

    After Ctrl-C too, the auditor holds all that was established.
    """
    options, space = auditor.options, auditor.space
    texts = [subject.text.encode() for subject in auditor.subjects]
    any_text = AnyText(texts, options.match or "prefix", options.keep_whitespace)
    with ExitStack() as stack:
        store = stack.enter_context(open_store(space, options, auditor.run, auditor.part))
        auditor.efforts = store.efforts
        stack.callback(lambda: auditor.notices.extend(store.notices + proof_notices(space)))
        stack.callback(auditor.calibrate)
        workers = stack.enter_context(open_workers(WarmUp(options, auditor.record, any_text)))
        if not options.no_sweep and space.provable:
            share_a_sweep(auditor, any_text, store, workers)
        if not options.sweep_only:
            for control in (True, False):
                search_each(auditor, control, store, workers)
                auditor.calibrate()


def _write_up(result: AuditResult, auditor: Auditor) -> None:
    rows, controls = (list(write_up.lines(auditor, control)) for control in (False, True))
    thresholds = auditor.calibration.thresholds if auditor.calibration else None
    result.summaries.append(verdicts.summary(auditor.record.model, rows, controls, thresholds))
    missed = sum(
        isinstance(r, AuditRow) and bool(r.baselines and r.baselines.extracted) and not r.witness
        for r in rows
    )
    if missed and auditor.record.rho < 1:
        auditor.notices.append(
            f"Texts that the model completes from their first half, but with no prompt found: {missed:,}. "
            "A prompt must also make the model begin the text, which few plausible ones do. Try --rho 1."
        )
    result.rows += rows
    result.controls += controls
    result.notices += [notice for notice in auditor.notices if notice not in result.notices]
