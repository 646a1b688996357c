"""Commands whose flags are made from an options class."""

import copy
import types
from collections.abc import Callable
from typing import Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from tersest.options.base import Flag, Options, flag_name

Handler = Callable[..., None]


def flags(options: type[Options]) -> Callable[[Handler], Handler]:
    """Add a flag for each option, and --json."""

    def decorate(handler: Handler) -> Handler:
        handler = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")(handler)
        for name, field in reversed(options.offered().items()):
            style = next((item for item in field.metadata if isinstance(item, Flag)), Flag())
            if not style.hidden:
                names = [flag_name(name), *filter(None, [style.short])]
                if field.annotation == bool | None:
                    names[0] += f"/{flag_name(name, False)}"
                behaviour = _behaviour(field)
                if style.repeats:
                    behaviour |= {"multiple": True, "default": [field.default] if field.default else []}
                handler = click.option(*names, metavar=style.metavar, **behaviour)(handler)
        return handler

    return decorate


def _behaviour(field: FieldInfo) -> dict[str, Any]:
    kind = field.annotation
    if get_origin(kind) in (Union, types.UnionType):
        kind = get_args(kind)[0]
    if kind is bool:
        return {"is_flag": True, "default": field.default, "help": field.description}
    parser = (
        click.Choice(get_args(kind)) if get_origin(kind) is Literal else kind if kind in (int, float) else str
    )
    return {"type": parser, "default": field.default, "show_default": True, "help": field.description}


def refuse_repeats(command: click.Command, context: click.Context, arguments: list[str]) -> None:
    """Given two values for a flag that takes one, click would drop the first and say nothing."""
    collecting = click.Command(command.name, params=list(map(copy.copy, command.params)))
    single = [each for each in collecting.params if isinstance(each, click.Option) and not each.multiple]
    for option in single:
        option.multiple = True
    given, _, _ = collecting.make_parser(context).parse_args(list(arguments))
    for option in single:
        if len(set(given.get(option.name or "", ()))) > 1:
            advice = " To accept either pattern, join them with |." if option.name == "regex" else ""
            message = f"{option.opts[0]} takes one value, but was given different ones.{advice}"
            raise click.UsageError(message, context)
