"""A command on a data set within its session: from options and rows to a task, and from there to a result."""

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tersest.errors import InputError
from tersest.models import sources
from tersest.options.commands import LimitOptions, ScaleOptions, WorkerOptions
from tersest.options.models import SpaceOptions
from tersest.options.shrink import ShrinkOptions
from tersest.options.tasks import (
    CertifyOptions,
    DiagnoseOptions,
    FitOptions,
    PromptSearchOptions,
    TaskOptions,
)
from tersest.page import render_tasks
from tersest.page.objections import withheld
from tersest.prompts.conversation import PLACEHOLDER, conversation
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.results.against import Against
from tersest.results.base import Message, Space
from tersest.results.effort import Effort
from tersest.results.shrink import ShrinkResult, TaskResult
from tersest.results.tasks import DiagnoseResult, FitResult, Grading
from tersest.search.drafting.model import DraftModel
from tersest.search.ledger import Ledger
from tersest.session.delivery import Export, Together, deliver
from tersest.session.drafting import draft_advice, open_draft
from tersest.session.identity import settings_of
from tersest.session.life import Listener, Session, open_session, progress_of, spent
from tersest.session.loading import Loaded
from tersest.session.spaces import describe_space, open_space, open_trace, output_cap
from tersest.session.targets import TargetSpec
from tersest.session.workers import WarmUp
from tersest.targets.base import Anything, Target
from tersest.targets.checked import fields_in
from tersest.targets.reader import Reader
from tersest.tasks.against.evidence import evidence_exports, evidence_paths
from tersest.tasks.dataset import Rows, prompt_as_read, spoken
from tersest.tasks.graders.base import Grader
from tersest.tasks.graders.delegated import Delegated
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.graders.selection import open_grader
from tersest.tasks.pairs import Pair
from tersest.tasks.placement import INSTRUCTING, QUERY, Placement, placeholders
from tersest.tasks.prompt_file import parse
from tersest.tasks.prompt_output import file_text
from tersest.tasks.replies import Replies
from tersest.tasks.task import Task

_Options = TypeVar("_Options", bound=TaskOptions)
_RENDERED_ROWS = 32
_JOIN = 2
"""Positions allowed for the newline, and for tokens that split differently beside it."""
_Result = TypeVar("_Result", FitResult, ShrinkResult, DiagnoseResult)
RunOptions = PromptSearchOptions | DiagnoseOptions
# The space and the rows are held by what they hold, and the rest changes no grade.
_FREE = {
    *SpaceOptions.model_fields,
    *LimitOptions.model_fields,
    *ScaleOptions.model_fields,
    *("no_cache", "output", "check_timeout", "data", "test", "must_pass", "prompt_file", "prompt"),
    *("query_column", "answer_column", "context_columns", "choice_columns", "answers_are"),
    *("margin", "evidence", "draft", "format", "json_schema", "function"),
    *("against", "against_model", "seen"),
}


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
    prompt: str
    """The user's own, with the outer whitespace that this kind of model is to read."""
    replies: Replies | None = None
    """Where labels are graded by anything but the real reply."""
    ledger: Ledger | None = None
    leader: str | None = None
    """The prompt to show while there is no witness."""
    draft: DraftModel | None = None

    @contextmanager
    def grading_on_workers(self, options: WorkerOptions) -> Iterator[None]:
        tasks = [self.task, *([self.replies.task] if self.replies else [])]
        graders = [task.grader for task in tasks]
        semantic = isinstance(options, TaskOptions) and (options.nearness or ("",))[0] == "semantic"
        check = Anything() if semantic else self.grading.check
        with self.session.workers(
            WarmUp(options, self.record, check, self.loaded.engine.device), self.notices
        ) as pool:
            for task in tasks:
                if pool:
                    each, replies = task.cost("", 1), task is not self.task
                    task.grader = Delegated(task.grader, pool, task.space, each, check is not None, replies)
            try:
                yield
            finally:
                for task, own in zip(tasks, graders, strict=True):
                    task.grader = own

    @property
    def closed_labels(self) -> Sequence[str]:
        """The labels, if the rule picks one of them whatever the model would write."""
        picks = self.replies and self.task.space.model.offers.scores
        return self.grading.choices or () if picks and not self.task.pairs[0].choices else ()

    def fields(self, prompt: str | None) -> dict[str, Any]:
        """What every result on a task says of its setting, and of where `prompt` stands in it."""
        doubts = self.check.doubts if self.check else {}
        if (fault := self.task.space.strayed) and not self.ledger:  # a goal has its own words for it
            self.notices.append(f"Some grades may be wrong, because {fault}.")
        placement, first = self.task.placement, self.rows.first or self.task.pairs[0]
        return {
            "messages": None if prompt is None else placement.messages(prompt, first),
            "first_row": None if prompt is None else placement.shown(prompt, first),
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
    if options.role == "system":
        turns = turns or [Message(role="system", content=PLACEHOLDER), Message(role="user", content=QUERY)]
        if not any(turn.role in INSTRUCTING and PLACEHOLDER in turn.content for turn in turns):
            raise InputError("--role system conflicts with --messages, whose {prompt} is in another turn.")
    if options.messages is not None or options.role == "system":  # a pipe can be read only once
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
    opened: tuple[Loaded, PromptSpace] | None = None,
    part: int = 0,
) -> Iterator[TaskSetup]:
    """Every row must fit in the context after `prompt`, and after any prompt of `max_length` tokens.

    `part` tells apart the models of one run.
    """
    if options.generated and not (options.choices or all(pair.choices for pair in rows.all)):
        raise InputError(
            "--generated goes with --choices. Exact answers are graded by the real reply already."
        )
    with ExitStack() as stack:
        meter, spec = session.meter, None
        if options.behaviours:
            fields = ["query"] + (["answer"] if all(pair.answer is not None for pair in rows.all) else [])
            spec = stack.enter_context(closing(TargetSpec.of(None, options, meter, fields)))
            if spec.record.kind in ("regex", "judge") and fields_in(spec.record.text) - set(fields):
                raise InputError("The check names {answer}, but the data has no column for the answer.")
        loaded, space = opened or open_space(options, None, meter, session.framing(part))
        space.frame.takes_empty = True  # a query follows it
        if base := space.frame.messages is None:
            rows.join_as_written(options.keep_whitespace and not options.choices)
        prompt = prompt_as_read(prompt, base, rows, options)
        space.vocabulary.require_no_control(spoken(prompt), "prompt")
        space.vocabulary.require_spellable(spoken(prompt), "prompt")
        trace, check = open_trace(space.frame, options), spec.open(loaded, options) if spec else None
        if check is None and rows.searched[0].answer is None:
            grader, grading = _with_no_answers(space, options)
        else:
            grader, grading = open_grader(space, options, check, rows.all)
        grading.check = spec.record if spec else None
        placement = place(prompt, space.frame, rows, options, query_names)
        notices = [*rows.notices, *loaded.notices, *placement.notices(prompt, rows.all[0])]
        session.watched.append(space)
        task = Task(space, grader, rows, placement, check)
        task.to_output = trace.to_output if trace else ()
        _fit_in_context(task, prompt, max_length)
        if trace and (not isinstance(grader, Greedy) or isinstance(options, DiagnoseOptions)):
            notices.append(
                "Probabilities are taken from the start of the reply, with no reasoning before it."
            )
        record = describe_space(space, output_cap(options), trace)
        by_label = grading.objective == "choices" and not grading.generated
        replies = Replies(task, rows, options) if by_label else None
        yield TaskSetup(session, task, rows, loaded, grading, record, check, notices, prompt, replies)


