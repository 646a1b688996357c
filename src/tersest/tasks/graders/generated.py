"""Grading labels by the reply that the model really writes."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product, takewhile

from tersest.models.base import Tokens
from tersest.models.reductions import Lead
from tersest.options.tasks import TaskOptions
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import readable
from tersest.results.tasks import Grading
from tersest.session.spaces import open_trace, output_cap
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome
from tersest.targets.reader import Reader
from tersest.tasks.graders.forced import answer_tokens
from tersest.tasks.graders.greedy import Greedy, Guided
from tersest.tasks.graders.matching import has_ended, is_whole
from tersest.tasks.pairs import Pair

_REMEMBERED_ROWS = 4096
_TOKENS_AROUND = 16
"""Of quotes, punctuation and whitespace. A reply that goes on for longer is wrong."""
_WHOLE = (
    "the greedy reply is the label, but for letter case and whitespace, quotes or punctuation around it "
    "that is no part of a number"
)
_OPENS = "the greedy output opens with the label as a whole word or number, in any letter case"


def _is_trimming(character: str) -> bool:
    return character.isspace() or character == "`" or unicodedata.category(character)[0] == "P"


class Label(Checked):
    """Replies that are one of the `right` labels. One that fits two, as -1 fits 1, is the longer."""

    anchored = True

    def __init__(self, right: Sequence[str], labels: Sequence[str], whole: bool) -> None:
        """Unless it must be the `whole` reply, the label need only open it."""
        super().__init__(keep_whitespace=True)
        self._right, self.needs_stop = {label.strip().casefold() for label in right}, whole
        self._labels = sorted(self._right | {label.strip().casefold() for label in labels})

    def check(self, text: str) -> Outcome:
        text = text.casefold()
        fitting = (label for label, start in self._readings(text) if self._fits(label, text, start))
        given = max(fitting, key=len, default="")
        return Outcome.of(given in self._right, 0.5 if given else 1.0)

    def foresee(self, seen: bytes) -> Verdict | None:
        readings = list(self._readings(text := self.text(seen).casefold()))
        fitting = {label for label, start in readings if self._fits(label, text, start)}
        growing = {
            label
            for label, start in readings
            if label.startswith(text[start : start + len(label)]) and not has_ended(text, start + len(label))
        }
        if self._right.isdisjoint(fitting | growing):
            return Verdict.REJECT
        return None if growing or self.needs_stop else self.check(text).verdict

    def _readings(self, text: str) -> Iterator[tuple[str, int]]:
        """Each label with each place where it could start."""
        return product(self._labels, range(len(list(takewhile(_is_trimming, text))) + 1))

    def _fits(self, label: str, text: str, start: int) -> bool:
        end = start + len(label)
        if text[start:end] != label:
            return False
        if not self.needs_stop:
            return is_whole(text, start, end)
        # Underscores around a whole reply are Markdown's emphasis.
        return all(map(_is_trimming, text[end:])) and is_whole(text.replace("_", " "), start, end)


class GuidedLabels(Guided):
    """A row's margin is that of its nearest spelling: any right label, as written or capitalised."""

    def steps(self, pair: Pair) -> int:
        return sum(map(len, self._spellings(pair)))

    def _spellings(self, pair: Pair, context: Tokens = ()) -> list[Tokens]:
        capitals = dict.fromkeys(label[:1].upper() + label[1:] for label in pair.answers)
        vocabulary = self._space.vocabulary
        spellable = [
            form
            for form in capitals
            if form not in pair.answers and vocabulary.show(vocabulary.spell(form)).strip() == form
        ]
        rows = (replace(pair, answer=form, also=()) for form in (*pair.answers, *spellable))
        return [answer_tokens(self._space, row, self.reader(pair).target.needs_stop, context) for row in rows]

    def _margin(self, steps: list[Lead]) -> float:
        """A full stop in place of the stop token is no fault."""
        *label, last = steps
        rival = readable(self._space.vocabulary.bytes([last.rival]))
        harmless = label and last.token in self._model.info.stop_ids and all(map(_is_trimming, rival))
        return super()._margin(label if harmless and last.margin < 0 else steps)


def open_generated(space: PromptSpace, options: TaskOptions) -> tuple[Greedy, Grading]:
    """Margins cost a pass along each spelling, so the mere check of a certificate goes without them."""
    whole, trace = space.frame.messages is not None, open_trace(space.frame, options)

    @lru_cache(_REMEMBERED_ROWS)
    def reader(right: tuple[str, ...], labels: tuple[str, ...]) -> Reader:
        longest = max((*right, *labels), key=len)
        cap = min(output_cap(options, longest), len(longest.encode()) + _TOKENS_AROUND)
        return Reader(Label(right, labels, whole), space.vocabulary, space.model.info, cap, trace)

    for label in options.choices or ():
        space.vocabulary.require_spellable(label, f"label {label!r}")
    guided = options.generated and space.model.offers.prompt_logprobs and not trace
    grader = (GuidedLabels if guided else Greedy)(
        space, lambda pair: reader(pair.answers, pair.choices or options.choices or ())
    )
    rule = _WHOLE if whole else _OPENS
    return grader, Grading(objective="choices", rule=rule, choices=options.choices, generated=True)
