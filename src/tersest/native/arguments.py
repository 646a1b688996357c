"""Refusing a wrong call by the argument's name, before any model loads."""

from collections.abc import Iterator
from inspect import BoundArguments, Parameter, Signature
from typing import Any

from tersest.errors import InputError
from tersest.native.kinds import kind_of
from tersest.options.base import Options, no_such_option
from tersest.options.targets import BEHAVIOURS


def check_call(
    command: str, signature: Signature, options: type[Options], values: tuple[Any, ...], named: dict[str, Any]
) -> None:
    """The options' class judges whatever it has a type for."""
    keywords = [each.name for each in signature.parameters.values() if each.kind != Parameter.VAR_POSITIONAL]
    for name in named:
        if name not in keywords:
            raise InputError(no_such_option(name, keywords))
    try:
        call = signature.bind(*values, **named)
    except TypeError as error:
        advice = " Give each option by its name." * ("too many" in str(error))
        raise InputError(f"{command}(): {error}.{advice}") from None
    for name, value in _each_given(call):
        field = options.model_fields.get(name)
        if field and field.annotation is not Any:
            continue
        if (kind := kind_of(command, name)) and not kind.admits(value):
            raise InputError(f"{name} must be {kind.wanted}, not {_described(value)}.")
    if not (isinstance(progress := named.get("progress"), bool | None) or callable(progress)):
        raise InputError(f"progress must be True, False or a callable, not {_described(progress)}.")
    if {"text", "regex"} <= {*keywords} and all(
        call.arguments.get(name) is None for name in ("text", *BEHAVIOURS)
    ):
        raise InputError(f"Give one target: text, or one of {', '.join(BEHAVIOURS)}.")


def _each_given(call: BoundArguments) -> Iterator[tuple[str, Any]]:
    for name, value in call.arguments.items():
        parameter = call.signature.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            yield from ((name, each) for each in value)
        elif value is not None or parameter.default not in (None, ()):
            yield name, value


def _described(value: Any) -> str:
    """Never the value itself, which may be huge or hold a key."""
    if isinstance(value, list | tuple) and value:
        inside = dict.fromkeys(type(each).__name__ for each in value[:100])
        return f"{type(value).__name__} of {' and '.join(inside)}"
    return "None" if value is None else type(value).__name__
