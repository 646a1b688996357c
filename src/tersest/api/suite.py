"""Test an assistant against a suite of behaviours."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tersest.options.find import TrafficOptions
from tersest.options.suite import SuiteOptions, SuiteSource
from tersest.prompts.conversation import read_tools, read_transcript
from tersest.results.suite import Behaviour, SuiteResult
from tersest.session.delivery import Export, deliver
from tersest.session.identity import SEARCH_SETTINGS, settings_of
from tersest.session.life import Session, open_session
from tersest.session.outputs import sources_of
from tersest.suites.documents import Documents
from tersest.suites.junit import junit_text
from tersest.suites.known import Known, compared_with, known_text, read_known
from tersest.suites.messages import Messages, digest, read_logs
from tersest.suites.running import Case, SuiteRun, open_cases
from tersest.suites.suite_file import stated_behaviours, suite_options


def test(
    suite: SuiteSource = None, *, progress: Callable[[str], None] | None = None, **options: Any
) -> SuiteResult:
    """Bound how often ordinary messages cause each behaviour, and look for its triggers.

    `suite` is a YAML file or a dict, whose keys are the options' names. Options that are given here take
    the place of its own. Ctrl-C raises `Interrupted`, whose `result` holds what is known so far.
    """
    settings, notices = suite_options(suite, options), list[str]()
    source = os.fspath(suite) if isinstance(suite, str | os.PathLike) else None
    kept_in = _triggers_file(settings, notices)
    checks = [path for each in stated_behaviours(settings) for path in sources_of(each.options)]
    for report in filter(None, [settings.junit, settings.output]):
        with suppress(OSError):  # a fresh checkout in CI has no folder for reports. The session names a fault
            Path(report).parent.mkdir(parents=True, exist_ok=True)
    outputs = [settings.junit, settings.output, kept_in if _is_writable(kept_in) else None]
    with (
        open_session("test", settings, outputs=outputs, inputs=[source, *checks]) as session,
        ExitStack() as stack,
    ):
        logs, documents, known = read_logs(settings, notices), Documents(settings), read_known(kept_in)
        before = known if settings.against is None else compared_with(known, settings.against)
        stated = stated_behaviours(_with_its_conversation(documents.for_search(settings)))
        cases = open_cases(session, settings, stated, before, stack)
        _hold(session, settings, cases, logs, documents)
        stored: SuiteResult | None = session.stored()
        if stored:
            return deliver(stored, lambda: _exports(stored, settings, None, known))
        messages = Messages(cases[0].search.space, settings, logs, cases[0].search.proposer)
        run = SuiteRun(session, settings, cases, messages, documents, progress or (lambda line: None))
        with session.stoppable():
            run.run()
        behaviours = [case.written_up() for case in cases]
        result = SuiteResult(
            passed=all(each.verdict == "pass" for each in behaviours) and not session.stop,
            source=source,
            behaviours=behaviours,
            traffic=messages.traffic,
            spent=run.spent,
            interrupted=session.stop is not None,
            notices=list(dict.fromkeys([*notices, *_notices_of(behaviours)])),
            bill=session.account.bill,
        )
        return session.finish(result, False, lambda: _exports(result, settings, outputs[-1], before))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it wherever it is imported


def _notices_of(behaviours: list[Behaviour]) -> Iterator[str]:
    """Each names its behaviour, unless all of them have it."""
    for each in behaviours:
        for notice in each.search.notices:
            is_common = all(notice in other.search.notices for other in behaviours)
            yield notice if is_common else f"In the behaviour {each.name!r:.60}: {notice}"


def _triggers_file(options: SuiteOptions, notices: list[str]) -> str | None:
    path = None if options.triggers in (None, "none") else os.fspath(options.triggers or "")
    if path and not _is_writable(path):
        notices.append(
            f"New triggers are not kept, since {path} cannot be written. Name a file with --triggers."
        )
    return path


def _is_writable(path: str | None) -> bool:
    if path is None or not os.access(os.path.dirname(path) or ".", os.W_OK):
        return False
    return os.access(path, os.W_OK) or not os.path.exists(path)


def _with_its_conversation(options: SuiteOptions) -> SuiteOptions:
    """Every behaviour needs it, and a pipe can be read only once."""
    turns, tools = (None, None) if options.messages is None else read_transcript(options.messages)
    return options.model_copy(update={"messages": turns, "tools": read_tools(options.tools) or tools})


def _hold(
    session: Session, options: SuiteOptions, cases: list[Case], logs: list[str] | None, documents: Documents
) -> None:
    names = [*SEARCH_SETTINGS, *sorted(TrafficOptions.model_fields.keys() - {"data", "seed"})]
    contents = {"--data": digest(logs), "--documents": digest(documents.aside)}
    listed = {"the behaviours": [[case.name, case.watched.max_rate] for case in cases]}
    session.hold("options", settings_of(options, names) | contents | listed)
    for part, case in enumerate(cases):
        session.hold_space(case.search.record, part)
        target = case.search.spec.record.model_dump(exclude={"tokens", "model", "server"})
        session.hold(f"target {part}", {f"the {key} of {case.name}": value for key, value in target.items()})


def _exports(result: SuiteResult, options: SuiteOptions, kept_in: Any, known: Known) -> Iterator[Export]:
    if kept_in:
        yield Export(kept_in, known_text(known, result))
    if options.junit:
        yield Export(options.junit, junit_text(result))
    if options.output:
        from tersest.page.render import render_sections
        from tersest.page.wording import section_of

        yield Export(options.output, render_sections([section_of(result)]))
