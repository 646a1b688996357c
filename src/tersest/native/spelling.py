"""The commands' messages name options by their flags. A caller in Python wrote keywords."""

import re
from collections.abc import Iterable

from tersest.options.base import Options, flag_name

_FLAG = re.compile(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*")
_BAD_VALUE = re.compile(rf"{_FLAG.pattern}(?= cannot be )")


def with_keywords(description: str, options: type[Options]) -> str:
    keywords = _keywords(options)
    return _FLAG.sub(lambda flag: f"`{keywords[flag[0]]}`" if flag[0] in keywords else flag[0], description)


def for_python(message: str, options: type[Options]) -> str:
    """Other flags are explained and not replaced, since a message may quote a user or another program."""
    keywords = _keywords(options)
    if (opening := _BAD_VALUE.match(message)) and opening[0] in keywords:
        return keywords[opening[0]] + message[opening.end() :]
    named = [keywords[flag] for flag in dict.fromkeys(_FLAG.findall(message)) if flag in keywords]
    if not named:
        return message
    return f"{message} In Python, the {'keywords are' if named[1:] else 'keyword is'} {listed(named)}."


def listed(names: Iterable[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last


def _keywords(options: type[Options]) -> dict[str, str]:
    return {flag_name(name, value): name for value in (False, None) for name in options.offered()}
