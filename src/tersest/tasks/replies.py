"""The likeliest label is not always what a model answers. So certified rows are graded by its replies too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tersest.models.meter import Exhausted
from tersest.options.tasks import TaskOptions
from tersest.page.words import at_least, percent
from tersest.results.tasks import Certificate, Generated, WrongReply
from tersest.targets.base import Anything
from tersest.tasks.dataset import Rows
from tersest.tasks.graders.base import Question
from tersest.tasks.graders.generated import open_generated
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.task import Task, tally

NOT_COVERED = (
    "The label is read as the grading rule reads it. The reply that the model writes is not covered."
)
_APART = 0.05
_SHOWN_CHARACTERS = 120


class Replies:
    def __init__(self, scored: Task, rows: Rows, options: TaskOptions) -> None:
        grader, grading = open_generated(scored.space, options)
        self._scored, self._reader, self._rule = scored, grader.reader, grading.rule
        self.task = Task(scored.space, grader, rows, scored.placement, None)
        """The same rows, under that rule."""
        self._wrong: dict[str, WrongReply] = {}

    def read_a_wrong_one(self, prompt: str, rows: Sequence[int]) -> None:
        """Grading drops a reply at its first wrong token, so one that lost its row is written out."""
        task = self.task
        replied, scored = task.grades[prompt], self._scored.grades[prompt]
        lost = (
            row for row in self._graded(prompt, rows) if scored[row].passed and replied[row].passed is False
        )
        if (row := next(lost, None)) is None:
            return
        pair = task.pairs[row]
        reader = self._reader(pair).retargeted(Anything())
        with suppress(Exhausted):
            question = Question(task.context(prompt, pair), pair)
            for _, tokens in Greedy(task.space, lambda _: reader).outputs([question]):
                reading = reader.read(tokens)
                self._wrong[prompt] = WrongReply(
                    place=pair.place, answer=pair.answer or "", reply=reading.output, stopped=reading.stopped
                )

    def figure(self, prompt: str, rows: Sequence[int]) -> Generated | None:
        if not (rows := self._graded(prompt, rows)):
            return None
        return Generated(
            **tally(self.task.known(prompt, rows)).model_dump(),
            rule=self._rule,
            by_label=tally(self._scored.known(prompt, rows)).correct,
            wrong=self._wrong.get(prompt),
        )

    def _graded(self, prompt: str, rows: Sequence[int]) -> list[int]:
        return [row for row in rows if row in self.task.grades[prompt] and row in self._scored.grades[prompt]]


def cautions(found: Generated | None, certificate: Certificate) -> Iterator[str]:
    if found is None:
        yield (
            "The limit left nothing to check the real replies with, and the certificate does not cover them. "
            "Raise it, or use --generated."
        )
        return
    lost, below = found.by_label - found.correct, found.accuracy < certificate.lower
    if abs(lost) <= _APART * found.rows and not (lost > 0 and below):
        return
    said = (
        f"The real replies part from the labels: they are right on {found.correct:,} of {found.rows:,} rows "
        f"({percent(found.accuracy)}), against {found.by_label:,}"
        + (f", which is below the certified {at_least(certificate.lower)}." if below else ".")
    )
    if wrong := found.wrong:
        more = "" if wrong.stopped and len(wrong.reply) <= _SHOWN_CHARACTERS else "..."
        said += (
            f' At {wrong.place} the answer is "{wrong.answer}", and the model writes '
            f'"{wrong.reply[:_SHOWN_CHARACTERS]}{more}".'
        )
    yield f"{said} If your program reads the reply, use --generated, which grades and certifies that."
