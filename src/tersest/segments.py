"""Where a text's sentences, words and graphemes end, by Unicode's rules (UAX 29)."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise

import regex
from uniseg.sentencebreak import sentence_boundaries

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}\p{Tibetan}\u30fc]"
"""A pattern for a character of a script that puts no spaces between its words."""
_STOP = r"[\p{SB=STerm}\p{SB=ATerm}]"
_LETTERS = r"\p{SB=Upper}\p{SB=Lower}\p{SB=OLetter}"
_LINE_ENDS = r"\r\n\x85\u2028\u2029"
_LINE = regex.compile(rf"[^{_LINE_ENDS}]*+(?:\r\n|[{_LINE_ENDS}])?")
_AROUND_A_STOP = regex.compile(
    rf"(?={_STOP})(?<=([{_LETTERS}][\p{{SB=Extend}}\p{{SB=Format}}]{{0,8}})?)"
    rf"[^{_LETTERS}]{{1,100}}(?=([{_LETTERS}])?)"
)
_ABBREVIATION = regex.compile(
    r"(?<=\b(?:(?:\p{L}\.)+\p{L}|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|[Vv]s|[Cc]f|[Aa]pprox|[Ii]ncl|[Ee]sp|Fig|Ex|viz)"
    r"|(?:^|\b\p{Lu}\w*\.?\s)\p{Lu}(?=\.\s\p{Lu}))\."
)
_ENDED = regex.compile(rf"{_STOP}[\p{{SB=Close}}*_\s]*$", regex.REVERSE)
_GOES_ON = regex.compile(r"(?<=[!-~])[!-~]|(?<=\s)\p{Ll}|(?<=\b(?:Nos?|Art|Sec|pp?)\.\s)\d")
_LONGEST_RUN = 200
_GRAPHEME = regex.compile(r"\X")
_TERM = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})\w)+")
_SPACED = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})[^ \t-\r])+")
_LINK_TEXT = r"\[(?:[^\[\]\n]|\n(?!\n)|\[[^\[\]\n]*+\])*+\]"
_LINK_ADDRESS = r"\((?:[^()\n]|\([^()\n]*+\))*+\)"
_DOUBLED_BRACES = r"\{\{(?:[^{}\n]|\{\{[^{}\n]*+\}\})*+\}\}"
_UNBROKEN = regex.compile(
    r"(?<!`)(`{1,2})(?!`)[^\n]{1,500}?\1"  # inline code
    rf"|!?{_LINK_TEXT}(?:{_LINK_ADDRESS}|\[[^\[\]\n]*+\])"  # a link or an image, by address or by label
    r"|^ {0,3}\[[^\[\]\n]++\]:[ \t]*(?=\S*[/.#]\S).+"  # the address that a label stands for
    r"|<a\s[^<>\n]++>[^<>\n]*+</a>|<img\s[^<>\n]++>"
    r"|(?<![\w.+-])(?:[a-z][\w+.-]*+://|www\.|[\w.+-]++@(?=[\w-]+\.\w))[!-~]*[\w/]"  # a URL, or an e-mail's
    rf"|{_DOUBLED_BRACES}|\{{\{{|\}}\}}",  # a format string's literal braces
    regex.IGNORECASE | regex.MULTILINE,
)
_LONGEST_GRAPHEME, _LONGEST_RUN = 64, 1024


def graphemes(text: str) -> list[str]:
    """What a reader sees as single characters. They cover the text."""
    return _GRAPHEME.findall(text)


def splits_a_grapheme(text: str, place: int) -> bool:
    """Whether a cut before `text[place]` would. It reads only the text nearby."""
    start = max(0, place - _LONGEST_GRAPHEME)
    while (
        start > max(0, place - _LONGEST_RUN) and "\U0001f1e6" <= text[start] <= "\U0001f1ff"
    ):  # flags pair off from the first
        start -= 1
    return 0 < place < len(text) and all(
        found.end() != place for found in _GRAPHEME.finditer(text, start, place + 1)
    )


def sentences(text: str) -> list[str]:
    """Each with the spaces after it, so that they cover the text. A line break ends one too.

    Unicode leaves abbreviations to the application. Here none ends at a common English one, at an initial,
    before a small letter, or inside a run of ASCII such as a URL.
    """
    cuts = {0, len(text)}
    for line in _LINE.finditer(text):
        plain = _ABBREVIATION.sub("x", line[0])
        cuts |= {line.start() + at for at in _breaks(plain) if not _GOES_ON.match(plain, at)} | {line.end()}
    return [text[start:end] for start, end in pairwise(sorted(cuts))]


def has_an_end(text: str) -> bool:
    """Whether it closes with a sentence's full stop, or the like."""
    return bool(_ENDED.match(_ABBREVIATION.sub("x", text)))


def unbroken_spans(text: str) -> Iterator[tuple[int, int]]:
    """Each link, image, address or piece of inline code. Half of one is of no use."""
    return (found.span() for found in _UNBROKEN.finditer(text))


def terms(text: str) -> list[str]:
    """For comparing texts: words without punctuation, or graphemes in a script without spaces."""
    return re.findall(r"\w+", text) if text.isascii() else _TERM.findall(text)  # five times as fast


def copied_share(text: str, prompt: str, words: Callable[[str], list[str]] = terms) -> float:
    """The share of the text's words that the prompt contains."""
    wanted, given = (Counter(words(each.casefold()) or each.split()) for each in (text, prompt))
    return (wanted & given).total() / max(1, wanted.total())


def parted(text: str, prompt: str) -> str:
    """The prompt's words. One that is several of the text's, run together, is split into them."""
    known = set(terms(text.casefold()))

    def parts(word: str) -> list[str]:
        ways: dict[int, list[str]] = {0: []}  # to split each start of the word
        for end in range(1, len(word) + 1):
            if starts := [start for start in ways if word[start:end] in known]:
                ways[end] = [*ways[starts[0]], word[starts[0] : end]]
        return ways.get(len(word), [word])

    words = terms(prompt.casefold())
    return " ".join(part for word in words for part in (parts(word) if len(word) <= _LONGEST_RUN else [word]))


def spaced(text: str) -> list[str]:
    """The same, but with the punctuation."""
    return _SPACED.findall(text)


def _breaks(line: str) -> Iterator[int]:
    """uniseg reads some 12,000 characters a second, so it is shown only what a rule can reach."""
    for found in _AROUND_A_STOP.finditer(line):
        before = found[1] or ""
        for place in _inner_boundaries(before + found[0] + (found[2] or "")):
            yield found.start() - len(before) + place


@lru_cache(4096)
def _inner_boundaries(text: str) -> tuple[int, ...]:
    return tuple(sentence_boundaries(text))[1:-1]
