"""Where a prompt meets its frame. A tokenizer may put text from both sides into one token."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeVar

from tersest.models.base import Tokens
from tersest.prompts.vocabulary import Vocabulary

_Item = TypeVar("_Item")
_REACH = 16
"""The most bytes of a frame that are looked for in a token."""


class Ends(NamedTuple):
    prefix: Tokens
    suffix: Tokens
    absorbs_space: bool
    """The frame's last space is part of the prompt's first token."""


def measured(vocabulary: Vocabulary, probes: list[str], reads: list[Tokens], merging: bool) -> Ends | None:
    """The frame is what stays the same when different letters are pasted in."""
    prefix, suffix = _shared_ends(reads)
    middles = [vocabulary.show(read[len(prefix) : len(read) - len(suffix)]) for read in reads]
    # Text that is still on both sides of every probe is the frame's, and has merged with some of them.
    lead, tail = map("".join, _shared_ends(middles))
    before, after = (own_tokens(vocabulary, text) for text in (lead.removesuffix(" "), tail))
    if len(probes) < 2 or middles != [lead + probe + tail for probe in probes]:
        return None
    if before is None or after is None or ((before or after) and not merging):
        return None
    return Ends(prefix + before, after + suffix, lead.endswith(" "))


def _shared_ends(sequences: Sequence[Sequence[_Item]]) -> tuple[tuple[_Item, ...], tuple[_Item, ...]]:
    start = shared_start(sequences)
    return start, shared_start([each[len(start) :][::-1] for each in sequences])[::-1]


def shared_start(sequences: Sequence[Sequence[_Item]]) -> tuple[_Item, ...]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return tuple(column[0] for column in columns)


def own_tokens(vocabulary: Vocabulary, text: str) -> Tokens | None:
    """The tokens of `text` with nothing beside it."""

    def spellings() -> Iterator[Tokens]:
        yield vocabulary.spell(text)
        # Some tokenizers open every text with a space of their own, which a line break before it takes.
        yield from (vocabulary.spell("\n" + text)[start:] for start in (1, 2))

    return (
        next((each for each in spellings() if vocabulary.bytes(each) == text.encode()), None) if text else ()
    )


def merged_prompt(vocabulary: Vocabulary, read: Tokens, ends: Ends) -> Tokens | None:
    """The prompt's own tokens, if `read` spells the frame around a text that has no outer whitespace."""
    before, whole, after = map(vocabulary.bytes, (ends.prefix, read, ends.suffix))
    text = whole[len(before) : len(whole) - len(after)].decode(errors="ignore")
    bare = text.removeprefix(" ") if ends.absorbs_space else text
    if before + text.encode() + after != whole or not bare or bare != bare.strip():
        return None
    found, wanted = (
        [token for token in tokens if token not in vocabulary.usable_ids]
        for tokens in (read, ends.prefix + ends.suffix)
    )
    return own_tokens(vocabulary, text) if found == wanted else None


def apt_to_merge(vocabulary: Vocabulary, ends: Ends) -> Iterator[str]:
    """Texts that make one of the vocabulary's tokens together with the frame's text beside them."""
    shown = vocabulary.usable_ids.__contains__
    before = vocabulary.bytes(list(takewhile(shown, ends.prefix[::-1]))[::-1])[-_REACH:]
    after = vocabulary.bytes(takewhile(shown, ends.suffix))[:_REACH]
    leads = tuple(before[start:] + b" " * ends.absorbs_space for start in range(len(before)))
    tails = tuple(after[: end + 1] for end in range(len(after)))
    for piece in vocabulary.pieces if leads or tails else ():
        if piece.endswith(tails):
            texts = (piece.removesuffix(t).decode(errors="ignore") for t in tails if piece.endswith(t))
            yield from (text.strip() for text in texts if text[-1:].strip())
        if piece.startswith(leads):
            texts = (piece.removeprefix(t).decode(errors="ignore") for t in leads if piece.startswith(t))
            yield from (text.strip() for text in texts if text[:1].strip())
