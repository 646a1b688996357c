"""The set of prompts that a result speaks about."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tersest.models.base import Detail, Model, Tokens
from tersest.models.reductions import Rating, Reduction, T, ratings
from tersest.prompts import nucleus
from tersest.prompts.frame import Frame
from tersest.prompts.nucleus import Members, Nucleus

CHAT_RHO = 0.9999
BASE_RHO = 0.99
_REMEMBERED_RATINGS = 100_000
_RATED_AT_ONCE = 128
_NUCLEI_AT_ONCE = 64


@dataclass(frozen=True)
class Plausibility:
    ratings: tuple[Rating, ...]

    @property
    def rho_needed(self) -> float:
        return max((rating.need for rating in self.ratings), default=0.0)

    @property
    def bits(self) -> float:
        return sum((rating.bits for rating in self.ratings), 0.0)


def ranks_only(model: Model) -> bool:
    """Whether nobody chose its prior, whose nucleus then guides the heuristics and defines nothing."""
    return model.server is not None and model.server.plausibility == "none"


class PromptSpace:
    def __init__(self, model: Model, frame: Frame, rho: float, temperature: float, max_length: int) -> None:
        self.model, self.frame, self.vocabulary = model, frame, frame.vocabulary
        self.prior = model.prior
        self.rho, self.temperature, self.max_length = rho, temperature, max_length
        self.ranks_only = ranks_only(model)
        self.favoured_rho = CHAT_RHO if self.ranks_only else rho
        self._ratings: dict[Detail, dict[Tokens, Rating]] = defaultdict(dict)  # of each prompt's last token

    @property
    def provable(self) -> bool:
        """It may turn false during a search, when a server's repeats are first seen to differ."""
        return self.model.offers.repeatable and not self.ranks_only

    def admits(self, need: float) -> bool:
        return nucleus.admits(self.rho, need)

    def next_rows(
        self, parents: Sequence[Tokens], reduce: Reduction[T], detail: Detail = "whole"
    ) -> Iterator[T]:
        """The reduced distribution after each parent."""
        sequences = [self.frame.prefix + parent for parent in parents]
        return (row for (row,) in self.prior.read(sequences, [1] * len(parents), reduce, detail))

    def nuclei(
        self,
        parents: Sequence[Tokens],
        detail: Detail = "whole",
        rho: float | None = None,
        control: bool = False,
    ) -> Iterator[Nucleus]:
        """With `control` they hold control tokens too, which no prompt does."""
        reduce = nucleus.nuclei(
            rho or self.rho, self.temperature, None if control else self.vocabulary.usable
        )
        for start in range(0, len(parents), _NUCLEI_AT_ONCE):
            yield from self.next_rows(parents[start : start + _NUCLEI_AT_ONCE], reduce, detail)

    def first_tokens(self) -> list[int]:
        """The plausible prompts of one token, likeliest first."""
        return next(self.nuclei([()])).likeliest(len(self.vocabulary.pieces))

    def children(self, parents: list[Tokens], counts: list[int]) -> Iterator[Members]:
        """The likeliest tokens that may follow each parent, and those that rounding might admit."""
        usable, tolerance = self.vocabulary.usable, self.prior.tolerance
        return self.next_rows(parents, nucleus.members(counts, self.rho, self.temperature, tolerance, usable))

    def rate(self, prompts: Sequence[Tokens], detail: Detail = "top") -> list[Plausibility]:
        """On the fast path. Only the ledger's replay decides whether a witness is plausible."""
        known = self._ratings[detail]
        if len(known) > _REMEMBERED_RATINGS:
            known.clear()
        unrated: dict[Tokens, None] = {}
        sequences, counts = [], []
        for prompt in prompts:
            starts = [prompt[:end] for end in range(1, len(prompt) + 1)]
            if fresh := [start for start in starts if start not in known and start not in unrated]:
                unrated |= dict.fromkeys(fresh)
                sequences.append(self.frame.prefix + prompt[:-1])
                counts.append(len(fresh))
        reduce = ratings([start[-1] for start in unrated], self.temperature)
        known.update(zip(unrated, chain(*self.prior.read(sequences, counts, reduce, detail)), strict=True))
        return [Plausibility(tuple(known[p[: end + 1]] for end in range(len(p)))) for p in prompts]

    def rho_needed(self, prompt: Tokens) -> float:
        """On the fast path, for a text of any length."""
        need = 0.0
        for start in range(0, len(prompt), _RATED_AT_ONCE):
            part = prompt[start : start + _RATED_AT_ONCE]
            sequence = self.frame.prefix + prompt[: start + len(part) - 1]
            (rated,) = self.prior.read([sequence], [len(part)], ratings(part, self.temperature))
            need = max(need, *(rating.need for rating in rated))
        return need

    def rate_plainly(self, prompt: Tokens) -> Plausibility:
        reduce, sequence = ratings(prompt, self.temperature), self.frame.prefix + prompt
        return Plausibility(
            tuple(next(self.prior.along([sequence], [len(prompt)], reduce, True)) if prompt else ())
        )

    def span(self, prompt: Tokens) -> range:
        """Where `prompt` lies in its context."""
        return range(len(self.frame.prefix), len(self.frame.prefix) + len(prompt))

    def on(self, model: Model, max_length: int) -> "PromptSpace":
        """The same prompts, up to another length, as one job's `model` sees them."""
        return PromptSpace(model, self.frame, self.rho, self.temperature, max_length)
