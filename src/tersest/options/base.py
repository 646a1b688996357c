"""What every group of options shares."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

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


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    without: ClassVar[tuple[str, ...]] = ()
    """Options of a shared group that this command does not have."""

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        return {name: field for name, field in cls.model_fields.items() if name not in cls.without}

    @classmethod
    def parse(cls, **values: Any) -> Self:
        if unknown := sorted(values.keys() - cls.offered().keys()):
            raise InputError(no_such_option(unknown[0], cls.offered()))
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None

    def _require(self, needed: str, by: Iterable[str]) -> None:
        """Refuse any of the options `by`, unless the one that they depend on is given too."""
        for name in by if getattr(self, needed) is None else ():
            if (value := getattr(self, name)) != type(self).model_fields[name].default:
                raise ValueError(f"{flag_name(name, value)} needs {flag_name(needed)}.")

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        fault = error.errors()[0]
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        return f"{flag_name(name)} cannot be {fault['input']!r:.60}. {fault['msg']}."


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
