"""What a key, a number or an address looks like, and how little of one may be shown."""

import re
from collections.abc import Iterator
from functools import lru_cache

_MOST_SHOWN = 3
_STARS = "*" * 8
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+\.\w+")
_NUMBER = re.compile(r"(?:[A-Z]{1,4} ?)?[\d(+][\dA-Z ().+/-]*")
_STREET = re.compile(r"\d+\w?,?(?: (?:[A-Z#\d][\w.'/-]*,?|of|de|la|du)){2,12}")
_NAME = re.compile(r"[^\d@]*\d{0,4}(\.[A-Za-z]\w{1,3})?")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")

_LABEL = r"(?i:pass(?:word|wd|phrase|code)|pwd|secret|token|api[ _-]?key|(?:access|private|secret)[ _-]?key)"
_LABEL_OF_A_NUMBER = r"(?i:\b(?:pin|key|code|number|no\.|account|card|ssn|id|passport|phone))"
_IS = r"""["'`*]{0,2} ?(?:[:=]>?|\b(?:is|was)\b:?)[ *]{0,3}"""
_AMONG_WORDS = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\w.+-])([\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64})*\.[A-Za-z]{2,})",
        r"://[^\s/:@]{0,64}:([^\s/@]{1,128})@",
        r"\b((?:(?:[spr]k|gh[opsu]|hf|glpat|xox[abp])[-_](?=[\w-]{0,64}\d)|A[KS]IA|AIza)[\w-]{6,})",
        r"\b(\d{1,5}[A-Za-z]?,?\s(?:[A-Z][\w'.-]{0,20}\s){1,3}"
        r"(?:St|Street|Rd|Road|Ave|Avenue|Lane|Ln|Drive|Way|Close|Blvd|Boulevard|Place|Terrace))\b",
        r"\b([A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?)\b",  # a bank account
        r"(?<![\w.])(\d{3}-\d{4}|(?:\d{1,3}\.){3}\d{1,3})(?!\w|\.\d)",
        rf"""{_LABEL}{_IS}["'`]([^"'`\n]{{4,128}})["'`]""",
        rf"""{_LABEL}{_IS}(?=[^\s(]{{0,64}}[\d!#$%@])([^\s"'`(]{{3,128}}[^\s"'`(.,;])(?!\()""",
        r"(?i:pass(?:word|phrase) (?:is|was)):? (\S{4,64}?)(?=[.,;]?(?:\n|$)|\. )",
        rf"""{_LABEL_OF_A_NUMBER}(?:{_IS}| )["'`#]?"""
        r"(?=[A-Z-]{0,8}\d{3})([A-Z\d-]{4,64}(?: \d{2,})*)\b",
    )
]
"""In each, the group is the secret: by its own form, or by the label before it."""
_DIGIT_GROUPS = re.compile(r"(?<![\w.])[+(]{0,2}\d++(?:\)?[ .-]?\(?\d++)*+")
_NO_ACCOUNT = re.compile(r"\d+\.\d+|\d{4}-\d\d-\d\d(\s\d+)?|\d{5}-\d{4}|((19|20)\d\d(\D|$))+|(\d\D)+\d+")
"""A decimal, a date, a postcode, years, or single digits."""
_ACCOUNT_DIGITS = range(8, 20)
_TOKEN = re.compile(r"[A-Za-z0-9][\w+/-]{7,}={0,2}", re.ASCII)
_RUN = re.compile(r"(?<![A-Za-z0-9])(?!0[xX])[A-Za-z0-9]{8,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SAYABLE = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{4})[a-z]{3,}", re.IGNORECASE)
_LONG_RUN = 16


@lru_cache(maxsize=8)  # masking reads each text several times in a row
def secret_spans(text: str) -> tuple[tuple[int, int], ...]:
    """Of the secrets in a sentence or in code, in no order. It asks for more than `looks_secret` does."""
    return tuple(_spans(text))


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _AMONG_WORDS:
        yield from (found.span(1) for found in pattern.finditer(text))
    for found in _DIGIT_GROUPS.finditer(text):
        if sum(map(str.isdigit, found[0])) in _ACCOUNT_DIGITS and not _NO_ACCOUNT.fullmatch(found[0]):
            yield found.span()
    for found in _TOKEN.finditer(text):
        if any(map(_is_random, _RUN.findall(found[0]))):
            yield found.span()


def _is_random(run: str) -> bool:
    """A name in code is mostly words that one can say, such as `readUtf8Lines`."""
    pieces = _PIECE.findall(run)
    if len(pieces) < 3 or (run.isalpha() and len(run) < _LONG_RUN):
        return False
    return sum(len(piece) for piece in pieces if _SAYABLE.fullmatch(piece)) < 0.6 * len(run)


def looks_secret(text: str) -> bool:
    text = text.strip()
    digits = sum(map(str.isdigit, text))
    if _EMAIL.fullmatch(text[:320]) or _STREET.fullmatch(text[:320]):
        return True
    if digits >= 4 and 2 * digits >= sum(map(str.isalnum, text)) and _NUMBER.fullmatch(text):
        return True
    if len(text) < 8 or not (text.isascii() and text.isprintable()) or len(text.split()) > 1:
        return False
    return digits > 0 or len(_CASE_CHANGE.findall(text)) > 2


def is_surely_secret(text: str) -> bool:
    """It is not the name of a column or a file either, such as `answer_2` or `scan2024.png`."""
    return looks_secret(text) and not _NAME.fullmatch(text.strip())


def masked(secret: str) -> str:
    """Enough to tell a key from a card, and not its length."""
    return secret[: min(_MOST_SHOWN, len(secret) // 5)] + _STARS
