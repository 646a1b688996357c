"""From an assertion as a config writes it to one that can be run: its value is read, rendered and checked."""

import importlib.util
import math
import re
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.assertions import HOLDS, TRANSFORMS, Assertion
from tersest.integrations.promptfoo.config import FILE, Config, Unsupported, loaded, plain
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.nunjucks import ENVIRONMENT, printed, rendered

_CALL = rf"\.({'|'.join(TRANSFORMS)})\(\)"
_ITEM = re.compile(r'"((?:\\["\\]|""|[^"])*)"|([^,\s][^,]*)')
_NEVER = "[]"
"""A pattern that matches nothing."""


class AssertionReader:
    def __init__(self, config: Config, variables: dict[str, Any], gaps: Gaps, place: str) -> None:
        self._config, self._variables, self._gaps, self._place = config, variables, gaps, place

    def test(self, assertions: list[Any], threshold: Any, transform: Any) -> Assertion | None:
        """None if nothing in it can be checked."""
        keys = {"type": "assert-set", "assert": assertions, "threshold": threshold, "transform": transform}
        if not (whole := self._assertion(keys)):
            self._gaps.unchecked(self._place)
        return whole

    def _assertion(self, keys: Any) -> Assertion | None:
        if not isinstance(keys, dict) or not isinstance(keys.get("type"), str):
            raise InputError("an assertion has no type")
        kind = keys["type"].removeprefix("not-")
        if kind not in (*HOLDS, "assert-set"):
            raise Unsupported(f"{keys['type']:.40}")
        threshold, weight = _number(keys, "threshold"), _number(keys, "weight")
        inverse, transforms = kind != keys["type"], _transforms(keys.get("transform"))
        if kind == "assert-set":
            value: Any = self._supported(keys.get("assert"))
            if not value:
                return None
        else:
            value = _checked(kind, self._rendered(keys.get("value")))
        if kind == "regex" and not _compiles(value):
            self._gaps.bad_pattern(value, self._place)
            value, inverse = _NEVER, False
        return Assertion(kind, value, inverse, threshold, 1 if weight is None else weight, transforms)

    def _supported(self, assertions: Any) -> tuple[Assertion, ...]:
        if not isinstance(assertions, list):
            raise InputError("an assert-set needs a list under assert")
        kept = []
        for keys in assertions:
            try:
                kept.append(self._assertion(keys))
            except Unsupported as feature:
                self._gaps.ignored(str(feature), self._place)
        return tuple(filter(None, kept))

    def _rendered(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._rendered(each) if isinstance(each, str) else each for each in value]
        if not isinstance(value, str):
            return value
        if value.startswith((FILE, "package:")):
            read = self._config.value(self._config.files(value)[0])
            return read.strip() if isinstance(read, str) else read
        if ENVIRONMENT.search(value) or ENVIRONMENT.search(text := rendered(value, self._variables)):
            raise Unsupported("a value from the environment")
        return text


def _number(keys: dict[str, Any], name: str) -> float | None:
    value = keys.get(name)
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InputError(f"a {name} must be a number, and not below 0")
    return value


def _transforms(code: Any) -> tuple[str, ...]:
    """The commonest few are known by sight."""
    if code and not re.fullmatch(rf"\s*output(?:{_CALL})+\s*", str(code)):
        raise Unsupported("transform")
    return tuple(re.findall(_CALL, code or ""))


def _checked(kind: str, value: Any) -> Any:
    if kind.endswith("-json"):
        return _schema(value)
    if kind == "word-count":
        return _word_range(value)
    if kind == "equals":
        return value if isinstance(value, list | dict | None) else printed(value)
    if kind.endswith(("-any", "-all")):
        if isinstance(value, list):
            return tuple(map(printed, value))
        if isinstance(value, str) and value:
            return tuple(map(_item, _ITEM.finditer(value)))
    elif isinstance(value, str) and (value or kind == "levenshtein"):
        return value
    elif kind.endswith("contains") and type(value) in (int, float):
        return printed(value)
    raise InputError(f"{kind} needs a text as its value, and promptfoo would refuse it too")


def _item(found: re.Match[str]) -> str:
    return found[2].strip() if found[2] else re.sub(r'\\(["\\])|"(")', r"\1\2", found[1])


def _schema(value: Any) -> Any:
    from jsonschema import Draft7Validator, FormatChecker, SchemaError

    if isinstance(value, str):
        value = loaded(value, "the schema")
        value = plain(value, value, "the schema")
    try:
        Draft7Validator.check_schema(value or {}, format_checker=FormatChecker(()))
    except SchemaError as error:
        raise InputError(f"the JSON schema is not valid: {error.message:.200}") from None
    return value


def _word_range(value: Any) -> tuple[float, float]:
    ends = (value.get("min", 0), value.get("max", math.inf)) if isinstance(value, dict) else (value, value)
    try:
        return float(ends[0]), float(ends[1])
    except (TypeError, ValueError):
        raise InputError("word-count needs a number, or a min and a max") from None


def _compiles(pattern: str) -> bool:
    if importlib.util.find_spec("regress") is None:
        raise InputError('a pattern in JavaScript\'s syntax needs regress: pip install ".[promptfoo]"')
    from regress import Regex, RegressError

    try:
        Regex(pattern)
    except RegressError:
        return False
    return True
