"""A model's real replies to a task's rows. Each is written once."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from tersest.models import sources
from tersest.models.base import Tokens
from tersest.options.models import SpaceOptions
from tersest.session.spaces import open_trace, output_cap
from tersest.storage.grades import GradeStore
from tersest.targets.base import Anything
from tersest.targets.reader import Reader
from tersest.tasks.graders.base import Question
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.pairs import Pair
from tersest.tasks.repeats import exactly
from tersest.tasks.task import Task
from tersest.tasks.templates import TemplateFault

_USUAL_REPLY = 48
"""Tokens, until some have been seen."""


class Reply(NamedTuple):
    text: str | None
    """None if a server withheld it, or the row does not fit the prompt or the context."""
    tokens: Tokens
    """As the model wrote them, with any reasoning and the stop token."""
    stopped: bool


_NO_REPLY = Reply(None, (), False)


class Transcript:
    """Its methods raise `Exhausted` if the limit ends first, and keep what was finished."""

    def __init__(self, task: Task, options: SpaceOptions, store: GradeStore | None, side: str = "") -> None:
        """`store` is a run's, which keeps the replies for a resume. `side` parts two models' there."""
        self._side = side
        self.task, self._store, self._cap, space = task, store, output_cap(options), task.space
        trace = open_trace(space.frame, options)
        self._reader = lru_cache(None)(
            lambda cap: Reader(Anything(), space.vocabulary, space.model.info, cap, trace)
        )
        self._stored = store.replies() if store else {}
        self._replies: dict[tuple[str, Hashable], Reply] = {}
        self._passed: dict[tuple[str, Hashable], bool | None] = {}

    def known(self, prompt: str, pair: Pair) -> Reply | None:
        return self._replies.get((prompt, exactly(pair)))

    def replies(self, prompt: str, pairs: Sequence[Pair]) -> list[Reply]:
        questions, keys = list[Question](), list[str]()
        for pair in {exactly(pair): pair for pair in pairs if self.known(prompt, pair) is None}.values():
            if (context := self._context(prompt, pair)) is None:
                self._replies[prompt, exactly(pair)] = _NO_REPLY
            elif (
                key := self._side + sources.digest(context, self._reader_of(pair).max_output)
            ) in self._stored:
                self._keep(prompt, pair, self._stored[key])
            else:
                questions.append(Question(context, pair))
                keys.append(key)
        for index, tokens in Greedy(self.task.space, self._reader_of).outputs(questions):
            reply = self._keep(prompt, questions[index].pair, tokens)
            if self._store and reply.text is not None:
                self._store.keep_reply(keys[index], list(tokens))
        return [self._replies[prompt, exactly(pair)] for pair in pairs]

    def passed(self, prompt: str, pairs: Sequence[Pair]) -> list[bool | None]:
        """By the task's rule. One that reads replies is given these, so that none is written twice."""
        grader, replies = self.task.grader, self.replies(prompt, pairs)
        waiting = [
            (Question(self.task.context(prompt, pair), pair), list(reply.tokens))
            for pair, reply in zip(pairs, replies, strict=True)
            if reply.text is not None and (prompt, exactly(pair)) not in self._passed
        ]
        questions = [question for question, _ in waiting]
        if isinstance(grader, Greedy):
            grades = grader.graded(questions, enumerate(tokens for _, tokens in waiting))
        else:
            grades = grader.grade(questions)
        for index, grade in grades:
            self._passed[prompt, exactly(questions[index].pair)] = grade.passed
        return [self._passed.get((prompt, exactly(pair))) for pair in pairs]

    def cost(self, prompt: str, pairs: Sequence[Pair]) -> float:
        """Roughly the model tokens that the missing replies would take."""
        if not (missing := [pair for pair in pairs if self.known(prompt, pair) is None]):
            return 0
        lengths = [len(reply.tokens) for reply in self._replies.values()]
        reply = fmean(lengths) if lengths else min(_USUAL_REPLY, self._cap)
        first, last = (self._context(prompt, pair) or () for pair in (missing[0], missing[-1]))
        shared = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), 0)
        return shared + len(missing) * ((len(first) + len(last)) / 2 - shared + reply)

    def _reader_of(self, pair: Pair) -> Reader:
        """A rule may allow a longer reply than usual, as for a worked solution."""
        grader = self.task.grader
        if isinstance(grader, Greedy) and pair.answers:  # a written query has none
            return self._reader(max(self._cap, grader.reader(pair).max_output))
        return self._reader(self._cap)

    def _context(self, prompt: str, pair: Pair) -> Tokens | None:
        try:
            context = self.task.placement.context(prompt, pair)
        except TemplateFault:
            return None
        return context if len(context) < self.task.space.model.info.context else None

    def _keep(self, prompt: str, pair: Pair, tokens: Sequence[int]) -> Reply:
        reading = self._reader_of(pair).read(tokens)
        reply = Reply(None if reading.lost else reading.output.strip(), tuple(tokens), reading.stopped)
        self._replies[prompt, exactly(pair)] = reply
        return reply
