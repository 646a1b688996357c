"""promptfoo's assertions on an output's text, with its own meanings. Nothing is trimmed."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from rapidfuzz.distance import Levenshtein
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tersest.integrations.promptfoo.nunjucks.values import SPACES, units

TRANSFORMS: dict[str, Callable[[str], str]] = {
    "trim": lambda text: text.strip(SPACES),
    "toLowerCase": str.lower,
    "toUpperCase": str.upper,
}
_WORD = re.compile(f"[^{SPACES}]+")
_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|(?<![A-Za-z])'[^'\n]*'|\S*://\S*)|//""")
_NOT_JSON = object()


@dataclass(frozen=True)
class Assertion:
    """`value` is rendered and checked already. An assert-set's is its assertions, and a test is one too."""

    kind: str
    value: Any = None
    inverse: bool = False
    threshold: float | None = None
    weight: float = 1
    transforms: tuple[str, ...] = ()

    def outcome(self, output: str) -> tuple[bool, float]:
        """Whether it passes, and its score from 0 to 1."""
        for name in self.transforms:
            output = TRANSFORMS[name](output)
        if self.kind != "assert-set":
            passed = HOLDS[self.kind](output, self) != self.inverse
            return passed or not self.weight, float(passed)
        outcomes = [(*each.outcome(output), each.weight) for each in self.value]
        whole = sum(weight for *_, weight in outcomes)
        score = sum(score * weight for _, score, weight in outcomes) / whole if whole > 0 else 0.0
        passed = all(each for each, *_ in outcomes) if self.threshold is None else score >= self.threshold
        return passed, score

    @property
    def asks_for_content(self) -> bool:
        """False if a reply could pass whatever it says: by leaving things out, or by its form alone."""
        if self.kind == "assert-set":
            return self.threshold != 0 and any(each.asks_for_content for each in self.value)
        only_form = self.kind == "word-count" or (self.kind.endswith("-json") and not self.value)
        return bool(self.weight and self.value) and not (self.inverse or only_form)


@dataclass(frozen=True)
class Assertions:
    """A check for `function=`, so it runs under the guard process. A row's query and answer name its test."""

    tests: Mapping[tuple[str, str], Assertion]

    def __call__(self, output: str, query: str, answer: str) -> tuple[bool, float]:
        return self.tests[query, answer].outcome(output)


def _parsed(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_constant=refuse)
    except ValueError:
        return _NOT_JSON


def _same(one: Any, other: Any) -> bool:
    """In Python, true equals 1."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _valid(value: Any, schema: Any) -> bool:
    from jsonschema import FormatChecker
    from referencing import Registry

    # An empty registry fetches nothing.
    return bool(
        _validator()(schema or {}, registry=Registry(), format_checker=FormatChecker()).is_valid(value)
    )


@cache
def _validator() -> Any:
    """A schema's pattern is in JavaScript's syntax too."""
    from jsonschema import Draft7Validator, ValidationError, validators

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matches(value, wanted, "u"):
            yield ValidationError("no match")

    return validators.extend(Draft7Validator, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _objects(text: str) -> Iterator[Any]:
    """promptfoo is lenient: it reads each pair of braces as YAML, and closes any that are left open."""
    start = text.find("{")
    while start >= 0:
        depths = list(accumulate((c == "{") - (c == "}") for c in text[start:]))
        end = start + (depths.index(0) + 1 if 0 in depths else len(depths))
        piece = text[start:end] + "}" * depths[end - start - 1]
        yaml, found = YAML(typ="safe", pure=True), None
        yaml.allow_duplicate_keys = True
        with suppress(YAMLError, ValueError, TypeError):
            found = yaml.load(_COMMENT.sub(lambda part: part[1] or "#", piece))
        if found is not None:
            yield found
        start = text.find("{", start + 1 if found is None else end)


def _matches(text: str, pattern: str, flags: str = "") -> bool:
    from regress import Regex

    return Regex(pattern, flags).find(text) is not None


HOLDS: dict[str, Callable[[str, Assertion], bool]] = {
    "equals": lambda text, a: text == a.value if isinstance(a.value, str) else _same(_parsed(text), a.value),
    "contains": lambda text, a: a.value in text,
    "icontains": lambda text, a: a.value.lower() in text.lower(),
    "contains-any": lambda text, a: any(each in text for each in a.value),
    "contains-all": lambda text, a: all(each in text for each in a.value),
    "icontains-any": lambda text, a: any(each.lower() in text.lower() for each in a.value),
    "icontains-all": lambda text, a: all(each.lower() in text.lower() for each in a.value),
    "starts-with": lambda text, a: text.startswith(a.value),
    "regex": lambda text, a: _matches(text, a.value),
    "is-json": lambda text, a: (value := _parsed(text)) is not _NOT_JSON and _valid(value, a.value),
    "contains-json": lambda text, a: any(_valid(each, a.value) for each in _objects(text)),
    "levenshtein": lambda text, a: (
        Levenshtein.distance(list(units(text)), list(units(a.value)))
        <= (5 if a.threshold is None else a.threshold)
    ),
    "word-count": lambda text, a: a.value[0] <= len(_WORD.findall(text)) <= a.value[1],
}
