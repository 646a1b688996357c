"""Measure how a prompt's length acts on a task."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tersest.errors import InputError
from tersest.files import mistaken_file
from tersest.models.meter import Exhausted
from tersest.options.kinds import RowSource
from tersest.options.tasks import DiagnoseOptions
from tersest.results.find import Ending
from tersest.results.tasks import DiagnoseResult, Majority
from tersest.session.life import Listener
from tersest.session.serving import require_scores
from tersest.tasks import diagnosis
from tersest.tasks.baselines import majority_label
from tersest.tasks.beginnings import beginnings
from tersest.tasks.dataset import Rows, placeholder_notices, prompt_text, query_names, read_pairs, whole
from tersest.tasks.diagnosis import Measurement, Probe
from tersest.tasks.pairs import unseen
from tersest.tasks.placement import placeholders
from tersest.tasks.repeats import without_repeats
from tersest.tasks.setup import TaskSetup, fixed_text, open_task, run_task, task_session
from tersest.tasks.task import Task, regime

_LONGEST = 512
_EXAMPLES = 16
_MOST_AT_ONCE = 16
Measured = dict[str, dict[int, Measurement]]
"""By prompt, and then by row."""


def diagnose(pairs: RowSource, *, progress: Listener | None = None, **options: Any) -> DiagnoseResult:
    """Accuracy, loss and pass@k against prompt length, and how far a prompt fades or drowns the query.

    `pairs` is a file, or a list of dicts or of (query, answer) tuples. Ctrl-C raises `Interrupted`.
    """
    settings, _ = fixed_text(DiagnoseOptions.parse(**options))
    prompt = prompt_text(Path(settings.prompt_file) if settings.prompt_file else settings.prompt or "")
    rows = whole(pairs, read_pairs(pairs, settings, placeholders(prompt), prompt=prompt))
    names = query_names(settings) if prompt else ()
    rows.notices += mistaken_file(settings.prompt, "To read the file, use --prompt-file.")
    rows.notices += placeholder_notices(prompt, rows, names)
    _set_examples_apart(rows, settings, examples=not prompt)
    with (
        task_session("diagnose", settings, pairs, options.get("messages")) as session,
        open_task(session, rows, settings, prompt, names) as setup,
    ):
        prompt = setup.prompt
        return run_task(lambda: _diagnose(prompt, setup, settings), setup, settings, progress, prompt)


def _set_examples_apart(rows: Rows, options: DiagnoseOptions, examples: bool) -> None:
    """The examples become the held-out rows, which are never measured."""
    pairs = list(rows.searched)
    if pairs[0].answer is None:
        raise InputError("A diagnosis scores the answers, so the data needs them. Name --answer-column.")
    np.random.default_rng([options.seed, 5]).shuffle(pairs)
    if examples:  # the rarest queries, since a query that is an example cannot be measured
        copies = Counter(pair.input for pair in pairs)
        distinct = sorted(without_repeats(pairs), key=lambda pair: copies[pair.input])
        rows.held_out = distinct[: min(_EXAMPLES, len(distinct) // 3)]
    rows.searched = unseen(pairs, rows.held_out)[: options.rows]
    if len(rows.searched) < 2 or (examples and not rows.held_out):
        raise InputError(f"Too few rows to diagnose: it takes {2 + examples} with different queries.")


def _prompts(prompt: str, setup: TaskSetup, options: DiagnoseOptions) -> tuple[list[str], list[str]]:
    """Those that say ever more, and the last of them with ever more padding."""
    task, vocabulary = setup.task, setup.task.space.vocabulary
    # A query is also scored with another row's answer.
    room = task.space.max_length - max(len(vocabulary.spell(pair.answer or "")) for pair in task.pairs)
    longest = min(room, options.max_length or max(_LONGEST, 2 * len(task.tokens(prompt))))
    if len(task.tokens(prompt)) > longest:
        raise InputError(
            f"The prompt is past the {max(0, longest):,} tokens that --max-length and the context allow."
        )
    content = (
        beginnings(prompt) if prompt else diagnosis.worked_examples(setup.rows.held_out, task, longest // 3)
    )
    return content, diagnosis.padded(content[-1], task, longest)


def _diagnose(prompt: str, setup: TaskSetup, options: DiagnoseOptions) -> DiagnoseResult:
    task, vocabulary = setup.task, setup.task.space.vocabulary
    require_scores(task.space, "A diagnosis")
    if not task.space.model.offers.distribution:
        setup.notices.append("Fading is not measured, since the server does not give its whole distribution.")
    content, padding = _prompts(prompt, setup, options)
    if content == [""]:
        setup.notices.append("No worked example fits in a third of --max-length. Raise it, or give --prompt.")
    coupled = diagnosis.in_couples(setup.rows.searched, vocabulary, np.random.default_rng([options.seed, 7]))
    task.set_rows(coupled + task.pairs[len(coupled) :])
    measured: Measured = {text: {} for text in content + padding}
    for text, row, values in setup.session.grades.grades() if setup.session.grades else ():
        if text in measured:  # an earlier version may have cut the prompt elsewhere
            measured[text][row] = Measurement(*values)
    probe = Probe(task, options.attempts, options.samples, options.seed)
    ended = _measure(probe, measured, content, len(coupled), setup)
    rows = min(map(len, measured.values())) // 2 * 2
    if not rows:
        if ended == "interrupted":
            raise KeyboardInterrupt
        raise InputError(
            "The limit ends before two rows are measured. Raise --budget or --time, or lower --max-length."
        )
    if rows < len(coupled):
        setup.notices.append(f"Only {rows:,} of {len(coupled):,} rows were measured before the limit.")
    setup.rows.data.searched, setup.rows.data.held_out = rows, 0
    columns = {text: [measured[text][row] for row in range(rows)] for text in measured}
    result = DiagnoseResult(
        **setup.fields(content[-1]),
        rows=rows,
        attempts=options.attempts,
        samples=options.samples,
        points=[
            diagnosis.length_point(
                "content" if text in content else "padding", text, len(task.tokens(text)), column
            )
            for text, column in columns.items()
        ],
        fading=diagnosis.fading(columns[content[-1]]),
        regime=regime(task, len(task.tokens(content[-1]))),
        majority=_majority(task, range(rows)),
        reading=[],
        ended=ended,
    )
    result.reading = diagnosis.reading(result, columns, "the prompt" if prompt else "worked examples")
    return result


def _majority(task: Task, rows: range) -> Majority | None:
    if (label := majority_label(task, rows)) is None:
        return None
    right = sum(label in task.pairs[row].answers for row in rows)
    return Majority(
        label=label, rows=len(rows), correct=right, undecided=0, accuracy=right / len(rows), loss=None
    )


def _measure(probe: Probe, measured: Measured, content: list[str], rows: int, setup: TaskSetup) -> Ending:
    """A few rows at a time under every prompt, so that whenever the limit ends, all have met the same."""
    meter, start, size = setup.task.meter, min(map(len, measured.values())) // 2 * 2, 2
    try:
        while start < rows:
            block, before = range(start, min(rows, start + size)), meter.tokens
            for text, known in measured.items():
                if block[-1] in known:
                    continue
                against = content[0] if text == content[-1] != content[0] else None
                for row, measurement in enumerate(probe.measure(text, block, against), block.start):
                    known[row] = measurement
                    if setup.session.grades:
                        setup.session.grades.keep(text, row, measurement)
            affordable = meter.outlook() / 2 * len(block) / max(1, meter.tokens - before)
            start, size = block.stop, max(2, int(min(_MOST_AT_ONCE, affordable)) // 2 * 2)
    except Exhausted:
        return meter.spent_limit
    except KeyboardInterrupt:
        return "interrupted"
    return "finished"
