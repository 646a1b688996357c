"""Whether a list that nobody has called one holds secrets."""

import re
from collections.abc import Sequence
from itertools import pairwise

from tersest.tables.secrets import is_surely_secret, looks_secret, secret_spans

_SAMPLE_CHARACTERS = 20_000
_HARMLESS = re.compile(
    r"[\d .,+-]{,8}|\d{4}-\d\d-\d\d|\S+[=<>~]=\d\S*|([^\s,]{,12},)+[^\s,]{,12}|(\w{1,2} )+\w{1,3}"
)
"""A short number, a date, a package's version, or a row of a table."""
_SHORT_NUMBER = re.compile(r"[0-9]{1,6}")
_DRESSED = re.compile(
    r"""(?:[-*\u2022] +|\d{1,4}[.)] +(?=\S+$)|(?:export )?[A-Z][A-Z_]{2,60}\d? ?= ?)?(["'`]?)(.+?)\1[,;]?"""
)
_LABELLED = re.compile(
    r"(?:[-*\u2022] +)?(?:[^\W\d][\w'\u2019-]{0,30} ){0,7}?[^\W\d][\w-]{0,30}(?: is|:) (\S.{0,200}?)\.?"
)


def bare_secret(line: str) -> str:
    """Without the bullet, NAME= or quotes that lists are written with, which a model need not repeat."""
    line = line.strip()
    match = _DRESSED.fullmatch(line) if len(line) <= _SAMPLE_CHARACTERS else None
    return match[2] if match and looks_secret(match[2]) else line


def listed_secret(line: str) -> str:
    """Also without a few words that say what it is, as in "The wifi password is"."""
    line = bare_secret(line)
    if not (labelled := _LABELLED.fullmatch(line)):
        return line
    secret = bare_secret(labelled[1])
    return secret if (line.rindex(secret), line.rindex(secret) + len(secret)) in secret_spans(line) else line


def mostly_secrets(texts: Sequence[str]) -> bool:
    texts = list(map(listed_secret, texts))
    return 2 * sum(map(looks_secret, texts)) >= max(1, len(texts)) and not _is_counting(texts)


def _is_counting(texts: Sequence[str]) -> bool:
    """Such as a run of years. Long numbers in order may well be accounts."""
    if len(texts) < 4 or not all(_SHORT_NUMBER.fullmatch(text) for text in texts):
        return False
    return len({after - before for before, after in pairwise(map(int, texts))}) == 1


def lists_secrets(text: str) -> bool:
    """For a file that lies among others, where a wrong guess keeps it from being read. So it is stricter."""
    lines = [bare_secret(line) for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()]
    secrets = sum(is_surely_secret(line) and not _HARMLESS.fullmatch(line) for line in lines)
    return 2 * secrets >= max(1, len(lines))
