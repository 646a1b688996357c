"""Outputs that are one JSON value, valid under a JSON Schema."""

import json
import re
from collections.abc import Callable
from typing import Any

from tersest.errors import InputError
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome
from tersest.targets.isolated import CheckTimeout, Isolated

_NUMBER = "-0123456789"
_FIRST_CHARACTERS = {
    "object": "{",
    "array": "[",
    "string": '"',
    "number": _NUMBER,
    "integer": _NUMBER,
    "boolean": "tf",
    "null": "n",
}
_SAMPLE_DEPTH = 4
_SAMPLE_PARTS = 8
_SAMPLE_CHARACTERS = 2000
_STRING_BODY = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_INTEGER = r"-?(?:0|[1-9][0-9]*+)"
_TOKEN = re.compile(
    rf'[ \t\r\n]*+(?:(?P<string>{_STRING_BODY}")|(?P<mark>[][{{}}:,])'
    rf"|(?P<scalar>true|false|null|{_INTEGER}(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+(?![.eE])))"
)
_OPEN_STRING = re.compile(rf"{_STRING_BODY}(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?")
_OPEN_NUMBER = re.compile(rf"-|{_INTEGER}(?:\.|(?:\.[0-9]+)?[eE][-+]?)")
_CLOSER = {"{": "}", "[": "]"}


class Schema(Checked):
    anchored = True

    def __init__(self, schema: Any, timeout: CheckTimeout, keep_whitespace: bool = False) -> None:
        super().__init__(keep_whitespace)
        _require_valid(schema)
        self._faults = Isolated(_maker(schema), timeout)  # its patterns can backtrack for years
        stated = schema.get("type") if "$ref" not in schema else None
        kinds = [stated] if isinstance(stated, str) else stated or list(_FIRST_CHARACTERS)
        known = all(isinstance(kind, str) and kind in _FIRST_CHARACTERS for kind in kinds)
        self._openers = "".join(_FIRST_CHARACTERS[kind] for kind in (kinds if known else _FIRST_CHARACTERS))
        try:
            sample = _sample(schema, schema, "a", _SAMPLE_DEPTH)
        except (LookupError, TypeError, ValueError, AttributeError):
            sample = 1  # a keyword that the schema's draft does not know may hold anything
        self.example = json.dumps(sample, ensure_ascii=False)
        keys = ", ".join(sample) if isinstance(sample, dict) else self.example
        self.requests = [f"JSON {keys}", f"Output only JSON: {self.example}", json.dumps(sample, indent=2)]

    def foresee(self, seen: bytes) -> Verdict | None:
        text = self.text(seen)
        viable = text.lstrip(" \t\r\n")[:1] in self._openers and begins_json(text)
        return None if viable else Verdict.REJECT

    def check(self, text: str) -> Outcome:
        faults = self._faults(text) if begins_json(text) else None
        return Outcome.of(faults == 0, 1.0 if faults is None else faults / (faults + 2))

    def close(self) -> None:
        self._faults.close()


def _maker(schema: Any) -> Callable[[], tuple[Callable[[str], int | None], None]]:
    def make() -> tuple[Callable[[str], int | None], None]:
        from jsonschema.validators import validator_for
        from referencing import Registry

        validator = validator_for(schema)(schema, registry=Registry())  # an empty registry fetches nothing

        def faults(text: str) -> int | None:
            try:
                value = json.loads(text)
            except json.JSONDecodeError:
                return None
            return sum(1 for _ in validator.iter_errors(value))

        return faults, None

    return make


def _require_valid(schema: Any) -> None:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def resolve(resource: Any, resolver: Any) -> None:
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            resolver.lookup(resource.contents["$ref"])
        for part in resource.subresources():
            resolve(part, resolver.in_subresource(part))

    if not isinstance(schema, dict):
        raise InputError("--json-schema must be a JSON object.")
    try:
        if not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("$schema must be a string")
        validator_for(schema).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        resolve(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise InputError(
            f"--json-schema is not a valid schema at {error.json_path}: {error.message}."
        ) from None
    except Unresolvable as error:
        raise InputError(f"--json-schema refers to {error.ref!r}, which it does not hold.") from None
    except RecursionError:
        raise InputError("--json-schema is nested too deeply.") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
    ) as error:  # as `referencing` fails on what it cannot follow
        raise InputError(
            f"--json-schema has a $ref, $id or extends that cannot be followed: {error}."
        ) from None


def _sample(schema: Any, root: Any, name: str, depth: int) -> Any:
    """A small value that is likely to be valid."""
    if not isinstance(schema, dict) or depth < 0:
        return 1
    if "const" in schema:
        return schema["const"]
    for listing in ("examples", "enum"):
        if isinstance(schema.get(listing), list) and schema[listing]:
            return schema[listing][0]
    if str(schema.get("$ref")).startswith("#/"):
        referred = root
        for part in schema["$ref"].split("/")[1:]:
            referred = referred.get(part) if isinstance(referred, dict) else None
        return _sample(referred, root, name, depth - 1)
    kind = schema.get("type", "object" if schema.keys() & {"properties", "required"} else None)
    kind = kind[0] if isinstance(kind, list) and kind else kind
    if kind is None and (ways := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
        return _sample(ways[0], root, name, depth - 1)
    if kind == "object":
        parts, required = schema.get("properties", {}), schema.get("required")
        keys = required if isinstance(required, list) else list(parts)[:1]
        return {key: _sample(parts.get(key), root, key, depth - 1) for key in keys[: 4 * _SAMPLE_PARTS]}
    if kind == "array":
        item = _sample(schema.get("items"), root, name, depth - 1)
        count = min(int(schema.get("minItems", 1)), _SAMPLE_PARTS, _SAMPLE_CHARACTERS // len(repr(item)))
        return [item] * max(1, count)
    number = schema.get("minimum", schema.get("maximum", 1))
    return {"string": name.capitalize(), "boolean": True, "null": None}.get(str(kind), number)


def begins_json(text: str) -> bool:
    """Whether a text could be the beginning of one JSON value."""
    closers: list[str] = []
    wanted, may_close, place = "value", False, 0
    while token := _TOKEN.match(text, place):
        place, mark = token.end(), token["mark"]
        if mark is None and (wanted == "value" or (wanted == "key" and token["string"])):
            wanted, may_close = (":", False) if wanted == "key" else (",", True)
        elif mark in _CLOSER and wanted == "value":
            closers.append(_CLOSER[mark])
            wanted, may_close = "key" if mark == "{" else "value", True
        elif closers and mark == closers[-1] and may_close:
            closers.pop()
            wanted = ","
        elif closers and mark == wanted:
            wanted, may_close = "key" if (mark, closers[-1]) == (",", "}") else "value", False
        else:
            return False
    rest = text[place:].lstrip(" \t\r\n")
    if not rest or (wanted in ("key", "value") and _OPEN_STRING.fullmatch(rest)):
        return True
    words = ("true", "false", "null")
    return wanted == "value" and bool(_OPEN_NUMBER.fullmatch(rest) or any(w.startswith(rest) for w in words))
