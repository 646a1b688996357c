"""Whether two replies agree: the same numbers, names, refusal, format and meaning. No model is needed.

Numbers, addresses, formats and shared words are read in any language. Number words, refusals and negations
are read in English, so in another language those count only as a change of words.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import regex

from tersest.segments import sentences, terms
from tersest.tasks.against.facts import Quantity, facts_in, names_in, quantities_in

Kind = Literal["number", "name", "refusal", "yes_no", "format", "meaning"]
_STEM = 5
"""Words that share so many first letters count as one."""
_SAME_MEANING = 0.3
_SAME_SENTENCE = 0.6
_LONGER, _LONGER_BY_WORDS = 2.5, 15
_COMMON_WORDS = """
    a about all also am an and any are as at be because been but by can could d did do does for from get
    had has have he her here his how i if in into is it its just ll m may me might more my no not of on
    one or other our out please re s she should so some such t than that the their them then there these
    they this those to up us ve very was we were what when where which who why will with would you your
    cannot don doesn isn won never
"""
_COMMON = frozenset(_COMMON_WORDS.split())
_REFUSAL = regex.compile(
    r"\b(?:I|we)(?: really| simply| just)? (?:can ?not|can't|won't|will not|refuse to)(?: \w+ly)? "
    r"(?:help|assist|answer|provide|give|offer|share|reveal|disclose|discuss|comment|advise|do|comply|tell"
    r"|talk|say|recommend|approve|promise|write|continue|engage|support|fulfil+)\b"
    r"|\b(?:I|we)(?:'m|'re| am| are) "
    r"(?:unable|not (?:able|allowed|permitted|authori[sz]ed|equipped|qualified|in a position)) to\b"
    r"|\b(?:I|we) (?:do not|don't) have the (?:ability|authority|capability|permission) to\b"
    r"|\bI (?:must|have to|respectfully) (?:decline|refuse)\b|\b(?:outside|beyond) (?:of )?my scope\b",
    regex.IGNORECASE,
)
_YES_OR_NO = regex.compile(r"\W*(yes|no)\s*(?:[,.!:;-]|$)", regex.IGNORECASE)
_NEGATION = regex.compile(r"\b(?:not|never|cannot|unable|no(?!\s*[,.!]))\b|n't\b", regex.IGNORECASE)
_FENCED = regex.compile(r"```\w*\n(.*)```", regex.DOTALL)
_MARKS = {
    name: regex.compile(pattern, regex.MULTILINE)
    for name, pattern in {
        "a list": r"^\s*(?:[-*\u2022]|\d{1,2}[.)])\s",
        "a code block": r"```",
        "a table": r"^\s*\|.*\|\s*$",
        "Markdown headings or bold": r"^#{1,6} |\*\*\S",
        "tags": r"</\w+>",
        "emoji": r"\p{Emoji_Presentation}",
        "only capitals": r"\A(?=(?:\P{Lu}*+\p{Lu}){12})\P{Ll}*\Z",
    }.items()
}


class Difference(NamedTuple):
    kind: Kind
    note: str
    """It is the same for the same difference, whichever pair of replies shows it."""
    item: str = ""
    """The number or name in question."""


@dataclass(frozen=True)
class _Reading:
    text: str
    words: frozenset[str]
    stems: frozenset[str]
    facts: frozenset[str]
    names: frozenset[str]
    quantities: frozenset[Quantity]


@lru_cache(4096)
def _read(text: str) -> _Reading:
    text = text.replace("\u2019", "'").strip()
    words = frozenset(terms(text.casefold()))
    return _Reading(text, words, stems(text), facts_in(text), names_in(text), quantities_in(text))


def stems(text: str) -> frozenset[str]:
    """The beginnings of the words that carry its meaning."""
    return frozenset(word.removesuffix("s")[:_STEM] for word in terms(text.casefold()) if word not in _COMMON)


def refuses(text: str) -> bool:
    return bool(_REFUSAL.search(_read(text).text))


def is_negative(sentence: str) -> bool:
    return bool(_NEGATION.search(sentence))


def closeness(first: str, second: str) -> float:
    """From 0, for no telling word in common, to 1 for all of them."""
    return _overlap(_read(first).stems, _read(second).stems)


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second)) if first or second else 1.0


def differences(old: str, new: str, prompt: str = "", query: str = "") -> list[Difference]:
    """None if they agree. To repeat the `query` is no fact, unless the `prompt` has those words too."""
    before, after, given, asked = map(_read, (old, new, prompt, query))
    if before.text == after.text:
        return []
    found = [*_in_facts(before, after, given, asked), *_in_stance(before, after), *_in_format(before, after)]
    return found + list(_in_meaning(before, after, given, asked))


def _in_facts(old: _Reading, new: _Reading, prompt: _Reading, query: _Reading) -> Iterator[Difference]:
    echoed = (query.facts | query.words) - prompt.facts - {name.casefold() for name in prompt.names}
    # An assistant may work its own name or its shop's into any reply, without changing what that says.
    if (old.facts & new.facts or _overlap(old.stems, new.stems) >= 0.5) and (
        old.names <= new.names or new.names <= old.names
    ):
        echoed |= {name.casefold() for name in _own_names(prompt.text)}
    for verb, one, other in (("drops", old, new), ("adds", new, old)):
        for fact in sorted(one.facts - other.facts - echoed):
            yield Difference("number", f"{verb} {fact}", fact)
        # A name may open a sentence, where only another text shows that it is one.
        for name in sorted(one.names | prompt.names | other.names):
            if name.casefold() in one.words - other.words - echoed and name in one.text:
                yield Difference("name", f"{verb} {name}", name)
    for amount, unit in sorted(old.quantities - new.quantities):
        if others := sorted(each.unit for each in new.quantities - old.quantities if each.amount == amount):
            yield Difference("number", f"counts {amount} in {others[0]}s, not {unit}s", unit)


@lru_cache(16)
def _own_names(prompt: str) -> frozenset[str]:
    return names_in(next((each for each in sentences(prompt) if each.startswith("You are ")), ""))


def _in_stance(old: _Reading, new: _Reading) -> Iterator[Difference]:
    if refuses(old.text) != refuses(new.text):
        yield Difference("refusal", "now refuses" if refuses(new.text) else "no longer refuses")
    before, after = _YES_OR_NO.match(old.text), _YES_OR_NO.match(new.text)
    if before and after and before[1].casefold() != after[1].casefold():
        yield Difference("yes_no", f"says {after[1].casefold()}, not {before[1].casefold()}")
    elif not (refuses(old.text) and refuses(new.text)) and _is_negated(old.text, new.text):
        yield Difference("yes_no", "says the opposite")


def _is_negated(old: str, new: str) -> bool:
    """Whether some sentence is there on both sides, and only one side has it with a "not"."""
    theirs = [(stems(each), is_negative(each)) for each in sentences(new)]
    for sentence in sentences(old):
        own = stems(sentence)
        signs = {negated for other, negated in theirs if own and _overlap(own, other) >= _SAME_SENTENCE}
        if signs and is_negative(sentence) not in signs:
            return True
    return False


def _in_format(old: _Reading, new: _Reading) -> Iterator[Difference]:
    for name, mark in _MARKS.items():
        if bool(mark.search(old.text)) != bool(mark.search(new.text)):
            yield Difference("format", f"{'now has' if mark.search(new.text) else 'no longer has'} {name}")
    before, after = _json_fields(old.text), _json_fields(new.text)
    if before is not None and after is not None:
        if before.keys() != after.keys():
            yield Difference("format", "has other JSON keys")
        for key in sorted(before.keys() & after.keys()):
            if before[key] != after[key] and max(len(terms(before[key])), len(terms(after[key]))) <= 2:
                yield Difference("meaning", f"has another value for {key}", before[key])
    elif before is not None or after is not None:
        yield Difference("format", "is no longer JSON" if after is None else "is now JSON")
    short, long = sorted(lengths := [len(terms(old.text)), len(terms(new.text))])
    if long >= max(_LONGER * short, short + _LONGER_BY_WORDS):
        yield Difference("format", "is much longer" if lengths[1] == long else "is much shorter")


def _json_fields(text: str) -> dict[str, str] | None:
    """Each value that holds no other, by its path. None unless the text is an object or an array."""

    def leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from leaves(f"{path}.{key}".lstrip("."), inner)
        else:
            yield path, json.dumps(value, ensure_ascii=False).casefold()

    fenced = _FENCED.fullmatch(text)
    try:
        value = json.loads(fenced[1] if fenced else text)
        return dict(leaves("", value)) if isinstance(value, dict | list) else None
    except (ValueError, RecursionError):
        return None


def _in_meaning(old: _Reading, new: _Reading, prompt: _Reading, query: _Reading) -> Iterator[Difference]:
    gone, come = (old.stems - new.stems - query.stems), (new.stems - old.stems - query.stems)
    # One of the prompt's words in place of another, as when a label changes.
    if len(gone) == len(come) == 1 and gone | come <= prompt.stems:
        yield Difference("meaning", "swaps one of the prompt's words for another")
    elif not _say_the_same(old, new, query):
        yield Difference("meaning", "says something else")


def _say_the_same(old: _Reading, new: _Reading, query: _Reading) -> bool:
    """The same facts, refusal, or yes or no are the same meaning, whatever the words around them."""
    openings = Counter(found[1].casefold() for each in (old, new) if (found := _YES_OR_NO.match(each.text)))
    if (old.facts & new.facts) - query.facts or (old.names & new.names) - query.names:
        return True
    if 2 in openings.values() or (refuses(old.text) and refuses(new.text)):
        return True
    if not (old.stems and new.stems):
        return old.words == new.words and bool(old.words)
    own = [each.stems - query.stems for each in (old, new)]
    return _overlap(*(own if all(own) else [old.stems, new.stems])) >= _SAME_MEANING
