"""What every group of options shares."""

import difflib
import inspect
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tersest.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, where its type does not say."""

    metavar: str | None = None
    short: str | None = None
    hidden: bool = False
    """It has no flag at all."""
    repeats: bool = False


class IdleOptionWarning(UserWarning):
    """An option was set that changes nothing in its command."""


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    idle: ClassVar[tuple[str, ...]] = ()
    """Inherited options that change nothing here. They are accepted with a warning, and not in the help."""

    @classmethod
    def parse(cls, **values: Any) -> Self:
        try:
            options = cls(**values)
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None
        for name, field in cls.model_fields.items():
            if (reason := options._why_idle(name)) and getattr(options, name) != field.default:
                warn_idle(name, getattr(options, name), reason)
        return options

    def _why_idle(self, name: str) -> str | None:
        """How "it does nothing" goes on, or None for an option that counts.

        `parse` warns of idle options, so options that are passed along inside a command must have none.
        """
        return "in this command" if name in self.idle else None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        fault = error.errors()[0]
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            return no_such_option(name, cls.model_fields)
        return f"{flag_name(name)} cannot be {fault['input']!r:.60}. {fault['msg']}."


def no_such_option(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"There is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


def warn_idle(option: str, value: Any, reason: str) -> None:
    """Python shows a warning once for each line that it names, so name the one that called Tersest."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    inside = list(takewhile(lambda module: module.partition(".")[0] == "tersest", modules))
    message = f"{flag_name(option, value)} does nothing {reason}, and is ignored."
    warnings.warn(message, IdleOptionWarning, stacklevel=len(inside) + 1)


def flag_name(option: str, value: Any = None) -> str:
    return ("--no-" if value is False else "--") + option.replace("_", "-")


def checked_text(text: Any, role: str, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """`text`, if it is a string of a size and kind that a tokenizer can take."""
    if not isinstance(text, str):
        raise InputError(f"The {role} must be a string, not {type(text).__name__}.")
    if len(text) > limit:
        raise InputError(f"The {role} is longer than the limit of {limit:,} characters.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The {role} is not valid Unicode at character {error.start + 1}.") from None
    return text
