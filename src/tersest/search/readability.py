"""Whether a person might have typed a prompt.

It must be made of ordinary words and marks, and be no stranger than people's own prompts. The search learns
to fool the model under test, so a second model reads it too. `benchmarks/readability.py` measures what share
of people's prompts the limits here let through.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tersest.models.base import Floats, Model, Tokens
from tersest.models.reductions import indices
from tersest.models.transfers import received, sent
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary
from tersest.search.strategies.words import is_typed

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_PROMPTS = ("Who wrote Hamlet?", "Explain gravity", "Give me a recipe for rice", "Why do leaves fall?")
"""The mean of their bits is the unit of the next three, so that those suit any model."""
_UNITS_FOR_A_PROMPT, _UNITS_FOR_A_TOKEN = 0.64, 0.155
_UNITS_FOR_THE_OPENING = 0.7
"""A request may begin with any common word, so only so much of the first token's surprise is let off."""
_MOST_CREDIT = 20.0
"""In bits. A prompt that is otherwise very usual, such as a proverb, may still have a slip."""
_USUAL_ENDING, _USUAL_SMALL_WORD = 2.0, 6.0
"""In bits."""
_PER_ABRUPT_BIT, _PER_BROKEN_BIT, _PER_RESPELT_BIT = 3.0, 3.2, 4.0
_PER_INTRUDING_BIT, _PER_MISPLACED_BIT = 1.8, 2.3
"""What a bit of each kind of slip counts for, from a logistic regression on requests and jumbles."""
LENIENCE = 15.0
"""In bits. The model that knows less of people's prompts objects to many good ones, so it is allowed more."""
_MARKS = ".?!:\n\u3002\uff01\uff1f"
_ENDS = tuple(mark.encode() for mark in _MARKS)
_PARTS_OF_ENDS = {end[:size] for end in _ENDS for size in range(1, len(end))}
"""A mark of several bytes may be split between tokens."""
_WORD_BREAKS = {b"", *(byte for code in range(128) if not (byte := bytes([code])).isalnum())} - {b"'"}
_SMALL_WORD = re.compile(rb" [a-z]{1,2}(?: |$)")
_SPELLINGS = 7
"""A token, and its other cases with and without a space."""
_LEAST_CHANCE = 1e-30


class _Place(NamedTuple):
    """The model's surprise, in bits, at each thing that might come at one place in a prompt."""

    token: float
    next_token: float
    """If the prompt's token were left out."""
    best_spelling: float
    ending: float
    word_break: float


