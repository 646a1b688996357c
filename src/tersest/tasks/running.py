"""One sitting of a command on a task: its limits, its progress, and its run's folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, TypeVar

from tersest.errors import Interrupted, ServerError, StorageError
from tersest.files import FilePath, require_writable, written
from tersest.options.commands import LimitOptions
from tersest.options.models import SpaceOptions
from tersest.options.tasks import DiagnoseOptions, PromptSearchOptions
from tersest.page import render_tasks
from tersest.results.effort import Effort, exceeds
from tersest.results.tasks import DiagnoseResult, FitResult, ShrinkResult, TaskResult
from tersest.search.ledger import Ledger
from tersest.session.identity import hold_space, settings_of
from tersest.session.target_search import Listener, progress_of, spent
from tersest.storage.grades import GradeStore
from tersest.storage.run import Run, stored_result
from tersest.tasks.setup import TaskSetup

_Result = TypeVar("_Result", FitResult, ShrinkResult, DiagnoseResult)
RunOptions = PromptSearchOptions | DiagnoseOptions
# The space and the rows are held by what they hold, and the rest changes no grade.
_FREE = {
    *SpaceOptions.model_fields,
    *LimitOptions.model_fields,
    *("run", "no_cache", "output", "check_timeout", "data", "test", "must_pass", "prompt_file", "prompt"),
    *("query_column", "answer_column", "format", "json_schema", "function"),
}


class Sitting:
    def __init__(self, run: Run | None, book: GradeStore | None) -> None:
        self._run, self.book = run, book
        self.earlier = (run.efforts(0) if run else {}).get(0, Effort())
        self.ledger: Ledger | None = None
        self.leader: Callable[[], str | None] = lambda: None
        self.failure: ServerError | None = None

    @contextmanager
    def outliving_servers(self) -> Iterator[None]:
        """A server's failure is put off until the best so far has been written up."""
        try:
            yield
        except ServerError as failure:
            self.failure = failure

    def commit(self, setup: TaskSetup) -> None:
        if self._run and self.book:
            ledger = self.ledger
            effort = Effort(
                spent=spent(setup.task.meter),
                witnesses=ledger.witnesses.ranked if ledger else self.earlier.witnesses,
                history=ledger.history if ledger else self.earlier.history,
                sittings=self.earlier.sittings + 1,
            )
            self._run.touch(0, 0, lambda: effort)
            self._run.commit()  # first, so that no grade is kept without its cost
            self.book.commit()


@contextmanager
def open_run(options: RunOptions, command: str, *inputs: Any) -> Iterator[Run | None]:
    if options.output:
        others = (value for name, value in options if name != "output")
        require_writable(options.output, [*inputs, *others])
    with closing(Run(options.run)) if options.run else nullcontext() as run:
        if run:
            run.hold_to("command", {"the command": command})
        yield run


def sit(
    work: Callable[[Sitting], _Result],
    setup: TaskSetup,
    options: RunOptions,
    run: Run | None,
    progress: Listener | None,
    prompt: str | None = None,
) -> _Result:
    """Do the `work` from where the run left it, or take its result if the limits allow no more."""
    result: _Result = (run and _resume(run, setup, options, prompt)) or _work(
        work, setup, options, run, progress
    )
    if options.output:
        _write(result, options.output)
    if result.ended == "interrupted":
        raise Interrupted(result)
    return result


def _write(result: TaskResult, path: FilePath) -> None:
    if isinstance(result, DiagnoseResult):
        text, result.page = render_tasks([result]), os.fspath(path)
    elif result.prompt is None:
        return
    else:
        text = result.prompt
    with written(path) as file:
        file.write(text)


def _work(
    work: Callable[[Sitting], _Result],
    setup: TaskSetup,
    options: RunOptions,
    run: Run | None,
    progress: Listener | None,
) -> _Result:
    meter = setup.task.meter
    with closing(GradeStore(run.folder)) if run else nullcontext() as book:
        sitting = Sitting(run, book)
        meter.start(
            *options.limits, spent=(sitting.earlier.spent.model_tokens, sitting.earlier.spent.seconds)
        )

        def tick() -> None:
            if run and run.due:
                sitting.commit(setup)
            if progress is not None:
                progress(progress_of(meter, sitting.ledger, sitting.leader()))

        meter.on_charge = tick
        try:
            result = work(sitting)
        except StorageError:
            raise
        except BaseException:
            sitting.commit(setup)
            raise
        sitting.commit(setup)
    if run:
        unfinished = result.ended == "interrupted" or meter.account.limit_reached or sitting.failure
        run.commit(result, None if unfinished else options.limits)
    if sitting.failure:
        sitting.failure.result = result
        raise sitting.failure
    return result


def _resume(run: Run, setup: TaskSetup, options: RunOptions, prompt: str | None) -> Any:
    names = sorted(type(options).model_fields.keys() - _FREE)
    inputs = {"the prompt": prompt, "the rows (their hash)": setup.rows.digest}
    run.hold_to("options", settings_of(options, names) | inputs)
    check = setup.grading.check
    run.hold_to("target", {"the check": check and check.model_dump(exclude={"timeout", "server"})})
    run.hold_to("check", {"the check's code (its hash)": setup.check and setup.check.digest})
    hold_space(run, 0, setup.record)
    ended_under = run.fact("limits")
    if ended_under is None:
        return None
    stored = stored_result(run.folder)
    return None if exceeds(options.limits, ended_under) else stored
