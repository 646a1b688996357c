"""The tokens that may go at a place in a prompt. Distributions stay on the device."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tersest.models.base import Detail, Floats, Ids, Tokens
from tersest.prompts.nucleus import Nucleus
from tersest.prompts.space import PromptSpace

if TYPE_CHECKING:
    from torch import Tensor

_REMEMBERED = 256
_NEIGHBOURS = 2048
_Value = TypeVar("_Value")


class Lexicon:
    def __init__(
        self, space: PromptSpace, hints: list[str], random: np.random.Generator, detail: Detail = "top"
    ) -> None:
        """`hints` are texts about the matter in hand."""
        self.space, self._hints, self.random, self.detail = space, hints, random, detail
        self._nuclei: dict[Tokens, Nucleus] = {}
        self._neighbours: dict[Tokens, Tensor] = {}

    def nuclei(self, parents: Sequence[Tokens]) -> list[Nucleus]:
        space = self.space
        return _recent(self._nuclei, parents, lambda new: space.nuclei(new, self.detail, space.favoured_rho))

    def prepare(self, prompt: Tokens, places: Sequence[int]) -> None:
        """Fetch in one request what editing those places will ask for one by one."""
        self.nuclei([prompt[:place] for place in places])
        self.neighbours([prompt[place : place + 1] for place in places if place < len(prompt)])

    def after(self, parent: Tokens) -> Nucleus:
        return self.nuclei([parent])[0]

    def neighbours(self, groups: Sequence[Tokens]) -> list["Tensor"]:
        """For each group, the ids of the tokens most like it, in order."""

        def nearest(new: list[Tokens]) -> "Tensor":
            likeness = self.space.model.neighbours(new)
            return likeness.topk(min(_NEIGHBOURS, likeness.shape[1])).indices

        return _recent(self._neighbours, groups, nearest)

    def alike(self, parent: Tokens, tokens: Tokens, count: int) -> list[int]:
        """Other tokens that may follow `parent`, those most like `tokens` first."""
        logs, (near,) = self.after(parent).logs, self.neighbours([tokens])
        near = near.to(logs.device)
        found = near[logs[near].isfinite()][: count + len(tokens)].tolist()
        return [token for token in found if token not in tokens][:count]

    def newcomer(self, before: Tokens, old: int | None, topical: float) -> list[int]:
        """A plausible token to follow `before`: by that chance topical, or else like `old`, or likely.

        There may be no such token.
        """
        inside, source = self.after(before), self.random.random()
        if source < topical:
            weights = np.where(self.topical == old, -np.inf, inside.at(self.topical.tolist()))
            if drawn := self.draw(weights / 3):
                return [int(self.topical[drawn[0]])]
        if source < topical + 0.25 and old is not None and (alike := self.alike(before, (old,), 6)):
            return [int(self.random.choice(alike))]
        return inside.draw([self.random.random()], heat=1.5, without=old)

    def without(self, prompt: Tokens, start: int, end: int) -> Tokens:
        rest = prompt[end:]
        if start == 0 and rest:  # the new first word is written as a first word
            spellings = [rest[0], *self.space.vocabulary.variants(rest[0])]
            return (spellings[int(self.after(()).at(spellings).argmax())], *rest[1:])
        return prompt[:start] + rest

    def draw(self, weights: Floats, count: int = 1) -> list[int]:
        """Distinct indices, with chances in proportion to exp(weights)."""
        order = np.argsort(-weights - self.random.gumbel(size=len(weights)), kind="stable")[:count]
        return [int(index) for index in order if weights[index] > -np.inf]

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


def _recent(
    kept: dict[Tokens, _Value], keys: Sequence[Tokens], compute: Callable[[list[Tokens]], Iterable[_Value]]
) -> list[_Value]:
    """From a cache of those used last, with all that it lacks computed together."""
    # Taken out first, since other jobs may push them out of the cache while this one waits for the model.
    found = {key: kept[key] for key in keys if key in kept}
    if new := [key for key in dict.fromkeys(keys) if key not in found]:
        found.update(zip(new, compute(new), strict=True))
    for key, value in found.items():
        kept.pop(key, None)
        kept[key] = value
    while len(kept) > _REMEMBERED:
        del kept[next(iter(kept))]
    return [found[key] for key in keys]
