"""What a sentence of a prompt says, as far as its words show, and whether another says the same."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tersest.segments import terms, unbroken_spans
from tersest.tasks.shrinking import english

_VERBATIM = re.compile(
    r"""(?<!\w)"[^"]*"|\u201c[^\u201d]*\u201d|(?<!\w)'[^'\n]*'(?!\w)|\$?\{+[^{}]*\}+|<[^<>\n]+>|%s\b"""
)
_FIGURE = re.compile(r"[$\u20ac\u00a3\u00a5]?\w*\d(?:[\w.,:/-]*\w)?%?")
_NAME = re.compile(r"(?<=[\w,] )(?!I\b)[A-Z]\w*|\b[A-Z]\w*[A-Z]\w*")
_SHOUTED = re.compile(r"IMPORTANT|NOTE|NEVER|ALWAYS|MUST|NOT|ONLY|ALL|DO|AI")
_WORD = re.compile(r"\w+(?:['\u2019-]\w+)*")
_END_OF_NEGATION = re.compile(r"[.;:!?](?:\s|$)|,\s+(?:and|but|so)\b|\b(?:but|instead)\b")
_SAYS_NOTHING = english.GENERIC | english.PRAISING
_remembered = lru_cache(4096)
"""Each sentence is compared with every other. What comes back must not be changed."""


def verbatim_spans(text: str) -> list[tuple[int, int]]:
    """Quotations, placeholders, links and code, which no rewording touches."""
    return sorted([*unbroken_spans(text), *(found.span() for found in _VERBATIM.finditer(text))])


@_remembered
def masked(text: str) -> str:
    """Of the same length, with a mark that no pattern matches in place of what is verbatim."""
    letters = list(text)
    for start, end in verbatim_spans(text):
        letters[start:end] = "\0" * (end - start)
    return "".join(letters)


@_remembered
def specifics(text: str) -> list[str]:
    """Its names, numbers, addresses and quotations, in order."""
    plain = masked(text)
    patterns = (_FIGURE, english.NUMBER, _NAME)
    spans = {*verbatim_spans(text), *(found.span() for each in patterns for found in each.finditer(plain))}
    found = (text[start:end] for start, end in sorted(spans))
    return [each for each in found if not _SHOUTED.fullmatch(each)]


@_remembered
def stems(text: str) -> list[str]:
    """Of the words that are more than grammar."""
    words = _WORD.findall(text) if text.isascii() else terms(text)
    found = (english.ALIKE.get(own, own) for own in map(english.stem, words))
    return [own for own in found if own not in english.GRAMMAR]


def substance(text: str) -> list[str]:
    """The stems that tell this sentence from one of any other prompt."""
    return [own for own in stems(literal(text)) if own not in _SAYS_NOTHING]


def literal(text: str) -> str:
    return english.FIGURE_OF_SPEECH.sub("", text)


@_remembered
def forbids(text: str) -> bool:
    return bool(english.NEGATION.search(literal(masked(text))))


def has_a_condition(text: str) -> bool:
    return bool(english.CONDITION.search(literal(masked(text))))


@_remembered
def _limits(text: str) -> set[str]:
    plain = literal(masked(text))
    return {name for name, pattern in english.LIMITS.items() if pattern.search(plain)}


def _negated(text: str) -> Iterator[str]:
    for clause in _END_OF_NEGATION.split(literal(masked(text))):
        if found := english.NEGATION.search(clause):
            yield from _telling(clause[found.end() :])


def repeats(later: str, earlier: str) -> bool:
    """Whether the two say the same. One that is wider or narrower than the other is no repeat."""
    first, _, rest = earlier.partition(" and ")
    if rest and not (forbids(earlier) or _limits(earlier)) and specifics(first) and repeats(later, first):
        return True
    own, theirs = (_telling(text) for text in (later, earlier))
    if specifics(later) != specifics(earlier) or _limits(later) != _limits(earlier) or not own:
        return False
    if forbids(later) != forbids(earlier) or set(own) & (set(_negated(later)) ^ set(_negated(earlier))):
        return False
    return own == theirs or set(theirs) >= set(own) <= set(english.ALIKE.values())


def keeps_everything(new: str, old: str) -> bool:
    """Whether a rewording has every name, number, prohibition and condition, and adds none."""
    if specifics(new) != specifics(old) or forbids(new) != forbids(old):
        return False
    if _limits(new) - {"or"} != _limits(old) - {"or"} or "or" in _limits(old) - _limits(new):
        return False
    own, theirs = _telling(new), _telling(old)
    if not own or set(own) - set(theirs) or set(own) & (set(_negated(new)) ^ set(_negated(old))):
        return False
    return own == theirs or (set(own) == set(theirs) and len(specifics(old)) < 2 and not _limits(old))


@_remembered
def _telling(text: str) -> list[str]:
    """All the stems that two sentences must share, if they are to say the same."""
    text = literal(text)
    for name, pattern in english.LIMITS.items():
        text = pattern.sub(name.replace(" ", "_"), text)
    words = (own for own in stems(text) if own not in english.PRAISING)
    return list(dict.fromkeys(own for own in words if own not in english.LIGHT))
