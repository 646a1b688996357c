"""Edits of an attempt: cutting it, quoting what the output lacks, and swapping tokens by the gradient."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from rapidfuzz.distance import Levenshtein

from tersest.models.base import Tokens
from tersest.models.reductions import top
from tersest.search.cues.attempts import Attempt, Edit
from tersest.search.strategies.lexicon import Lexicon

if TYPE_CHECKING:
    from torch import Tensor

_DRAWN = 24
_MOMENTUM = 0.4
_REUSES = 2
_MISSES_IN_A_GRADIENT = 2
_RANKED = 4
_FLUENCY = 0.1
_TOPICAL = 1.0


class Moves:
    """Each move yields groups of edits that go together. `room` is the tokens that a prompt may gain."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, self._space, self._random = lexicon, lexicon.space, lexicon.random
        self._sloped: Tokens = ()
        self._gains: Tensor | None = None
        self._uses = 0
        self.working: list[Tokens] = []
        """The prompts that have seemed to work, the latest last."""

    def cut(self, parent: Attempt, room: int) -> Iterator[list[Edit]]:
        size = len(parent.prompt)
        for _ in range(_DRAWN if size > 1 else 0):
            length = min(size - 1, int(self._random.geometric(max(0.15, min(0.7, 7 / size)))))
            start = max(0, int(self._random.integers(-1, size - length + 1)))
            yield [Edit(start, start + length)]

    def restore(self, parent: Attempt, room: int) -> Iterator[list[Edit]]:
        """Put back a part of a prompt that worked."""
        for _ in range(_DRAWN if self.working else 0):
            other = self.working[-min(len(self.working), int(self._random.geometric(0.5)))]
            blocks = [b for b in Levenshtein.opcodes(parent.prompt, other) if b.tag in ("insert", "replace")]
            if blocks:
                block, size = blocks[self._random.integers(len(blocks))], int(self._random.geometric(0.4))
                start = int(self._random.integers(block.dest_start - size + 1, block.dest_end))
                tokens = other[max(start, block.dest_start) : min(start + size, block.dest_end)]
                yield self._fitted(
                    parent, Edit(block.src_start, block.src_end, tokens, self._miss(parent)), room
                )

    def _fitted(self, parent: Attempt, edit: Edit, room: int) -> list[Edit]:
        """With a cut, there or elsewhere, if the prompt would grow too long."""
        over = max(len(edit.tokens) - (edit.end - edit.start) - room, int(self._random.random() < 0.25))
        start = edit.end if self._random.random() < 0.4 else int(self._random.integers(len(parent.prompt)))
        if not over or edit.start - over <= start <= edit.end:
            return [edit._replace(end=edit.end + over)]
        return [edit, Edit(start, start + over)]

    def quote(self, parent: Attempt, room: int) -> Iterator[list[Edit]]:
        """A model tends to repeat what followed a token before, so a missed token is put after its like."""
        prompt, random = parent.prompt, self._random
        read = self._space.frame.context(prompt)[-2:] + parent.wanted
        shift = len(read) - len(parent.wanted)
        for _ in range(_DRAWN):
            focus = self._miss(parent)
            at, after = focus + shift, int(random.geometric(0.6))
            echoes = [place + 1 for place, token in enumerate(prompt[:-1]) if token == read[at - 1]]
            if echoes and random.random() < 0.5:
                place, tokens = int(random.choice(echoes)), read[at : at + after]
            else:
                place = int(random.integers(len(prompt))) if random.random() < 0.6 else 0
                tokens = read[max(0, at - int(random.choice(3, p=[0.3, 0.5, 0.2]))) : at + after]
            tokens = tuple(token for token in tokens if self._space.vocabulary.usable[token])
            yield self._fitted(parent, Edit(place, place, tokens, focus), room)

    def swap(self, parent: Attempt, room: int) -> Iterator[list[Edit]]:
        prompt, focus = parent.prompt, parent.misses[0] if parent.misses else -1
        gains = self._gains_for(parent)
        places = sorted(self._random.permutation(len(prompt))[:_DRAWN].tolist())
        options, worth = [], []
        for place, inside in zip(places, self._lexicon.nuclei([prompt[:p] for p in places]), strict=True):
            # The slope is steepest where a token matters most, which is where it foretells least.
            merits = (gains[place] - gains[place].mean()) / gains[place].std().clamp_min(1e-9)
            merits = merits + _FLUENCY * inside.logs
            merits[self._lexicon.topical] += _TOPICAL
            merits[prompt[place]] = -math.inf
            for token, merit in top(merits, _RANKED + parent.visits).items():
                options.append(Edit(place, place + 1, (token,), focus))
                worth.append(merit)
        for index in self._lexicon.draw(np.array(worth) / (np.std(worth) or 1), _DRAWN):
            edit = options[index]
            if room < 0:  # the new token stands for two
                start = max(0, edit.start - int(self._random.integers(2)))
                edit = edit._replace(start=start, end=start + 2)
            elif room and self._random.random() < 0.5:
                edit = edit._replace(end=edit.start)
            yield [edit]

    def _miss(self, parent: Attempt) -> int:
        misses = parent.misses or [int(np.argmin(parent.margins))]
        return misses[min(len(misses), int(self._random.geometric(0.65))) - 1]

    def _gains_for(self, parent: Attempt) -> "Tensor":
        """[length, vocabulary], from a loss that ends soon after the first miss, with momentum."""
        prompt, space = parent.prompt, self._space
        old = [
            (place, was)
            for block in Levenshtein.opcodes(prompt, self._sloped)
            if block.tag == "equal"
            for place, was in enumerate(range(block.dest_start, block.dest_end), block.src_start)
        ]
        places, earlier = [place for place, _ in old], [was for _, was in old]
        self._uses += 1
        if (
            self._gains is not None
            and len(old) >= len(prompt) - (prompt != self._sloped)
            and self._uses < _REUSES
        ):
            gains = self._gains.new_zeros(len(prompt), self._gains.shape[1])
            gains[places] = self._gains[earlier]
            return gains
        end = (parent.misses[:_MISSES_IN_A_GRADIENT] or [int(np.argmin(parent.margins))])[-1] + 1
        gains = space.model.swap_gains(space.frame.around(prompt), space.span(prompt), parent.wanted[:end])
        gains = gains / gains.std().clamp_min(1e-12)
        if self._gains is not None:
            gains[places] += _MOMENTUM * (self._gains[earlier] - gains[places])
        self._sloped, self._gains, self._uses = prompt, gains, 0
        return gains
