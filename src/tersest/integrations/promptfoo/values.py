"""From an assertion as a config writes it to one that can be run: its value is read, rendered and checked."""

import importlib.util
import math
import re
from collections.abc import Iterator
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.assertions import HOLDS, TRANSFORMS, Assertion
from tersest.integrations.promptfoo.config import FILE, Config, Unsupported, loaded, plain
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.nunjucks import ENVIRONMENT, printed, rendered_value

_CALL = rf"\.({'|'.join(TRANSFORMS)})\(\)"
_ITEM = re.compile(r'"((?:\\["\\]|""|[^"])*)"|([^,\s][^,]*)')
_OF_THE_PROVIDER = ("latency", "cost")
_FORMATS = ("date", "ipv4")
"""Python's jsonschema skips the others, or takes what promptfoo's validator would not."""
_NEVER = "[]"
"""A pattern that matches nothing."""


class AssertionReader:
    def __init__(self, config: Config, variables: dict[str, Any], gaps: Gaps, place: str) -> None:
        self._config, self._variables, self._gaps, self._place = config, variables, gaps, place
        self._skipped = False

    def test(self, assertions: list[Any], threshold: Any, transform: Any) -> Assertion | None:
        """None if what can be run of it says nothing of a reply."""
        keys = {"type": "assert-set", "assert": assertions, "threshold": threshold, "transform": transform}
        whole = self._assertion(keys, scored=False)
        if self._skipped and not whole.asks_for_content:
            self._gaps.note(
                "Tests are in no figure if what can be run of them asks nothing of what a reply says, since "
                "even the empty prompt could pass them. Add an assertion such as contains.",
                self._place,
            )
        elif not whole.value:
            self._gaps.note("Tests that check nothing in the reply are in no figure.", self._place)
        else:
            return whole
        return None

    def _assertion(self, keys: Any, scored: bool) -> Assertion:
        """`scored` if its score counts toward a threshold."""
        if not isinstance(keys, dict) or not isinstance(keys.get("type"), str):
            raise InputError("an assertion has no type")
        kind = keys["type"].removeprefix("not-")
        if kind not in (*HOLDS, "assert-set"):
            raise Unsupported(f"the assertion {keys['type']!r:.40}")
        threshold, weight = _number(keys, "threshold"), _number(keys, "weight")
        inverse, transforms = kind != keys["type"], _transforms(keys.get("transform"))
        if kind == "assert-set":
            value: Any = self._supported(keys.get("assert"), scored or threshold is not None)
        else:
            value = _checked(kind, self._rendered(keys.get("value")))
        if kind == "regex" and not _compiles(value):
            self._gaps.note(
                f"The pattern {value!r:.60} is not valid in JavaScript, so it fails, as in promptfoo.",
                self._place,
            )
            value, inverse = _NEVER, False
        return Assertion(kind, value, inverse, threshold, 1 if weight is None else weight, transforms)

    def _supported(self, assertions: Any, scored: bool) -> tuple[Assertion, ...]:
        if not isinstance(assertions, list):
            raise InputError("an assert-set needs a list under assert")
        kept = []
        for keys in assertions:
            try:
                kept.append(self._assertion(keys, scored))
            except Unsupported as feature:
                # With no weight it passes, and adds nothing to a score. A set must pass all the same.
                if keys.get("weight") != 0 or keys["type"] == "assert-set":
                    self._skip(keys["type"], str(feature), scored)
        return tuple(kept)

    def _skip(self, kind: str, feature: str, scored: bool) -> None:
        if scored:  # the rest cannot tell whether the threshold is met
            raise Unsupported(feature if "threshold" in feature else f"{feature} under a threshold")
        if kind in _OF_THE_PROVIDER:
            self._gaps.unmeasured(feature, self._place)
        else:
            self._skipped = True
            self._gaps.skipped(feature, self._place)

    def _rendered(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._rendered(each) if isinstance(each, str) else each for each in value]
        if not isinstance(value, str):
            return value
        if value.startswith((FILE, "package:")):
            read = self._config.value(self._config.files(value)[0])
            return read.strip() if isinstance(read, str) else read
        what, reads_env = "an assertion's value", ENVIRONMENT.search
        if reads_env(value) or reads_env(text := rendered_value(value, self._variables, what)):
            raise Unsupported("a value from the environment")
        return self._config.counted(text)


def _number(keys: dict[str, Any], name: str) -> float | None:
    value = keys.get(name)
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InputError(f"a {name} must be a number, and not below 0")
    return value


def _transforms(code: Any) -> tuple[str, ...]:
    """The commonest few are known by sight."""
    if code and not re.fullmatch(rf"\s*output(?:{_CALL})+\s*", str(code)):
        raise Unsupported("a transform in JavaScript")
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
    for pattern in _texts_under("pattern", value):
        if not _compiles(pattern, "u"):
            raise InputError(f"the schema's pattern {pattern!r:.60} is not valid in JavaScript")
    for name in _texts_under("format", value):
        if name not in _FORMATS:
            raise Unsupported(f"the format {name!r:.40} in a schema")
    return value


def _texts_under(key: str, schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get(key), str):
        yield schema[key]
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _texts_under(key, part)


def _word_range(value: Any) -> tuple[float, float]:
    ends = (value.get("min", 0), value.get("max", math.inf)) if isinstance(value, dict) else (value, value)
    try:
        return float(ends[0]), float(ends[1])
    except (TypeError, ValueError):
        raise InputError("word-count needs a number, or a min and a max") from None


def _compiles(pattern: str, flags: str = "") -> bool:
    if importlib.util.find_spec("regress") is None:
        raise InputError('a pattern in JavaScript\'s syntax needs regress: pip install ".[promptfoo]"')
    from regress import Regex, RegressError

    try:
        Regex(pattern, flags)
    except RegressError:
        return False
    return True