def _with_no_answers(space: PromptSpace, options: TaskOptions) -> tuple[Grader, Grading]:
    """The grader only tells what a row's reply may cost. The command compares the replies itself."""
    trace = open_trace(space.frame, options)
    reader = Reader(Anything(), space.vocabulary, space.model.info, output_cap(options), trace)
    grading = Grading(objective="agreement", rule="the reply agrees with the original's")
    return Greedy(space, lambda pair: reader), grading


def place(
    prompt: str, frame: Frame, rows: Rows, options: TaskOptions, query_names: Sequence[str]
) -> Placement:
    """A shipped prompt that takes nothing from a row is the system prompt, if the model has such a turn."""
    placement = Placement(frame, query_names, options.role == "user", rows.logged_as_system)
    first = rows.searched[0]
    is_placed = options.role or options.system is not None or options.messages is not None or options.given
    was_placed = first.fill is not None or any(pair.slot for pair in rows.all)
    takes_a_column = {*query_names, first.query_name, *first.others}.intersection(placeholders(prompt))
    if not options.has_an_original or is_placed or was_placed or takes_a_column:
        return placement
    as_system = replace(placement, as_system=True)
    if (file := parse(prompt)).is_conversation or placement.places_query(file.words, file.dialect, first):
        return placement
    with suppress(InputError):  # some chat templates refuse a system turn, and some leave it out
        if as_system.context("A", first) != as_system.context("B", first):
            return as_system
    return placement


