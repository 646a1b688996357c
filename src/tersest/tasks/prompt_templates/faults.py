"""How a template fails."""

import re
from typing import Any

from tersest.errors import InputError


class TemplateFault(InputError):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"At line {line} of the prompt, {fault}")
        self.line, self.fault = line, fault

    def __reduce__(self) -> tuple[Any, ...]:
        return TemplateFault, (self.line, self.fault)


class OutOfTime(BaseException):
    """It interrupts a rendering. It is no `Exception`, since Jinja would swallow one of those."""


def cause(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "the template needs more memory than its limit."
    if isinstance(error, OutOfTime):
        return "the template takes more time than its limit."
    if isinstance(error, TypeError) and re.search("not supported between|unsupported operand", str(error)):
        return "the template compares or works with values of different kinds, such as a text and a number."
    return f"the template fails: {str(error).rstrip('.'):.200}."
