"""A config's tests, merged with their defaults and expanded, as promptfoo would run them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from tersest.errors import InputError
from tersest.files import parse_json
from tersest.integrations.promptfoo.assertions import Assertion
from tersest.integrations.promptfoo.config import DATA_SUFFIXES, FILE, YAML_SUFFIXES, Config, Unsupported
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.nunjucks import stringified
from tersest.integrations.promptfoo.prompts import Prompt
from tersest.integrations.promptfoo.providers import SHAPING
from tersest.integrations.promptfoo.sheets import sheet_tests
from tersest.integrations.promptfoo.values import AssertionReader
from tersest.integrations.promptfoo.variables import resolved
from tersest.tasks.prompt_file import Turn

MAX_TESTS = 100_000
_Test = dict[str, Any]
_Placed = Iterator[tuple[str, _Test]]
_KINDS: dict[str, Any] = {"vars": dict | str | list, "assert": list, "options": dict, "prompts": list}
_OTHER_RUNS = ("provider", "assertScoringFunction")
_OTHER_OPTIONS = ("prefix", "suffix", "transformVars", "storeOutputAs", "max_tokens", "temperature", *SHAPING)
_TAG = re.compile(r"\{[{%][^{}]*")
_MEDIA = re.compile(
    r"\.(pdf|jpe?g|png|gif|bmp|webp|svg|tiff?|heic|avif|mp[34]|webm|mov|avi|mkv|wav|ogg|flac|m4a)"
)


@dataclass(frozen=True)
class Case:
    place: str
    variables: dict[str, Any]
    test: Assertion
    named: frozenset[str]
    """The words in the tags of its variables."""
    shown: dict[str, Any] = field(default_factory=dict)
    """The variables as the prompt gets them."""
    sent: list[Turn] = field(default_factory=list)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cause = str(error).rstrip(".")
        raise InputError(f"At {place}, {cause[:1].lower()}{cause[1:]}.") from None


class Cases:
    def __init__(self, config: Config, prompt: Prompt, gaps: Gaps) -> None:
        self._config, self._prompt, self._gaps = config, prompt, gaps
        default = config.get("defaultTest") or {}
        if isinstance(default, str):
            default = config.inlined(default)
        self._default = self._checked(default, "defaultTest", config.folder)

    def own(self) -> list[Case]:
        return self._cases(
            [*self._tests(self._config.get("tests") or [], self._config.path), *self._scenarios()]
        )

    def others(self, source: Any) -> list[Case]:
        """From a file of tests or a list of them, under the config's defaultTest."""
        if not isinstance(source, list):
            source = Path(source).absolute().as_posix()
        return self._cases(list(self._tests(source, "the list")))

    def _tests(self, source: Any, origin: Path | str) -> _Placed:
        for number, entry in enumerate(source if isinstance(source, list) else [source], 1):
            reference = entry.get("path") if isinstance(entry, dict) else entry
            if not isinstance(reference, str):
                place = f"test {number} of {origin}"
                yield place, self._checked(entry, place, self._config.folder)
                continue
            try:
                for file in self._config.files(reference):
                    for number, test in enumerate(self._in_file(file), 1):
                        place = f"test {number} of {file}"
                        yield place, self._checked(test, place, file.parent)
            except Unsupported as feature:
                self._gaps.ignored(f"tests from {feature}")

    def _in_file(self, file: Path) -> list[Any]:
        config = self._config
        if file.suffix == ".csv":
            return sheet_tests(config.read(file), file, self._gaps)
        if file.suffix == ".jsonl":
            lines = enumerate(config.read(file).split("\n"), 1)
            return [parse_json(line, f"Line {number} of {file}") for number, line in lines if line.strip()]
        if file.suffix not in DATA_SUFFIXES:
            raise Unsupported(f"a {file.suffix or 'plain'} file")
        tests = config.inlined(config.value(file))
        return tests if isinstance(tests, list) else [tests]

    def _checked(self, test: Any, place: str, folder: Path) -> _Test:
        if not isinstance(test, dict):
            raise InputError(f"At {place}, a test must have keys, such as vars and assert.")
        test = {key: value for key, value in test.items() if value is not None}
        for key, kind in _KINDS.items():
            if key in test and not isinstance(test[key], kind):
                raise InputError(f"At {place}, {key} cannot be a {type(test[key]).__name__}.")
        if isinstance(named := test.get("vars"), str | list):
            test["vars"] = {}
            for reference in [named] if isinstance(named, str) else named:
                for file in self._config.files(str(reference), folder):
                    if not isinstance(variables := self._config.value(file), dict):
                        raise InputError(f"{file} must map names to values, since {place} has it as vars.")
                    test["vars"] |= self._config.inlined(variables)
        return dict(test)

    def _scenarios(self) -> _Placed:
        scenarios = self._config.inlined(self._config.get("scenarios") or [])
        parts = scenarios if isinstance(scenarios, list) else [scenarios]
        flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
        for number, scenario in enumerate(flat, 1):
            if not isinstance(scenario, dict) or not isinstance(scenario.get("config"), list):
                raise InputError(f"Scenario {number} needs a list as its config.")
            for shared in scenario["config"]:
                shared = self._checked(shared, f"scenario {number}", self._config.folder)
                for place, test in self._tests(scenario.get("tests") or [{}], f"scenario {number}"):
                    yield place, _merged(shared, test)

    def _cases(self, tests: list[tuple[str, _Test]]) -> list[Case]:
        cases: list[Case] = []
        for place, own in tests:
            test = _merged(self._default, own)
            if own.get("options", {}).get("disableDefaultAsserts") is True:
                test["assert"] = own.get("assert", [])
            if "prompts" in test and not self._prompt.is_among(test["prompts"]):
                continue
            if test.get("providerOutput"):
                self._gaps.note("Tests with a providerOutput use no prompt, and are in no figure.", place)
                continue
            with blaming(place):
                try:
                    for variables in self._combinations(test, MAX_TESTS - len(cases)):
                        cases += self._case(place, test, variables)
                except Unsupported as feature:
                    self._gaps.left_out(str(feature), place)
        return cases

    def _combinations(self, test: _Test, most: int) -> Iterator[dict[str, Any]]:
        """A list of texts, or a glob, makes a test for each."""

        def values(value: Any) -> list[Any]:
            if test["options"].get("disableVarExpansion"):
                return [value]
            if isinstance(value, str) and value.startswith(FILE):
                return [FILE + file.absolute().as_posix() for file in self._config.files(value)]
            return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]

        choices = list(map(values, test["vars"].values()))
        if math.prod(map(len, choices)) > most:
            raise InputError(f"the tests expand past the limit of {MAX_TESTS:,}")
        return (dict(zip(test["vars"], each, strict=True)) for each in product(*choices))

    def _case(self, place: str, test: _Test, variables: dict[str, Any]) -> list[Case]:
        options = test["options"]
        for feature in (*filter(test.get, _OTHER_RUNS), *filter(options.get, _OTHER_OPTIONS)):
            raise Unsupported(feature)
        loaded = {name: self._loaded(value) for name, value in variables.items()}
        tags = (tag for value in loaded.values() if isinstance(value, str) for tag in _TAG.findall(value))
        variables, named = resolved(loaded, self._config), frozenset(re.findall(r"\w+", " ".join(tags)))
        reader = AssertionReader(self._config, variables, self._gaps, place)
        whole = reader.test(
            test["assert"], test.get("threshold"), options.get("transform") or options.get("postprocess")
        )
        return [Case(place, variables, whole, named)] if whole else []

    def _loaded(self, value: Any) -> Any:
        if isinstance(value, str) and value.startswith((FILE, "package:")):
            file = self._config.files(value)[0]
            if _MEDIA.fullmatch(file.suffix.lower()):
                raise Unsupported(f"a {file.suffix} file as a variable")
            is_yaml = file.suffix in YAML_SUFFIXES
            value = stringified(self._config.value(file)) if is_yaml else self._config.read(file).strip()
        return self._config.counted(value.removesuffix("\n")) if isinstance(value, str) else value


def _merged(shared: _Test, own: _Test) -> _Test:
    both = {key: shared.get(key, {}) | own.get(key, {}) for key in ("vars", "options")}
    return shared | own | both | {"assert": shared.get("assert", []) + own.get("assert", [])}