def _fit_in_context(task: Task, prompt: str, max_length: int | None) -> None:
    space, context = task.space, task.space.model.info.context
    tightest, least = task.pairs[0], context

    def size(pair: Pair) -> int:
        texts = {f"{role} at {pair.place}": text for role, text in pair.texts.items()}
        for role, text in texts.items():
            space.vocabulary.require_no_control(text, role)
        return sum(len(space.vocabulary.require_spellable(text, role)) for role, text in texts.items())

    pairs = [task.pairs[row] for row in task.originals(range(len(task.pairs)))]
    own, shortest = len(task.tokens(prompt)), min(pairs, key=lambda pair: len(pair.query))
    if own > size(shortest) and len(task.context(prompt, shortest)) + task.grader.room(shortest) > context:
        raise InputError(
            f"The prompt has {own:,} tokens, which leaves no room for a row in the model's context of "
            f"{context:,}. Shorten it, or use a model with a longer context."
        )
    for pair in heapq.nlargest(_RENDERED_ROWS, pairs, key=size):  # a long prompt is slow to render
        needed = len(task.context(prompt, pair, forced=True)) + task.grader.room(pair)
        if needed > context:
            beside = f" and the prompt, which has {own:,}" if prompt else ""
            raise InputError(
                f"At {pair.place}, the row needs {needed:,} tokens with its answer{beside}. "
                f"That is past the model's context of {context:,}. "
                "Shorten or remove it."
            )
        if context - needed < least:
            tightest, least = pair, context - needed
    if task.placement.apart and not prompt:  # the empty prompt has no turn, and any other brings one
        least -= max(0, len(task.context(" ", tightest)) - len(task.context("", tightest)))
    longest = min(own + max(0, least - _JOIN), space.max_length)
    if max_length is not None and max_length > longest:
        raise InputError(
            f"--max-length {max_length} is past the model's context: the row at {tightest.place} leaves room "
            f"for a prompt of {longest:,} tokens."
        )
    space.max_length = longest if max_length is None else max_length


def task_session(command: str, options: RunOptions, *inputs: Any) -> AbstractContextManager[Session]:
    evidence = evidence_paths(options.evidence) if isinstance(options, ShrinkOptions) else []
    return open_session(command, options, outputs=[options.output, *evidence], inputs=inputs)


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

    hold_task(setup, options, prompt)
    result: _Result = session.stored()
    if result:
        return deliver(_judged(result, options), lambda: _exports(result, setup, options))
    if progress is not None:
        session.report = lambda: progress(progress_of(meter, setup.ledger, setup.leader))
    setup.draft = open_draft(options, meter)
    with setup.grading_on_workers(options) if isinstance(options, ScaleOptions) else nullcontext():
        session.start(earlier.spent)
        with session.tracking(0, 0, effort):
            result = work()
    setup.notices += draft_advice(options, setup.task.space.model, spent(meter))
    result.notices = list(dict.fromkeys(result.notices + setup.notices))
    if session.stop:
        result.ended = "interrupted"
    return session.finish(
        _judged(result, options), result.ended == "interrupted", lambda: _exports(result, setup, options)
    )


def _judged(result: _Result, options: RunOptions) -> _Result:
    if not isinstance(result, DiagnoseResult) and not isinstance(options, DiagnoseOptions):
        if (found := result.against) and (found.margin, found.delta) != (options.margin, options.delta):
            result.against = Against.of(found.rows, found.by, options.margin, options.delta, found.unchanged)
        result.max_length, result.margin = options.max_length, options.accepted_margin
        result.recommended, result.objections = result.verdict()
    return result


def _exports(result: TaskResult, setup: TaskSetup, options: RunOptions) -> Iterator[Export | Together]:
    yield from _output(result, setup, options)
    if isinstance(result, ShrinkResult) and isinstance(options, ShrinkOptions) and result.against:
        result.evidence = None if (folder := options.evidence_folder) is None else os.fspath(folder)
        yield from evidence_exports(result, folder)


def _output(result: TaskResult, setup: TaskSetup, options: RunOptions) -> Iterator[Export]:
    if not (path := options.output):
        return
    if isinstance(result, DiagnoseResult):
        page = render_tasks([result])
        result.page = None if setup.session.spares(path) else os.fspath(path)
        yield Export(path, page)
    elif notice := withheld(result, path):
        result.notices.append(notice)
    else:
        text, notices = file_text(result, path, setup.task.placement)
        result.notices += notices
        if isinstance(result, ShrinkResult) and not setup.session.spares(path):
            result.output = os.fspath(path)
        if result.recommended is False and result.objections != ["not_shown"]:
            result.notices.append(
                f"The prompt is not recommended. It is in {path} for you to read, since that file is new."
            )
        yield Export(path, text)


def hold_task(setup: TaskSetup, options: RunOptions | CertifyOptions, prompt: str | None) -> None:
    """Refuse to resume a run whose grades would now mean something else, naming the plainest cause."""
    session, check, task = setup.session, setup.grading.check, setup.task
    if session.run is None:
        return
    prompt = prompt or None if isinstance(options, FitOptions) else prompt
    settings = settings_of(options, sorted(type(options).model_fields.keys() - _FREE))
    session.hold("options", settings | {"the prompt": prompt, "the rows (their hash)": setup.rows.digest})
    session.hold(
        "target", {"the check": check and check.model_dump(exclude={"timeout", "server", "identity"})}
    )
    session.hold_check(check, embedder=setup.grading.embedder)
    session.hold_space(setup.record)
    shown = (task.placement.shown(prompt or "", pair) for pair in task.pairs[:_RENDERED_ROWS])
    typed = [pair.values for pair in task.pairs]  # a template tells 1 from "1", and the rows' hash does not
    session.hold(
        "grades",
        {
            "the grading rule": setup.grading.rule,
            "what the model is shown of the rows (its hash)": sources.digest(*shown, typed),
        },
    )
