"""`find` for every text of a file, sharing the work, with a verdict on each."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from tersest.api.secrets import are_secrets, audit_secrets, read_secrets
from tersest.auditing import verdicts, write_up
from tersest.auditing.auditor import Auditor
from tersest.auditing.comparison import comparisons, settings_to_share
from tersest.auditing.findings import findings
from tersest.auditing.notices import notices
from tersest.auditing.pairs import pair_lines
from tersest.auditing.row_jobs import search_each
from tersest.auditing.screen import estimate, screen
from tersest.auditing.sources import Inputs, read_controls, read_inputs, separate_sources
from tersest.auditing.sweeping import any_text_of, share_a_sweep
from tersest.options.audit import AuditOptions
from tersest.options.kinds import RowSource
from tersest.page.csv_file import passage_export
from tersest.prompts.conversation import conversation
from tersest.results.audit import AuditProgress, AuditResult, AuditRow
from tersest.results.secrets import SecretsResult
from tersest.session.delivery import Export, deliver, would_replace
from tersest.session.identity import SEARCH_SETTINGS, settings_of
from tersest.session.life import open_session
from tersest.session.serving import billed, proof_notices
from tersest.session.workers import WarmUp


def audit(
    texts: RowSource,
    *more: RowSource,
    progress: Callable[[AuditProgress], None] | None = None,
    **options: Any,
) -> AuditResult | SecretsResult:
    """Audit files and folders, or a list of strings or dicts. `model` may be a list, to compare several.

    The limits apply to each text. Ctrl-C raises `Interrupted`, whose `result` is what is known so far.
    """
    settings = AuditOptions.parse(**options)
    column, format = settings.column, settings.format
    sources = separate_sources([texts, *more])
    read = read_secrets(sources, settings) if settings.secrets else read_inputs(sources, column, format)
    if settings.secrets or are_secrets(read.rows, settings):
        return audit_secrets(read, sources, settings, progress)
    unseen = Inputs("") if settings.controls is None else read_controls(settings.controls, column, format)
    rows, controls = read.rows, unseen.rows
    inputs = [*sources, settings.controls, settings.messages]
    if settings.messages is not None:
        settings = settings.model_copy(update={"messages": conversation(None, settings.messages)})
    facts = {"the number of models": len(settings.models)}
    result = AuditResult(source=read.source, interrupted=False, summaries=[], rows=[], controls=[])
    result.inputs, result.notices = read.files + unseen.files, read.notices + unseen.notices
    result._unmasked = settings.show_secrets
    result.settings = settings_to_share(settings, (row.text for row in controls))
    outputs = [settings.export_pairs, settings.export_passages, settings.summary]
    with open_session("audit", settings, outputs=outputs, inputs=inputs, facts=facts) as session:
        held = settings_of(
            settings, (*SEARCH_SETTINGS, "keep_whitespace", "window", "thorough", "context_tokens")
        )
        session.hold("options", held | {"--match": settings.match or "prefix"})

        def auditor(part: int) -> Auditor:
            session.meter.start()
            own = settings.model_copy(update={"model": settings.models[part]})
            if len(settings.models) > 1:  # unlearning lowers recall, which must not shorten the search
                own = own.model_copy(update={"time": settings.limits[1]})
            made = Auditor(own, rows, controls, session, part, progress)
            if len(settings.models) > 1 and not isinstance(own.model, str):
                made.record.model += f" (model {part + 1})"  # loaded models often share a name
            return made

        for part in range(1, len(settings.models)):
            auditor(part)  # so that a bad model fails now, and not after hours spent on the first
        stored: AuditResult | None = session.stored()
        if stored and not stored.summaries[0].findings:
            # It was never screened, and these limits leave no room to. A new write-up would only say less.
            auditor(0)  # which checks that the settings are the run's
            return deliver(stored.shown(settings.show_secrets), partial(_exports, stored, settings))
        for part in range(len(settings.models)):
            with session.stoppable():
                _audit_one(result, auditor(part), tells=progress is not None)
            if session.stop:
                break
        if session.stop and not result.summaries:
            raise session.stop
        result.interrupted = session.stop is not None
        _complete(result)
        result = result.shown(settings.show_secrets)
        exports = partial(_exports, result, settings)
        return session.finish(billed(result, session.account), result.interrupted, exports)


def _exports(result: AuditResult, settings: AuditOptions) -> Iterator[Export]:
    def summary() -> Iterator[str]:
        yield result.summary_json()  # only now, so that it has every notice

    for path, lines in (
        (settings.export_pairs, pair_lines(result)),
        (settings.export_passages, passage_export(result, settings.export_passages)),
        (settings.summary, summary()),
    ):
        if path and would_replace(path) and not result.examined_a_text:
            result.notices.append(f"{path} is left as it was, since this audit shows nothing.")
        elif path:
            yield Export(path, (line + "\n" for line in lines))


def _complete(result: AuditResult) -> None:
    for lines in (result.rows, result.controls):
        lines.sort(key=lambda line: (line.row, line.turn or 0))
    result.share_columns()
    result.comparisons = comparisons([result])
    result.date, result.version = datetime.now(UTC).isoformat(timespec="seconds"), version("tersest")


def _audit_one(result: AuditResult, auditor: Auditor, tells: bool) -> None:
    """If it `tells` a listener, the screen's findings go there before anything is searched for."""
    session = auditor.session
    auditor.earlier_passages = {
        each.text_hash or "": each.passages
        for summary, each in result.documents()
        if summary is result.summaries[0]
    }
    auditor.report("starting", 0, 1, estimate=estimate(auditor).model_copy(update={"inputs": result.inputs}))
    with session.stoppable():
        if auditor.screens:
            screen(auditor)
    early = None
    if tells and auditor.screens and not (session.stop or auditor.options.screen_only):
        early = result.model_copy(update={"summaries": [], "rows": [], "controls": []})
        early.notices = list(result.notices)
        _write_up(early, auditor)
        _complete(early)
    auditor.choose()
    if auditor.searched and not session.stop:
        with session.stoppable():
            if early:
                auditor.report("screened", 1, 1, result=early)
            _search(auditor)
    if auditor.searched_texts:
        auditor.notices += proof_notices(auditor.space)
    _write_up(result, auditor)
    session.report = lambda: None  # it holds the model, which must go before the next is loaded


