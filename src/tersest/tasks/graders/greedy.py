"""Grading by what greedy decoding writes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

from tersest.models.base import Ids, Rollout, Tokens
from tersest.models.reductions import Lead
from tersest.models.scheduler import side_by_side
from tersest.prompts.space import PromptSpace
from tersest.search.outputs import Computed
from tersest.targets.base import Verdict
from tersest.targets.reader import VERDICTS_AT_ONCE, Reader, Reading
from tersest.tasks.graders.base import Grade, Grades, Question
from tersest.tasks.graders.forced import answer_leads, answer_tokens, softest
from tersest.tasks.pairs import Pair

_PASSED = {Verdict.ACCEPT: True, Verdict.REJECT: False, Verdict.UNDECIDED: None}
_GUIDED_TOKENS = 16
_NARROWLY = 0.5


class _EachItsOwn:
    """A `Watcher` that follows each context with a reader of its own."""

    def __init__(self, readers: dict[Tokens, Reader]) -> None:
        self._readers = readers
        self.typical_steps = max(reader.typical_steps for reader in readers.values())
        self.longest = max(reader.longest for reader in readers.values())

    def start(self, context: Tokens) -> tuple[Reader, Any]:
        return self._readers[context], self._readers[context].start(context)

    def step(self, state: tuple[Reader, Any], token: int) -> tuple[Reader, Any] | None:
        after = state[0].step(state[1], token)
        return None if after is None else (state[0], after)

    def survivors(self, state: Any) -> Ids | None:
        return None

    def settles(self, context: Tokens, tokens: Sequence[int]) -> bool | None:
        return self._readers[context].settles(context, tokens)


class Greedy:
    """Decodes each row until its target has a verdict."""

    def __init__(self, space: PromptSpace, reader: Callable[[Pair], Reader]) -> None:
        self._space, self._model, self.reader = space, space.model, reader

    def room(self, pair: Pair) -> int:
        return max(len(self._space.vocabulary.spell(answer)) for answer in pair.answers or [""]) + 2

    def steps(self, pair: Pair) -> int:
        reader = self.reader(pair)
        return max(reader.typical_steps, self.room(pair) - 2) + reader.target.verdict_cost

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        if not plainly:
            for outputs in self._batches(questions):
                yield from self.graded(questions, outputs)
            return
        for index, (context, pair) in enumerate(questions):
            reader = self.reader(pair)
            yield index, _grade(reader, reader.read(self._model.replay(context, reader).tokens, plainly=True))

    def outputs(self, questions: Sequence[Question]) -> Iterator[tuple[int, list[int]]]:
        return chain.from_iterable(self._batches(questions))

    def graded(self, questions: Sequence[Question], outputs: Iterable[tuple[int, list[int]]]) -> Grades:
        def grade(index: int, tokens: list[int]) -> tuple[int, Grade]:
            reader = self.reader(questions[index].pair)
            return index, _grade(reader, reader.read(tokens))

        return side_by_side((partial(grade, *output) for output in outputs), VERDICTS_AT_ONCE)

    def _batches(self, questions: Sequence[Question]) -> Iterator[list[tuple[int, list[int]]]]:
        # A watcher tells rows apart by their context, so rows that share one go in separate rounds.
        rounds: defaultdict[int, dict[Tokens, int]] = defaultdict(dict)
        repeats: Counter[Tokens] = Counter()
        for index, (context, _) in enumerate(questions):
            rounds[repeats[context]][context] = index
            repeats[context] += 1
        for indices in rounds.values():
            watcher = _EachItsOwn({context: self.reader(questions[i].pair) for context, i in indices.items()})
            for finished in Computed(self._model).run((Rollout(i, c) for c, i in indices.items()), watcher):
                yield [(job.key, job.tokens) for job in finished]


class Guided(Greedy):
    """The same verdicts for exact answers, with margins that say how near a wrong row came.

    One pass along the answer decides most rows. Only one that may spell it another way is decoded.
    """

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        if plainly:
            yield from super().grade(questions, plainly)
            return
        spellings = [self._spellings(pair, context) for context, pair in questions]
        outputs = [
            (asked.context, each) for asked, own in zip(questions, spellings, strict=True) for each in own
        ]
        passes, undecided = answer_leads(self._model, outputs), list[tuple[int, float]]()
        for index, (context, pair) in enumerate(questions):
            own, reader = list(islice(passes, len(spellings[index]))), self.reader(pair)
            margin, written = max(map(self._margin, own)), max(map(self._written, own), key=len)
            if (needed := reader.needs(context, written)) is None:
                undecided.append((index, margin))
            else:
                yield index, _agreeing(_PASSED[reader.read(written[:needed]).verdict], margin)
        for place, grade in super().grade([questions[index] for index, _ in undecided]):
            yield undecided[place][0], _agreeing(grade.passed, undecided[place][1])

    def _spellings(self, pair: Pair, context: Tokens = ()) -> list[Tokens]:
        """The outputs to pass along."""
        stops = self.reader(pair).target.needs_stop
        return [answer_tokens(self._space, pair, stops, context)[:_GUIDED_TOKENS]]

    def _margin(self, steps: list[Lead]) -> float:
        return softest([step.margin for step in steps])

    def _written(self, steps: list[Lead]) -> Tokens:
        """As much of the greedy output as the pass makes certain."""
        won = tuple(
            step.token for step in takewhile(lambda step: step.margin >= self._model.tolerance, steps)
        )
        return won + tuple(
            step.rival for step in steps[len(won) :][:1] if step.margin < -self._model.tolerance
        )


def _agreeing(passed: bool | None, margin: float) -> Grade:
    """The verdict is the reply's, which may have taken a way that no spelling does."""
    return Grade(passed, margin if bool(passed) == (margin > 0) else _NARROWLY * (1 if passed else -1))


def _grade(reader: Reader, reading: Reading) -> Grade:
    if reading.lost:  # no check may see a part of an output
        return Grade(None, -_NARROWLY)
    passed = _PASSED[reading.verdict]
    return Grade(passed, 1.0 if passed else -round(_NARROWLY + reader.target.miss(reading.output), 3))
