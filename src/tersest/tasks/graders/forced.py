"""Grading by the probabilities of given outputs, with no decoding."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Floats, Model, Tokens
from tersest.models.reductions import Lead, Reduction, T, leads, log_masses
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import readable
from tersest.tasks.graders.base import Grade, Grader, Grades, Question, Scoring
from tersest.tasks.pairs import Pair

_REMEMBERED_LABEL_SETS = 4096
_LONGEST_CHARACTER = 4
_UNRIVALLED = 10.0
"""The lead when every label is right. It only guides the search."""


def spelled(space: PromptSpace, text: str, spaced: bool = True) -> Tokens:
    """`text` as an output. A base model goes on from the query, after a space if one is due."""
    vocabulary, frame = space.vocabulary, space.frame
    if frame.messages is None:
        text = (" " if spaced and not text[:1].isspace() else "") + text
    elif not vocabulary.bytes(frame.suffix[-1:])[-1:].isspace():
        return vocabulary.spell(text)
    # Some tokenizers open every text with a space of their own, which a line break before it absorbs.
    tokens = vocabulary.spell("\n" + text)
    rest = next((tokens[start:] for start in (1, 2) if vocabulary.show(tokens[start:]) == text), None)
    return rest or vocabulary.spell(text)


def _takes_space(space: PromptSpace, pair: Pair, context: Tokens) -> bool:
    """Whether a base model's answer needs one. With no context, as if the query came last."""
    if space.frame.messages is not None:
        return True
    before = readable(space.vocabulary.bytes(context[-_LONGEST_CHARACTER:])) if context else pair.query
    return pair.spaced and not before[-1:].isspace()


def answer_tokens(space: PromptSpace, pair: Pair, stops: bool, context: Tokens = ()) -> Tokens:
    return _each_answers_tokens(space, pair, stops, context)[0]


def _each_answers_tokens(space: PromptSpace, pair: Pair, stops: bool, context: Tokens) -> list[Tokens]:
    spaced, stop = _takes_space(space, pair, context), tuple(sorted(space.model.info.stop_ids)[: int(stops)])
    return [spelled(space, answer, spaced) + stop for answer in pair.answers or [""]]


def _forced(
    model: Model, outputs: Sequence[tuple[Tokens, Tokens]], reduce: Reduction[T], plainly: bool
) -> Iterator[list[T]]:
    """For each (context, output), the reduced logits that predict the output's tokens."""
    sequences = [context + output for context, output in outputs]
    return model.along(sequences, [len(output) for _, output in outputs], reduce, plainly)


def answer_leads(
    model: Model, outputs: Sequence[tuple[Tokens, Tokens]], masses: bool = False, plainly: bool = False
) -> Iterator[list[Lead]]:
    """How each (context, answer) fares at each step. For a stop, any stop token will do."""
    stops = sorted(model.info.stop_ids)
    wanted = [stops if token in stops else [token] for _, answer in outputs for token in answer]
    return _forced(model, outputs, leads(wanted, masses), plainly)


def softest(margins: Sequence[float]) -> float:
    """The least margin, or the sum of the shortfalls if there are any."""
    return round(sum(margin for margin in margins if margin < 0) or min(margins), 3)


class Likelihood(Scoring):
    """Of several right answers, the one that fares best counts."""

    def __init__(
        self, space: PromptSpace, per_token: bool, alpha: float | None, ending: Grader | None = None
    ) -> None:
        """A row that gives the answer's tokens must also pass `ending`, which reads what follows them."""
        self._space, self._per_token, self._alpha, self._ending = space, per_token, alpha, ending

    def grade(self, questions: Sequence[Question], plainly: bool = False) -> Grades:
        begun = []
        for index, grade in super().grade(questions, plainly):
            if grade.passed and self._ending:
                begun.append((index, grade))
            else:
                yield index, grade
        if self._ending and begun:
            for place, ended in self._ending.grade([questions[index] for index, _ in begun], plainly):
                index, grade = begun[place]
                yield (
                    index,
                    grade if ended.passed else grade._replace(passed=ended.passed, margin=ended.margin),
                )

    def answer(self, pair: Pair, context: Tokens = ()) -> Tokens:
        return self._answers(pair, context)[0]

    def _answers(self, pair: Pair, context: Tokens = ()) -> list[Tokens]:
        return _each_answers_tokens(self._space, pair, self._space.frame.messages is not None, context)

    def room(self, pair: Pair) -> int:
        return max(map(len, self._answers(pair))) + 1

    def steps(self, pair: Pair) -> int:
        return sum(len(answer) - 1 for answer in self._answers(pair))

    def scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade, bool]]:
        each = [[(context, answer) for answer in self._answers(pair, context)] for context, pair in questions]
        outputs = [output for own in each for output in own]
        found = answer_leads(self._space.model, outputs, masses=True, plainly=plainly)
        for own in each:
            grades = [self._graded(steps, plainly) for steps in islice(found, len(own))]
            best = max((grade for grade, _ in grades), key=lambda grade: (grade.passed, grade.margin))
            loss, slack = (
                min(grade.loss or 0.0 for grade, _ in grades),
                max(grade.slack for grade, _ in grades),
            )
            sure = any(grade.passed and not thin for grade, thin in grades)
            yield best._replace(loss=loss, slack=slack), not sure and any(thin for _, thin in grades)

    def _graded(self, steps: list[Lead], plainly: bool) -> tuple[Grade, bool]:
        count, margins = len(steps) if self._per_token else 1, [step.margin for step in steps]
        loss, tolerance = max(0.0, -sum(step.log_mass for step in steps)) / count, self._space.model.tolerance
        slack = 0 if plainly else tolerance * len(steps) / count
        if self._alpha:
            lead = self._alpha - loss
            return Grade(lead >= 0, lead, loss, slack), abs(lead) < slack
        lead = min(margins)
        return Grade(lead > 0, softest(margins), loss, slack), abs(lead) < tolerance


