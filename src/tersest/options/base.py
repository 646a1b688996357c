"""What every group of options shares."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from tersest.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
_QUOTED_CHARACTERS = 16


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, where its type does not say."""

    metavar: str | None = None
    short: str | None = None
    hidden: bool = False
    """It has no flag at all."""
    repeats: bool = False


class BadValue(InputError):
    """Its message opens with the argument's keyword, which the command line replaces with the flag."""


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    without: ClassVar[tuple[str, ...]] = ()
    """Inherited options that a user cannot set here. Code that commands share still reads their defaults."""

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        return {name: field for name, field in cls.model_fields.items() if name not in cls.without}

    @classmethod
    def parse(cls, **values: Any) -> Self:
        if unknown := sorted(values.keys() - cls.offered().keys()):
            raise InputError(no_such_option(unknown[0], cls.offered()))
        empty = {name: () for name in values if values[name] is None and cls.model_fields[name].default == ()}
        try:
            return cls(**values | empty)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "value_error":
                raise InputError(str(fault["ctx"]["error"])) from None
            raise bad_value(str(fault["loc"][0]), fault) from None

    def _require(self, needed: str, by: Iterable[str]) -> None:
        """Refuse any of the options `by`, unless the one that they depend on is given too."""
        if getattr(self, needed) is not None:
            return
        for name in by:
            if (value := getattr(self, name)) != type(self).model_fields[name].default:
                raise ValueError(f"{flag_name(name, value)} needs {flag_name(needed)}.")


def bad_value(name: str, fault: ErrorDetails) -> BadValue:
    value = fault["input"]
    if fault["type"] in ("wanted", "string_type"):
        wanted = fault["msg"] if fault["type"] == "wanted" else "a string"
        return BadValue(f"{name} must be {wanted}, not {_type_of(value)}.")
    # Any other value may be huge or hold a key.
    is_word = isinstance(value, str) and len(value) <= _QUOTED_CHARACTERS
    is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**_QUOTED_CHARACTERS)
    shown = repr(value) if is_word or is_number or value is None else f"this {_type_of(value)}"
    return BadValue(f"{name} cannot be {shown}. {fault['msg']}.")


def _type_of(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        inside = dict.fromkeys(type(each).__name__ for each in value[:100])
        return f"{type(value).__name__} of {' and '.join(inside)}"
    return "None" if value is None else type(value).__name__


def no_such_option(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"There is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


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
