"""Sentences that state a task or the format of its answers, worded for the rows in hand."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import fmean

from tersest.tasks.pairs import Pair

_ASKING = (
    "Give the {name} of this {thing}",
    "What is the {name} of",
    "Write the {name} of the following {thing}",
    "Provide the {name} of the {thing}",
    "Name the {name}",
    "Find the {name} of this {thing}",
    "Which is the {name}",
    "Tell me the {name} for this {thing}",
)
_CHANGING = (
    "Rewrite this {thing} in {name} form",
    "Change the following {thing} to {name}",
    "Edit the {thing} to make it {name}",
    "Convert this {thing} into its {name}",
    "Write the {name} form of this {thing}",
)
_UNNAMED = ("Answer", "Classify this {thing}", "Complete this {thing}", "Rewrite this {thing}")
_LABELLING = ("{labels}", "Is this {labels}", "Classify this {thing} as {labels}", "Say {labels}")
_RULES = (
    "Answer with one {unit} only",
    "Respond with a single {unit}",
    "Answer in one {unit}",
    "Reply with only the {unit}",
    "Output only the answer, with no explanation",
    "Do not explain",
)
_LABEL_RULES = ("Answer {labels}", "Reply with one {unit}, {labels}", "Respond only with {quoted}")
VOICES = ("Your task is to ", "Always ", "You will ", "Please ")
"""A system turn seldom opens with a bare command, so one that does may fail the nucleus test."""
CLOSERS = (":", ".", "")
LAYOUTS = ("{} -> {}", "{}: {}", "{}\n{}", "Input: {}\nOutput: {}", 'For "{}", reply "{}".')
_NUMBER = re.compile(r"[-+]?\d[\d,.]*")
_SAMPLED = 200
_MOST = 0.9
_MOST_LABELS = 12
_LABELLED_CHARACTERS = 200
_ALIKE = 0.5
_COMPARED = 200


@dataclass(frozen=True)
class Wording:
    thing: str
    """What a query is: a word, a sentence and so on."""
    unit: str
    """The same for an answer."""
    labels: Sequence[str]
    lower_case: bool
    changes: bool
    """An answer is mostly its query, altered."""

    @classmethod
    def of(cls, pairs: Sequence[Pair], choices: Sequence[str]) -> "Wording":
        pairs = pairs[:_SAMPLED]
        answers = [pair.answer for pair in pairs if pair.answer]
        counts = Counter(answers)
        repeats = 1 < len(counts) <= min(_MOST_LABELS, len(answers) / 4)
        labels = choices or (sorted(counts, key=lambda label: -counts[label]) if repeats else [])
        likeness = [
            SequenceMatcher(None, pair.query[:_COMPARED], (pair.answer or "")[:_COMPARED]).ratio()
            for pair in pairs
        ]
        return cls(
            thing=_kind([pair.query for pair in pairs]) or "input",
            unit=_kind(answers) or "line",
            labels=labels if sum(map(len, labels)) < _LABELLED_CHARACTERS else [],
            lower_case=bool(answers) and fmean(map(str.islower, answers)) >= _MOST,
            changes=fmean(likeness) >= _ALIKE,
        )

    @property
    def named_forms(self) -> list[str]:
        """Each has a place for the task's name. The likelier come first."""
        forms = (*_CHANGING, *_ASKING) if self.changes else (*_ASKING, *_CHANGING)
        return [form.format(name="{name}", thing=self.thing) for form in forms]

    @property
    def unnamed(self) -> list[str]:
        return [*self._with_labels(_LABELLING), *(form.format(thing=self.thing) for form in _UNNAMED)]

    @property
    def rules(self) -> list[str]:
        plain = (rule.format(unit=self.unit) for rule in _RULES)
        return [*plain, *self._with_labels(_LABEL_RULES), *self.case_rules]

    @property
    def case_rules(self) -> list[str]:
        return [f"Answer with one lowercase {self.unit}", "Reply in lower case"] if self.lower_case else []

    def _with_labels(self, forms: Sequence[str]) -> Iterator[str]:
        for labels in (self.labels, self.labels[::-1]) if self.labels else ():
            listed, quoted = (_either([mark + label + mark for label in labels]) for mark in ("", '"'))
            for form in forms:
                yield form.format(labels=listed, quoted=quoted, thing=self.thing, unit=self.unit)


def _either(labels: Sequence[str]) -> str:
    return f"{', '.join(labels[:-1])} or {labels[-1]}"


def _kind(texts: Sequence[str]) -> str | None:
    kinds: dict[str, Callable[[str], object]] = {
        "number": _NUMBER.fullmatch,
        "letter": lambda text: len(text) == 1 and text.isalpha(),
        "word": lambda text: len(text.split()) == 1,
        "sentence": lambda text: len(text.split()) > 2 and text.rstrip()[-1] in ".?!",
    }
    return next(
        (name for name, holds in kinds.items() if texts and fmean(bool(holds(t)) for t in texts) >= _MOST),
        None,
    )
