"""A command's function, as the package offers it."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tersest.errors import InputError
from tersest.native.arguments import check_call
from tersest.native.keywords import help_of, signature_of
from tersest.native.spelling import for_python
from tersest.options.base import Options
from tersest.privacy import noting_reads


def public(function: Callable[..., Any], options: type[Options]) -> Callable[..., Any]:
    """It passes on only what its caller gave, so an option that was left out stays left out."""
    name, signature = function.__name__, signature_of(function, options)

    @wraps(function)
    @noting_reads()
    def command(*values: Any, **named: Any) -> Any:
        check_call(name, signature, options, values, named)
        try:
            if named.get("progress") is True:
                from tersest.native.progress import live_progress

                with live_progress(name, named) as listener:
                    return function(*values, **named | {"progress": listener})
            return function(*values, **named | ({"progress": None} if named.get("progress") is False else {}))
        except InputError as error:
            error.args = (for_python(str(error), options),)
            raise

    annotations = {each.name: each.annotation for each in signature.parameters.values()}
    command.__annotations__ = annotations | {"return": signature.return_annotation}
    command.__doc__ = help_of(function, options)
    command.__module__ = "tersest"  # where pickle looks for it
    vars(command)["__signature__"] = signature
    return command
