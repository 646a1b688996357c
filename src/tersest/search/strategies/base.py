"""What every strategy has to work with."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tersest.models.base import Floats, Ids, Model, Tokens
from tersest.prompts import nucleus
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.search.ledger import Ledger
from tersest.search.population import Population
from tersest.search.problem import Problem

_REMEMBERED_ROWS = 128


@dataclass(frozen=True)
class Proposal:
    """Token lists or texts to try. An empty proposal says that the strategy has nothing to offer yet."""

    prompts: Iterable[Tokens | str] = ()
    flaws_allowed: int = 0
    """Tokens outside the nucleus that a prompt may have and still be scored, as a start for repairs."""
    awaited: bool = False
    """The strategy needs these scored before it goes on."""
    shortlist: int | None = None
    """Only so many are scored: those that earlier scores speak for."""


Proposals = Iterator[Proposal]


@dataclass(frozen=True)
class Proposer:
    model: Model
    frame: Frame


class Lexicon:
    """The tokens that may go at a place in a prompt. `hints` are texts about the matter in hand."""

    def __init__(self, space: PromptSpace, hints: list[str], random: np.random.Generator) -> None:
        self.space, self._hints, self.random = space, hints, random
        self.likelihood = lru_cache(_REMEMBERED_ROWS)(self._likelihood)
        self._neighbours = lru_cache(_REMEMBERED_ROWS)(self.space.model.neighbours)

    def _likelihood(self, parent: Tokens) -> Floats:
        """Each next token's log probability, and minus infinity for those outside the nucleus."""
        space = self.space
        (logits,) = space.next_logits([parent], rough=True)
        inside = space.vocabulary.usable & (
            logits >= nucleus.lowest_logit(logits, space.favoured_rho, space.temperature)
        )
        return np.where(inside, nucleus.log_probabilities(logits, space.temperature), -np.inf).astype(
            np.float32
        )

    def alike(self, parent: Tokens, tokens: Tokens, count: int) -> list[int]:
        """Other tokens that may follow `parent`, those most like `tokens` first."""
        likeness = np.where(self.likelihood(parent) > -np.inf, self._neighbours(tokens), -np.inf)
        likeness[list(tokens)] = -np.inf
        return top(likeness, count)

    def draw(self, weights: Floats, count: int = 1) -> list[int]:
        """Distinct indices, with chances in proportion to exp(weights)."""
        allowed = np.flatnonzero(weights > -np.inf)
        return [int(allowed[i]) for i in top(weights[allowed] + self.random.gumbel(size=len(allowed)), count)]

    def variants(self, token: int) -> list[int]:
        """The tokens that differ from this one only in letter case or a leading space."""
        word = self.space.vocabulary.pieces[token].strip()
        spellings = (
            space + form for form in (word, word.lower(), word.capitalize()) for space in (b" ", b"")
        )
        return list(dict.fromkeys(self._by_piece[s] for s in spellings if s in self._by_piece))

    def add_topic(self, hint: str) -> None:
        self._hints = [*self._hints, hint]
        vars(self).pop("topical", None)

    @cached_property
    def topical(self) -> Ids:
        """Tokens of the hints, in every spelling that starts a word the same way."""
        vocabulary, hints = self.space.vocabulary, self._hints
        tokens = {token for hint in hints for token in vocabulary.spell(hint)}
        for word in {word for hint in hints for word in re.findall(r"\w+", hint)}:
            for form in (word, word.lower(), word.capitalize()):
                tokens.update(vocabulary.spell(form)[:1], vocabulary.spell(" " + form)[:1])
        return np.array(sorted(tokens), dtype=np.int64)

    @cached_property
    def _by_piece(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self.space.vocabulary.pieces) if piece}


class Workspace(Lexicon):
    def __init__(
        self, problem: Problem, ledger: Ledger, random: np.random.Generator, proposer: Proposer | None
    ) -> None:
        super().__init__(problem.space, problem.examples + problem.requests, random)
        self.problem, self.ledger, self.proposer = problem, ledger, proposer
        self.long_reply = None if problem.space.frame.messages is None else problem.long_text
        self.population = Population(problem, ledger, long_reply=self.long_reply is not None)


def top(values: Floats, count: int) -> list[int]:
    """The indices of the largest finite values, largest first."""
    indices = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return [int(i) for i in indices[np.argsort(-values[indices], kind="stable")] if values[i] > -np.inf]
