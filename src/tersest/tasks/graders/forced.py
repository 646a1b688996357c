"""Grading by the probabilities of given outputs, with no decoding."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Floats, Model, Tokens
from tersest.models.reductions import Lead, Reduction, T, leads, log_masses
from tersest.prompts.space import PromptSpace
from tersest.tasks.graders.base import Grade, Question, Scoring
from tersest.tasks.pairs import Pair


def spelled(space: PromptSpace, text: str) -> Tokens:
    """`text` as an output. A base model goes on from the query, so it starts with a space."""
    vocabulary, frame = space.vocabulary, space.frame
    if frame.messages is None:
        text = " " + text
    elif not vocabulary.bytes(frame.suffix[-1:])[-1:].isspace():
        return vocabulary.spell(text)
    # Some tokenizers open every text with a space of their own, which a line break before it absorbs.
    tokens = vocabulary.spell("\n" + text)
    rest = next((tokens[start:] for start in (1, 2) if vocabulary.show(tokens[start:]) == text), None)
    return rest or vocabulary.spell(text)


def answer_tokens(space: PromptSpace, pair: Pair, stops: bool) -> Tokens:
    return spelled(space, pair.answer or "") + tuple(sorted(space.model.info.stop_ids)[: int(stops)])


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
    def __init__(self, space: PromptSpace, per_token: bool, alpha: float | None) -> None:
        self._space, self._per_token, self._alpha = space, per_token, alpha

    def answer(self, pair: Pair) -> Tokens:
        return answer_tokens(self._space, pair, stops=self._space.frame.messages is not None)

    def room(self, pair: Pair) -> int:
        return len(self.answer(pair)) + 1

    def steps(self, pair: Pair) -> int:
        return len(self.answer(pair)) - 1

    def scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade, bool]]:
        model, outputs = self._space.model, [(context, self.answer(pair)) for context, pair in questions]
        for steps in answer_leads(model, outputs, masses=True, plainly=plainly):
            count, margins = len(steps) if self._per_token else 1, [step.margin for step in steps]
            loss = max(0.0, -sum(step.log_mass for step in steps)) / count
            slack = 0 if plainly else model.tolerance * len(steps) / count
            if self._alpha:
                lead = self._alpha - loss
                yield Grade(lead >= 0, lead, loss, slack), abs(lead) < slack
            else:
                lead = min(margins)
                yield Grade(lead > 0, softest(margins), loss, slack), abs(lead) < model.tolerance


class Choices(Scoring):
    """A label's mass is that of the outputs that begin with it, as written or capitalised."""

    def __init__(self, space: PromptSpace, labels: Sequence[str]) -> None:
        self._model, self._labels = space.model, list(labels)
        self._owners: dict[Tokens, int] = {}
        for index, label in enumerate(labels):
            space.vocabulary.require_spellable(label, f"label {label!r}")
            capital = label[0].upper() + label[1:]
            spellable = space.vocabulary.show(spelled(space, capital)).strip() == capital
            for form in (label, capital)[: 1 + spellable]:
                if self._owners.setdefault(spelled(space, form), index) != index:
                    raise InputError(f"This model cannot tell the label {label!r} from another.")
        # One pass along a spelling also scores every other that branches from it at its last token.
        # A server is right only about the tokens that it is asked for, so there each has its own.
        self._passes: list[Tokens] = []
        self._pass_of: dict[Tokens, int] = {}
        for spelling in sorted(self._owners, key=len, reverse=True):
            stem = spelling if self._model.server else spelling[:-1]
            sharing = (index for index, known in enumerate(self._passes) if known[: len(stem)] == stem)
            self._pass_of[spelling] = next(sharing, len(self._passes))
            if self._pass_of[spelling] == len(self._passes):
                self._passes.append(spelling)
        self._longest = len(self._passes[0])
        self._wanted = [
            sorted({s[step] for s in self._owners if self._pass_of[s] == number and step < len(s)})
            for number, spelling in enumerate(self._passes)
            for step in range(len(spelling))
        ]

    def room(self, pair: Pair) -> int:
        return self._longest + 1

    def steps(self, pair: Pair) -> int:
        return sum(len(spelling) - 1 for spelling in self._passes)

    def scored(self, questions: Sequence[Question], plainly: bool) -> Iterator[tuple[Grade, bool]]:
        outputs = [(context, spelling) for context, _ in questions for spelling in self._passes]
        found = _forced(self._model, outputs, log_masses(self._wanted * len(questions)), plainly)
        slack = 0 if plainly else self._model.tolerance * self._longest
        for _, pair in questions:
            masses = self._masses(list(islice(found, len(self._passes))))
            right = self._labels.index(pair.answer or "")
            lead = float(masses[right] - np.delete(masses, right).max())
            loss = max(0.0, float(np.logaddexp.reduce(masses) - masses[right]))
            yield Grade(lead > 0, round(lead, 3), loss, slack), abs(lead) < slack

    def _masses(self, passes: list[list[dict[int, float]]]) -> Floats:
        """The log of each label's mass."""
        masses = np.full(len(self._labels), -np.inf)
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