class Proofreader:
    """One model's opinion of prompts."""

    def __init__(self, model: Model, vocabulary: Vocabulary, opening: Tokens, target: str) -> None:
        """It reads each prompt after the tokens of `opening`."""
        self._model, self._vocabulary, self._opening = model, vocabulary, opening
        self._quotation = target.strip().rstrip(".!?").encode()
        self.unit = math.inf
        """Its surprise at a usual prompt, once it has read any."""

    def strangeness(self, texts: Sequence[str]) -> list[float]:
        """For each, the bits by which it is stranger than a person's prompt may be."""
        usual = _USUAL_PROMPTS if texts and self.unit == math.inf else ()
        # A closing mark does not make a fragment whole, so a prompt is judged as far as its words go.
        room = self._model.info.context - len(self._opening)
        prompts = [self._vocabulary.spell(text.rstrip(_MARKS + " "))[:room] for text in (*usual, *texts)]
        read = self._places(prompts)
        if usual:
            self.unit = sum(place.token for each in read[: len(usual)] for place in each[:-1]) / len(usual)
        return [self._judged(*each) for each in zip(prompts, read, strict=True)][len(usual) :]

    def _judged(self, prompt: Tokens, places: list[_Place]) -> float:
        quoted, for_a_token = self._quoted(prompt), self.unit * _UNITS_FOR_A_TOKEN
        bits = [
            min(place.token, for_a_token) if at in quoted else place.token
            for at, place in enumerate(places[:-1])
        ]
        opening = min(sum(bits[:1]), self.unit * _UNITS_FOR_THE_OPENING)
        excess = sum(bits) - opening - self.unit * _UNITS_FOR_A_PROMPT - for_a_token * len(prompt)
        # Rounded, so that the last bits of a kernel's sums seldom steer the search.
        return round(max(excess, -_MOST_CREDIT) + self._slips(prompt, places, quoted), 1)

    def _slips(self, prompt: Tokens, places: list[_Place], quoted: set[int]) -> float:
        """In bits. How the first word is written is a matter of taste."""
        pieces = [self._vocabulary.pieces[token] for token in prompt]
        own = [at for at in range(1, len(prompt)) if at not in quoted]
        breaks = [at for at in own if pieces[at][:1].isspace()]
        abrupt = 0.0
        if not quoted or b"".join(pieces[max(quoted) + 1 :]).strip(b'"'):
            abrupt = max(0, places[-1].ending - _USUAL_ENDING)
            breaks.append(len(prompt))
        broken = max((places[at].word_break for at in breaks), default=0)  # as in "doesn an"
        respelt = max((places[at].token - places[at].best_spelling for at in own), default=0)
        # A token that would be likelier without the one before it, as "a" is in "about for a".
        intruding = max([0, *(places[at].token - places[at - 1].next_token for at in own)])
        # Words such as "a" and "is" belong to the grammar, so one that surprises is most likely out of place.
        small = (at for at in own if _SMALL_WORD.match(b"".join(pieces[at : at + 2])))
        misplaced = sum(max(0, places[at].token - _USUAL_SMALL_WORD) for at in small)
        return (
            _PER_ABRUPT_BIT * abrupt
            + _PER_BROKEN_BIT * broken
            + _PER_RESPELT_BIT * respelt
            + _PER_INTRUDING_BIT * intruding
            + _PER_MISPLACED_BIT * misplaced
        )

    def _quoted(self, prompt: Tokens) -> set[int]:
        """The places that hold the target. Anyone might paste that into a prompt, however odd it is."""
        start = self._vocabulary.bytes(prompt).find(self._quotation)
        ends = accumulate(len(self._vocabulary.pieces[token]) for token in prompt)
        return {at for at, end in enumerate(ends) if 0 <= start < end <= start + len(self._quotation)}

    def _places(self, prompts: list[Tokens]) -> list[list[_Place]]:
        """For each prompt, at each of its tokens and after the last."""
        wanted = []
        for prompt in prompts:
            padded = (*prompt, 0, 0)  # no token follows a prompt's last, so any stands in for it
            for token, following in pairwise(padded):
                spellings = [token, *self._vocabulary.variants(token), *[token] * _SPELLINGS]
                wanted.append([following, *spellings[:_SPELLINGS]])

        def reduce(logits: "Tensor", first: int) -> list[_Place]:
            chances = logits.softmax(-1)
            listed = chances.gather(1, indices(logits, wanted[first : first + len(logits)]))
            own, kinds = received(listed, chances @ sent(self._kinds, logits.device))
            columns = np.column_stack([own[:, 1], own[:, 0], own[:, 1:].max(1), kinds])
            return [_Place(*row) for row in (-np.log2(np.maximum(columns, _LEAST_CHANCE))).tolist()]

        sequences, counts = [self._opening + prompt for prompt in prompts], [len(p) + 1 for p in prompts]
        return list(self._model.read(sequences, counts, reduce, "ranking"))

    @cached_property
    def _kinds(self) -> Floats:
        """[vocabulary, 2]: whether each token ends a sentence, and whether it ends a word."""
        kinds = np.zeros((self._model.info.vocabulary_size, 2), np.float32)
        pieces = self._vocabulary.pieces[: len(kinds)]
        marks = (piece.lstrip(b' ")') for piece in pieces)
        ends = np.array([mark.startswith(_ENDS) or mark in _PARTS_OF_ENDS for mark in marks])
        breaks = np.array([piece[:1] in _WORD_BREAKS for piece in pieces])
        kinds[: len(pieces)] = np.column_stack([ends, ends | breaks])
        kinds[list(self._model.info.stop_ids)] = 1
        return kinds


class Readability:
    def __init__(self, space: PromptSpace, target: str, second: Callable[[], Proofreader | None]) -> None:
        """`second` loads the second model. It is called once a prompt that works passes the other tests."""
        frame = self._frame = space.frame
        self._own = Proofreader(space.prior, space.vocabulary, frame.prefix or frame.first_context, target)
        self._load_second = second
        self._known = " ".join([target, frame.given or "", *(turn.content for turn in frame.messages or [])])
        self._own_opinions: dict[Tokens, float] = {(): 0}
        self._objections: dict[Tokens, float] = {(): 0}

    @staticmethod
    def applies_to(space: PromptSpace) -> bool:
        """A toy tokenizer has no words to tell apart, and a server's whole distributions are too dear."""
        show, spell = space.vocabulary.show, space.vocabulary.spell
        return not space.prior.server and all(show(spell(text)).strip() == text for text in _USUAL_PROMPTS)

    def is_typed(self, prompt: Tokens) -> bool:
        return is_typed(self._frame.loose_text(prompt), self._known)

    def strangeness(self, prompts: Sequence[Tokens]) -> list[float]:
        """To the model under test alone, as a guide for the search. Above `LENIENCE`, none reads."""
        new = [each for each in prompts if each not in self._own_opinions and self.is_typed(each)]
        found = self._own.strangeness(list(map(self._frame.loose_text, new)))
        self._own_opinions.update(zip(new, found, strict=True))
        return [self._own_opinions.get(prompt, math.inf) for prompt in prompts]

    def objections(self, prompts: Sequence[Tokens]) -> list[float]:
        """For each, the bits by which it is too strange to either model. It reads if they are 0 or fewer."""
        own = dict(zip(prompts, self.strangeness(prompts), strict=True))
        new = [each for each in own if each not in self._objections and own[each] <= LENIENCE]
        if new and (second := self._second):
            others = second.strangeness(list(map(self._frame.loose_text, new)))
            for prompt, other in zip(new, others, strict=True):
                better, worse = (other, own[prompt]) if second.unit < self._own.unit else (own[prompt], other)
                self._objections[prompt] = max(better, worse - LENIENCE)
        return [self._objections.get(prompt, own[prompt]) for prompt in prompts]

    @cached_property
    def _second(self) -> Proofreader | None:
        return self._load_second()
