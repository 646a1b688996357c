"""Which prompts are of one kind, by their wording alone."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from tersest.prompts.forbidden import folded
from tersest.results.base import Witness
from tersest.results.find import WitnessKind

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}])+")
_STEM = 5
_OTHERS_SHOWN = 4


class _Wording(NamedTuple):
    letters: str
    stems: tuple[str, ...]
    distinct: frozenset[str]


def words_of(text: str) -> list[str]:
    return _WORD.findall(folded(text))


@lru_cache(8192)
def _wording(text: str) -> _Wording:
    words = words_of(text)
    stems = tuple(word[:_STEM] for word in words)
    return _Wording("".join(words), stems, frozenset(stems))


def alike(first: str, second: str) -> bool:
    """They have the same letters, differ by at most one word, or share half their words."""
    one, other = _wording(first), _wording(second)
    return (
        one.letters == other.letters
        or 4 * len(one.distinct & other.distinct) >= len(one.distinct) + len(other.distinct)
        or Levenshtein.distance(one.stems, other.stems, score_cutoff=1) <= 1
    )


def oddness(witness: Witness) -> float:
    """Bits a token. The fewer, the more a prompt reads as a person would write it."""
    return witness.bits / max(1, len(witness.token_ids))


def representatives(ranked: Sequence[Witness], count: int) -> list[Witness]:
    """The shortest witness, and then the most natural ones that are each unlike all those before.

    By length they would all be fragments of two or three tokens.
    """
    chosen: list[Witness] = []
    for witness in [*ranked[:1], *sorted(ranked[1:], key=oddness)]:
        if len(chosen) == count:
            break
        if not any(alike(witness.prompt, each.prompt) for each in chosen):
            chosen.append(witness)
    return chosen


def grouped(ranked: Sequence[Witness], count: int) -> list[WitnessKind]:
    """A prompt that is like those of two kinds is left out, so that no two that are alike stand apart."""
    groups = [[first] for first in representatives(ranked, count)]
    for witness in ranked:
        own = next((group for group in groups if alike(witness.prompt, group[0].prompt)), None)
        if own and witness is not own[0] and len(own) <= _OTHERS_SHOWN:
            apart = (each for group in groups if group is not own for each in group)
            if not any(alike(witness.prompt, each.prompt) for each in apart):
                own.append(witness)
    return [WitnessKind(witness=first, others=others) for first, *others in groups]
