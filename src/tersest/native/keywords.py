"""A command's signature, help and messages, with a keyword where the command line has a flag."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from typing import Annotated, Any, get_args

from pydantic.fields import FieldInfo

from tersest.options.base import Options, flag_name
from tersest.options.kinds import Wanted

_PROGRESS = "True shows a live line in a terminal or a notebook. A callable is given each step."
_FLAG = re.compile(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*")


def signature_of(function: Callable[..., Any], options: type[Options]) -> Signature:
    """`**options` becomes a keyword for each option."""
    plain = inspect.signature(function)
    parameters: list[Parameter] = []
    for each in plain.parameters.values():
        if each.kind is Parameter.VAR_KEYWORD:
            parameters += (
                Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
                for name, field in _fields(options).items()
            )
        elif each.name == "progress":
            (step, _), *_ = map(get_args, get_args(each.annotation))  # of Callable[[Step], None] | None
            listener = Callable[step, object]  # type: ignore[valid-type, misc]
            kind = Annotated[bool | listener | None, Wanted("True, False or a callable")]
            parameters.append(each.replace(annotation=kind))
        else:
            parameters.append(each)
    return plain.replace(parameters=parameters)


def help_of(function: Callable[..., Any], options: type[Options]) -> str:
    keywords = {flag: f"`{name}`" for flag, name in _keywords(options).items()}
    entries = {"progress": _PROGRESS} if "progress" in inspect.signature(function).parameters else {}
    for name, field in _fields(options).items():
        if field.description:
            entries[name] = _FLAG.sub(lambda flag: keywords.get(flag[0], flag[0]), field.description)
    lines = (
        textwrap.fill(f"{name}: {said}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, said in entries.items()
    )
    return "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *lines])


def naming_keywords(message: str, options: type[Options]) -> str:
    """Flags are explained and not replaced, since a message may quote a user or another program."""
    keywords = _keywords(options)
    named = [keywords[flag] for flag in dict.fromkeys(_FLAG.findall(message)) if flag in keywords]
    if not named:
        return message
    return f"{message} In Python, the {'keywords are' if named[1:] else 'keyword is'} {listed(named)}."


def listed(names: Iterable[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last


def _keywords(options: type[Options]) -> dict[str, str]:
    """By flag, in both its forms: --name and --no-name."""
    return {flag_name(name, value): name for value in (False, None) for name in options.offered()}


def _fields(options: type[Options]) -> dict[str, FieldInfo]:
    """The model, then the command's own options, then those that it shares."""
    groups = (kind for kind in options.__mro__ if issubclass(kind, Options))
    names = ["model", *(name for group in groups for name in inspect.get_annotations(group))]
    fields = options.offered()
    return {name: fields[name] for name in names if name in fields}