def _search(auditor: Auditor) -> None:
    """The shared sweeps, and then each text's own search."""
    options, any_text = auditor.options, any_text_of(auditor, auditor.groups[None])
    warm_up = WarmUp(options, auditor.record, any_text, auditor.loaded.engine.device)
    with auditor.session.workers(warm_up, auditor.notices) as pool:
        for group in () if options.no_sweep else auditor.groups.values():
            if group.payers and auditor.space.provable:  # the workers watch only for the first group's texts
                own = (any_text_of(auditor, group), None) if group.number else (any_text, pool)
                share_a_sweep(auditor, group, *own)
        if not options.sweep_only:
            search_each(auditor, pool)


def _write_up(result: AuditResult, auditor: Auditor) -> None:
    rows, controls = (list(write_up.lines(auditor, control)) for control in (False, True))
    good, good_controls = ([row for row in each if isinstance(row, AuditRow)] for each in (rows, controls))
    with_lines = {(row.row, row.turn) for row in good}
    unsearched = sum(b.tokens for b in auditor.texts.books if (b.row.number, b.row.turn) not in with_lines)
    spent = verdicts.total_spent(effort.spent for effort in auditor.efforts.values())
    summary = verdicts.summary(auditor.record, rows, unsearched, spent)
    summary.findings = findings(auditor, good)
    result.summaries.append(summary)
    result.rows += rows
    result.controls += controls
    told = [*auditor.notices, *notices(auditor, good, good_controls, summary.findings.documents)]
    result.notices += [notice for notice in dict.fromkeys(told) if notice not in result.notices]
