"""A command's signature and help, with a keyword for each of its options."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any, get_args

from pydantic.fields import FieldInfo

from tersest.native.kinds import kind_of
from tersest.native.spelling import with_keywords
from tersest.options.base import Options

_PROGRESS = "True shows a live line in a terminal or a notebook. A callable is given each step."


def signature_of(function: Callable[..., Any], options: type[Options]) -> Signature:
    plain = inspect.signature(function)
    parameters: list[Parameter] = []
    for each in plain.parameters.values():
        if each.kind is Parameter.VAR_KEYWORD:
            parameters += (_keyword(function.__name__, *field) for field in _fields(options))
        elif each.name == "progress":
            (told, _), *_ = map(get_args, get_args(each.annotation))
            parameters.append(each.replace(annotation=bool | Callable[told, object] | None))
        else:
            parameters.append(_typed(function.__name__, each))
    return plain.replace(parameters=parameters)


def help_of(function: Callable[..., Any], options: type[Options]) -> str:
    entries = [("progress", _PROGRESS)] * ("progress" in inspect.signature(function).parameters)
    entries += [
        (name, with_keywords(field.description, options))
        for name, field in _fields(options)
        if field.description
    ]
    lines = (
        textwrap.fill(f"{name}: {said}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, said in entries
    )
    return "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *lines])


def _fields(options: type[Options]) -> Iterator[tuple[str, FieldInfo]]:
    """The model, then the command's own options, then those that it shares."""
    owners = (kind for kind in options.__mro__ if issubclass(kind, Options))
    names = ["model", *(name for kind in owners for name in inspect.get_annotations(kind))]
    fields = options.offered()
    return ((name, fields[name]) for name in dict.fromkeys(names) if name in fields)


def _keyword(command: str, name: str, field: FieldInfo) -> Parameter:
    keyword = Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
    # pydantic takes any sequence for a tuple, so that type says too little too.
    return _typed(command, keyword) if field.annotation in (Any, tuple[str, ...]) else keyword


def _typed(command: str, parameter: Parameter) -> Parameter:
    if (kind := kind_of(command, parameter.name)) is None:
        return parameter
    optional = parameter.default is None
    return parameter.replace(annotation=kind.annotation | None if optional else kind.annotation)