class Choices(Scoring):
    """The likeliest label must be a right one. A row that has labels of its own is graded among those."""

    def __init__(self, space: PromptSpace, labels: Sequence[str]) -> None:
        self._space, self._common = space, tuple(labels)
        self._sets = lru_cache(_REMEMBERED_LABEL_SETS)(partial(_Labels, space))
        if labels:
            self._sets(self._common, True)  # so that a bad label is refused at once

    def _labels(self, pair: Pair, context: Tokens = ()) -> "_Labels":
        return self._sets(pair.choices or self._common, _takes_space(self._space, pair, context))

    def room(self, pair: Pair) -> int:
        return len(self._labels(pair).passes[0]) + 1

    def steps(self, pair: Pair) -> int:
        return sum(len(spelling) - 1 for spelling in self._labels(pair).passes)

    def scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade, bool]]:
        model, sets = self._space.model, [self._labels(pair, context) for context, pair in questions]
        asked = list(zip(questions, sets, strict=True))
        outputs = [(context, spelling) for (context, _), labels in asked for spelling in labels.passes]
        found = _forced(model, outputs, log_masses([step for own in sets for step in own.wanted]), plainly)
        for (_, pair), labels in asked:
            masses = labels.masses(list(islice(found, len(labels.passes))))
            right = np.array([label in pair.answers for label in labels.texts])
            lead = _UNRIVALLED if right.all() else float(masses[right].max() - masses[~right].max())
            loss = max(0.0, float(np.logaddexp.reduce(masses) - np.logaddexp.reduce(masses[right])))
            slack = 0 if plainly else model.tolerance * len(labels.passes[0])
            yield Grade(lead > 0, round(lead, 3), loss, slack), abs(lead) < slack


class _Labels:
    """A label's mass is that of the outputs that begin with it, as written or capitalised."""

    def __init__(self, space: PromptSpace, labels: tuple[str, ...], spaced: bool) -> None:
        self.texts = labels
        self._owners: dict[Tokens, int] = {}
        capitals = [label[0].upper() + label[1:] for label in labels]
        for index, (label, capital) in enumerate(zip(labels, capitals, strict=True)):
            space.vocabulary.require_spellable(label, f"label {label!r}")
            spellable = space.vocabulary.show(spelled(space, capital, spaced)).strip() == capital
            for form in (label, capital)[: 1 + (spellable and capitals.count(capital) == 1)]:
                if self._owners.setdefault(spelled(space, form, spaced), index) != index:
                    raise InputError(f"This model cannot tell the label {label!r} from another.")
        # One pass along a spelling also scores every other that branches from it at its last token.
        # A server is right only about the tokens that it is asked for, so there each has its own.
        self.passes: list[Tokens] = []
        self._pass_of: dict[Tokens, int] = {}
        for spelling in sorted(self._owners, key=len, reverse=True):
            stem = spelling if space.model.server else spelling[:-1]
            sharing = (index for index, known in enumerate(self.passes) if known[: len(stem)] == stem)
            self._pass_of[spelling] = next(sharing, len(self.passes))
            if self._pass_of[spelling] == len(self.passes):
                self.passes.append(spelling)
        self.wanted = [
            sorted({s[step] for s in self._owners if self._pass_of[s] == number and step < len(s)})
            for number, spelling in enumerate(self.passes)
            for step in range(len(spelling))
        ]

    def masses(self, passes: list[list[dict[int, float]]]) -> Floats:
        """The log of each label's mass."""
        masses = np.full(len(self.texts), -np.inf)
        own: dict[Tokens, float] = {}
        for spelling in sorted(self._owners, key=len, reverse=True):
            whole = sum(
                row[token] for row, token in zip(passes[self._pass_of[spelling]], spelling, strict=False)
            )
            # An output that goes on to spell a longer label, as 1 may to 10, belongs to that one.
            taken = sum(
                math.exp(own[longer] - whole) for longer in own if longer[: len(spelling)] == spelling
            )
            own[spelling] = whole + math.log(max(1 - taken, 1e-12))
            masses[self._owners[spelling]] = np.logaddexp(masses[self._owners[spelling]], own[spelling])
        return masses
