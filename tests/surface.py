"""The public surface, one fact a line. Run this file to add new facts to the pin, `data/surface.txt`.

It never takes a line out, since users rely on each. `bench` and `study` are experimental, so only their
names are pinned.
"""

import inspect
import sys
import types
import typing
from pathlib import Path

import click
from pydantic import BaseModel

import tersest
from tersest.cli.main import cli

PIN = Path(__file__).parent / "data" / "surface.txt"
EXPERIMENTAL = {"bench", "study", "BenchResult", "StudyResult"}


def pinned():
    return set(PIN.read_text("utf-8").splitlines())


def facts():
    found = {f"command {name}" for name in cli.commands} | {f"name {name}" for name in tersest.__all__}
    for name in cli.commands.keys() - EXPERIMENTAL:
        found.update(_parameters(cli.commands[name]))
    for name in set(tersest.__all__) - EXPERIMENTAL:
        value = getattr(tersest, name)
        if inspect.isfunction(value):
            returned = typing.get_type_hints(value)["return"].__name__
            found.add(f"function {name}{_signature(value)} -> {returned}")
        elif issubclass(value, BaseException):
            found.add(f"error {name}: exit {value.exit_code}")
            found.update(f"error {name}: is {base.__name__}" for base in value.__mro__[1:-2])
        else:
            _record(value, found)
            found.update(_methods(value))
    return found


def _parameters(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, argument in enumerate(arguments, 1):
        need = "required" if argument.required else "optional"
        yield f"argument {command.name} {place}: {need}{', repeats' * (argument.nargs < 0)}"
    for option in (each for each in command.params if each not in arguments):
        about = option.to_info_dict()
        flag, *others = (f"flag {command.name} {spelling}" for spelling in option.opts)
        default = about["default"] or False if option.is_flag else about["default"]
        yield f"{flag}: {about['type']['name'].split()[0]}{', repeats' * option.multiple} = {default!r}"
        yield from (f"{other}: is {option.opts[0]}" for other in others)
        yield from (f"{flag}: takes {choice}" for choice in about["type"].get("choices", ()))


def _signature(function):
    """Without annotations, which name private types. Options are pinned as flags, so here they are one."""
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()
    ]
    own = [each for each in parameters if each.kind != each.KEYWORD_ONLY or each.name == "progress"]
    options = [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)] * (own != parameters)
    return inspect.Signature(own + options)


def _methods(record):
    for name, method in inspect.getmembers(record, inspect.isfunction):
        if method.__module__.startswith("tersest") and not name.startswith("_"):
            yield f"method {record.__name__}.{name}{_signature(method)}"


def _record(record, found):
    """Its JSON fields, and those of the records inside it."""
    if (title := f"json {record.__name__}") not in found:
        found.add(title)
        for name, kind in typing.get_type_hints(record).items():
            if field := record.model_fields.get(name):
                place = f"{title}.{field.alias or name}"
                found.add(f"{place}: {_kind(kind, place, found)}")


def _kind(kind, place, found):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:  # a line each, so that a new value changes no old line
        found.update(f"{place}: may be {value!r}" for value in parts)
        return type(parts[0]).__name__
    inner = [_kind(part, place, found) for part in parts]
    if origin in (typing.Union, types.UnionType):
        return " | ".join(inner)
    if origin:
        return f"{origin.__name__}[{', '.join(inner)}]"
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        _record(kind, found)
    return {types.NoneType: "null", ...: "..."}.get(kind) or kind.__name__


if __name__ == "__main__":
    now, before = facts(), pinned()
    PIN.write_text("".join(f"{line}\n" for line in sorted(now | before)), "utf-8")
    if broken := sorted(before - now):
        sys.exit("\n".join([f"These lines of {PIN.name} no longer hold:", *broken]))
