"""A command on a data set within its session: what a resume is held to, its effort, and its output file."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from tersest.errors import ServerError
from tersest.files import FilePath, written
from tersest.options.commands import LimitOptions, ScaleOptions
from tersest.options.models import SpaceOptions
from tersest.options.tasks import DiagnoseOptions, PromptSearchOptions
from tersest.page import render_tasks
from tersest.results.effort import Effort
from tersest.results.tasks import DiagnoseResult, FitResult, ShrinkResult, TaskResult
from tersest.session.identity import settings_of, space_settings
from tersest.session.life import Listener, Session, open_session, progress_of, spent
from tersest.tasks.setup import TaskSetup

_Result = TypeVar("_Result", FitResult, ShrinkResult, DiagnoseResult)
RunOptions = PromptSearchOptions | DiagnoseOptions
# The space and the rows are held by what they hold, and the rest changes no grade.
_FREE = {
    *SpaceOptions.model_fields,
    *LimitOptions.model_fields,
    *ScaleOptions.model_fields,
    *("no_cache", "output", "check_timeout", "data", "test", "must_pass", "prompt_file", "prompt"),
    *("query_column", "answer_column", "format", "json_schema", "function"),
}


def task_session(command: str, options: RunOptions, source: Any) -> AbstractContextManager[Session]:
    inputs = [source, *(value for name, value in options if name != "output")]
    return open_session(command, options, outputs=[options.output], inputs=inputs)


def run_task(
    work: Callable[[], _Result],
    setup: TaskSetup,
    options: RunOptions,
    progress: Listener | None,
    prompt: str | None = None,
) -> _Result:
    """Do the `work` from where the run left it, or take its result if the limits allow no more."""
    session, meter = setup.session, setup.task.meter
    earlier = session.efforts().get(0, Effort())

    def effort() -> Effort:
        now = earlier.model_copy(update={"spent": spent(meter), "sittings": earlier.sittings + 1})
        if setup.ledger:
            now.witnesses, now.history = setup.ledger.witnesses.ranked, setup.ledger.history
        return now

    def export() -> None:
        if options.output and not isinstance(session.stop, ServerError):
            _write(result, options.output)

    _hold(setup, options, prompt)
    result: _Result = session.stored()
    if result:
        export()
        return result
    if progress is not None:
        session.report = lambda: progress(progress_of(meter, setup.ledger, setup.leader))
    with setup.grading_on_workers(options) if isinstance(options, ScaleOptions) else nullcontext():
        session.start(earlier.spent)
        with session.tracking(0, 0, effort):
            result = work()
    result.notices = list(dict.fromkeys(result.notices + setup.notices))
    return session.finish(result, result.ended == "interrupted", export)


def _write(result: TaskResult, path: FilePath) -> None:
    if isinstance(result, DiagnoseResult):
        text, result.page = render_tasks([result]), os.fspath(path)
    elif result.prompt is None:
        return
    else:
        text = result.prompt
    with written(path) as file:
        file.write(text)


def _hold(setup: TaskSetup, options: RunOptions, prompt: str | None) -> None:
    session, check = setup.session, setup.grading.check
    inputs = {"the prompt": prompt, "the rows (their hash)": setup.rows.digest}
    session.hold("options", settings_of(options, sorted(type(options).model_fields.keys() - _FREE)) | inputs)
    session.hold("target", {"the check": check and check.model_dump(exclude={"timeout", "server"})})
    session.hold("check", {"the check's code (its hash)": setup.check and setup.check.digest})
    session.hold("space 0", space_settings(setup.record))
