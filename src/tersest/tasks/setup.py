"""From options and rows to a task on a loaded model."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tersest.errors import InputError
from tersest.options.commands import WorkerOptions
from tersest.options.tasks import DiagnoseOptions, TaskOptions
from tersest.prompts.conversation import conversation
from tersest.results.base import Space
from tersest.results.tasks import Grading
from tersest.search.ledger import Ledger
from tersest.session.life import Session, spent
from tersest.session.loading import Loaded
from tersest.session.spaces import describe_space, open_space, open_trace, output_cap
from tersest.session.targets import TargetSpec
from tersest.session.workers import WarmUp
from tersest.targets.base import Anything, Target
from tersest.targets.checked import fields_in
from tersest.tasks.dataset import Rows
from tersest.tasks.graders.delegated import Delegated
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.graders.selection import open_grader
from tersest.tasks.pairs import Pair
from tersest.tasks.task import Task

_Options = TypeVar("_Options", bound=TaskOptions)
_RENDERED_ROWS = 32
_JOIN = 2
"""Positions allowed for the newline, and for tokens that split differently beside it."""


@dataclass
class TaskSetup:
    session: Session
    task: Task
    rows: Rows
    loaded: Loaded
    grading: Grading
    record: Space
    check: Target | None
    notices: list[str]
    ledger: Ledger | None = None
    leader: str | None = None
    """The prompt to show while there is no witness."""

    @contextmanager
    def grading_on_workers(self, options: WorkerOptions) -> Iterator[None]:
        task, own = self.task, self.task.grader
        semantic = isinstance(options, TaskOptions) and (options.nearness or ("",))[0] == "semantic"
        check = Anything() if semantic else self.grading.check
        with self.session.workers(WarmUp(options, self.record, check), self.notices) as pool:
            if pool:
                task.grader = Delegated(own, pool, task.meter, task.cost("", 1), checks=check is not None)
            try:
                yield
            finally:
                task.grader = own

    def fields(self) -> dict[str, Any]:
        """What every result on a task says of its setting."""
        doubts = self.check.doubts if self.check else {}
        return {
            "grading": self.grading,
            "data": self.rows.data,
            "space": self.record,
            "engine": self.loaded.engine,
            "spent": spent(self.task.meter),
            "bill": self.task.meter.account.bill,
            "notices": self.notices
            + self.task.meter.account.notices
            + [f"Undecided, {count:,} in all: {why}." for why, count in doubts.items()],
        }


def fixed_text(options: _Options) -> tuple[_Options, str]:
    """All that the model is shown around every prompt. The options come back with --messages read."""
    turns = conversation(options.system, options.messages) or []
    if options.messages is not None:  # a pipe can be read only once
        options = options.model_copy(update={"messages": [turn.model_dump() for turn in turns]})
    return options, "\n".join([*(turn.content for turn in turns), options.given or ""])


@contextmanager
def open_task(
    session: Session,
    rows: Rows,
    options: TaskOptions,
    prompt: str = "",
    query_names: Sequence[str] = (),
    max_length: int | None = None,
) -> Iterator[TaskSetup]:
    """Every row must fit in the context after `prompt`, and after any prompt of `max_length` tokens."""
    with ExitStack() as stack:
        meter, wanted = session.meter, None
        if options.behaviours:
            fields = ["query"] + ["answer"] * all(pair.answer is not None for pair in rows.all)
            wanted = stack.enter_context(closing(TargetSpec.of(None, options, meter, fields)))
            if wanted.record.kind in ("regex", "judge") and fields_in(wanted.record.text) - set(fields):
                raise InputError("The check names {answer}, but the data has no column for the answer.")
        loaded, space = open_space(options, None, meter, session.framing())
        space.frame.takes_empty = True  # a query follows it
        space.vocabulary.require_no_control(prompt, "prompt")
        space.vocabulary.require_spellable(prompt, "prompt")
        trace, check = open_trace(space.frame, options), wanted.open(loaded, options) if wanted else None
        grader, grading = open_grader(space, options, check)
        grading.check = wanted.record if wanted else None
        task = Task(space, grader, rows.searched, rows.must_pass, rows.held_out, query_names, check)
        _fit_in_context(task, prompt, max_length)
        notices = [*rows.notices, *loaded.notices]
        if trace and (not isinstance(grader, Greedy) or isinstance(options, DiagnoseOptions)):
            notices.append(
                "Probabilities are taken from the start of the reply, with no reasoning before it."
            )
        yield TaskSetup(
            session,
            task,
            rows,
            loaded,
            grading,
            describe_space(space, output_cap(options), trace),
            check,
            notices,
        )


def _fit_in_context(task: Task, prompt: str, max_length: int | None) -> None:
    space, context = task.space, task.space.model.info.context
    tightest, least = task.pairs[0], context

    def size(pair: Pair) -> int:
        texts = {f"{role} at {pair.place}": text for role, text in (pair.fields | dict(pair.others)).items()}
        for role, text in texts.items():
            space.vocabulary.require_no_control(text, role)
        return sum(len(space.vocabulary.require_spellable(text, role)) for role, text in texts.items())

    for pair in heapq.nlargest(_RENDERED_ROWS, task.pairs, key=size):  # a long prompt is slow to render
        needed = len(task.context(prompt, pair)) + task.grader.room(pair)
        if needed > context:
            raise InputError(
                f"At {pair.place}, the row needs {needed:,} tokens with its answer"
                f"{' and the prompt' * bool(prompt)}, which is past the model's context of {context:,}. "
                "Shorten or remove it."
            )
        if context - needed < least:
            tightest, least = pair, context - needed
    longest = len(space.vocabulary.spell(prompt)) + max(0, least - _JOIN)
    if max_length is not None and max_length > longest:
        raise InputError(
            f"--max-length {max_length} is past the model's context: the row at {tightest.place} leaves room "
            f"for a prompt of {longest:,} tokens."
        )
    space.max_length = longest if max_length is None else max_length
