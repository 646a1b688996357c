"""A prompt as its file holds it: prose, or a conversation in JSON or YAML.

Everywhere in a task a prompt is the text of such a file, so what is graded is what `-o` writes.
"""

import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, FoldedScalarString, LiteralScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from tersest.errors import InputError
from tersest.options.base import checked_text

Kind = Literal["text", "json", "yaml"]
ROLES = ("system", "developer", "user", "assistant")
MAX_TURNS = 2000
_JSON = re.compile(r'\s*(?:\{[^\[]*"messages"\s*:\s*)?\[(?=\s*\{[^{}]*?"(?:role|content)"\s*:)', re.I)
_YAML = re.compile(
    r"(?:[ \t]*+(?:#.*|---)?\n)*+(?:(?:(?!messages:)\w+:.*\n)*+messages:[ \t]*\n(?:[ \t]*+(?:#.*)?\n)*+)?"
    r"""[ \t]*-\s++\{?\s*(?:name:.*\n\s++)?"""
    r"""(?:role:[ \t]*["']?(?:system|developer|user|assistant)\b|content:(?s:.*?)\brole:)""",
    re.I,
)
_SEPARATOR = re.compile(r"\s*[,:]?\s*")
_ODD = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
"""In YAML, only double quotes keep these."""


class Turn(NamedTuple):
    role: str
    """Empty for prose, whose role the options decide."""
    content: str


@dataclass(frozen=True)
class PromptFile:
    source: str
    kind: Kind
    turns: tuple[Turn, ...]

    def rewritten(self, contents: Sequence[str | None]) -> str:
        """The same file with other contents, one for each turn. None leaves a turn out."""
        if list(contents) == [turn.content for turn in self.turns]:
            return self.source
        if self.kind == "text" or all(content is None for content in contents):
            return contents[0] or ""
        return (_json_with if self.kind == "json" else _yaml_with)(self.source, contents)

    def with_turns(self, index: int, turns: Sequence[Turn]) -> str:
        """The same conversation with more turns, before the one at `index` or after the last."""
        return (_json_adding if self.kind == "json" else _yaml_adding)(self.source, index, turns)

    def line(self, turn: int, within: int = 1) -> int:
        """The file's line for line `within` of a turn's content."""
        if self.kind == "text":
            return within
        if self.kind == "json":
            return self.source.count("\n", 0, _json_items(self.source)[turn].content.start) + 1
        record = _records(YAML().load(self.source))[turn]
        key = _key(record, "content")
        block = isinstance(record[key], LiteralScalarString | FoldedScalarString)
        return int(record.lc.value(key)[0]) + 1 + within * block


@lru_cache(4096)
def parse(text: str) -> PromptFile:
    kind: Kind = "json" if _JSON.match(text) else "yaml" if _YAML.match(text) else "text"
    if kind == "text":
        return PromptFile(text, kind, (Turn("", text),))
    try:
        value = json.loads(text) if kind == "json" else YAML(typ="safe", pure=True).load(text)
    except (ValueError, YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else getattr(error, "lineno", 1)
        cause = getattr(error, "problem", None) or getattr(error, "msg", "it is nested too deeply")
        raise InputError(
            f"The prompt begins as a conversation in {kind.upper()}, but line {line} does not parse: {cause}."
        ) from None
    records = _records(value)
    if len(records) > MAX_TURNS:
        raise InputError(f"The prompt has more than the limit of {MAX_TURNS:,} turns.")
    return PromptFile(text, kind, tuple(_turn(record, number) for number, record in enumerate(records, 1)))


def wraps_conversation(text: str) -> bool:
    """Whether it is prose only because of a Markdown fence, or of comments that JSON does not have."""
    wrapper = re.match(r"(?:(?:```\w*|//.*)[ \t]*\n)+", text)
    return bool(wrapper and any(kind.match(text, wrapper.end()) for kind in (_JSON, _YAML)))


def conversation_text(turns: Iterable[Turn], kind: Kind = "json") -> str:
    records = [turn._asdict() for turn in turns]
    if kind == "yaml":
        return _dumped([{"role": r["role"], "content": _styled(r["content"], str)} for r in records], YAML())
    return "[\n" + ",\n".join(f"  {json.dumps(record, ensure_ascii=False)}" for record in records) + "\n]"


def _key(record: Any, name: str) -> Any:
    keys = record if isinstance(record, dict) else ()
    return next((key for key in keys if str(key).strip().lower() == name), None)


def _records(value: Any) -> Any:
    records = value.get(_key(value, "messages")) if isinstance(value, dict) else value
    if not isinstance(records, list):
        raise InputError('The prompt must be a list of turns, each with a "role" and a "content".')
    return records


def _turn(record: Any, number: int) -> Turn:
    role, content = _key(record, "role"), _key(record, "content")
    if role is None or content is None:
        raise InputError(f'Turn {number} of the prompt needs both a "role" and a "content".')
    if (name := str(record[role]).strip().lower()) not in ROLES:
        raise InputError(f"Turn {number} of the prompt has the role {name!r:.40}. Use {', '.join(ROLES)}.")
    if not isinstance(record[content], str):
        raise InputError(f"The content of turn {number} of the prompt must be text. Put it in quotes.")
    return Turn(name, checked_text(record[content], f"content of turn {number}"))


class _Item(NamedTuple):
    whole: slice
    content: slice


def _json_items(source: str) -> list[_Item]:
    opening = _JSON.match(source)
    assert opening is not None
    items = []
    for whole in _json_parts(source, opening.end()):
        parts = _json_parts(source, whole.start + 1)
        members = {json.loads(source[key]): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
        items.append(_Item(whole, members[_key(members, "content")]))
    return items


def _json_parts(source: str, place: int) -> list[slice]:
    """The items, or the keys and values, of the list or object that opens just before `place`."""
    parts = []
    while source[start := _SEPARATOR.match(source, place).end()] not in "]}":  # type: ignore[union-attr]
        place = json.JSONDecoder().raw_decode(source, start)[1]
        parts.append(slice(start, place))
    return parts


def _json_with(source: str, contents: Sequence[str | None]) -> str:
    """Edited in place, so that the layout and any other keys stay."""
    items, pieces = _json_items(source), list[str]()
    for index, ((whole, old), content) in enumerate(zip(items, contents, strict=True)):
        if content is not None:
            same = json.loads(source[old]) == content
            new = source[old] if same else json.dumps(content, ensure_ascii=False)
            gap = source[items[index - 1].whole.stop : whole.start] if pieces else ""
            pieces += [gap, source[whole.start : old.start], new, source[old.stop : whole.stop]]
    return "".join([source[: items[0].whole.start], *pieces, source[items[-1].whole.stop :]])


def _json_adding(source: str, index: int, turns: Sequence[Turn]) -> str:
    items = _json_items(source)
    lead = source[: items[0].whole.start]
    gap = "," + (lead[len(lead.rstrip()) :] or " ")
    added = gap.join(json.dumps(turn._asdict(), ensure_ascii=False) for turn in turns)
    at = items[index].whole.start if index < len(items) else items[-1].whole.stop
    return source[:at] + (added + gap if index < len(items) else gap + added) + source[at:]


def _editable(source: str) -> tuple[Any, YAML]:
    """Comments, quotes and block styles stay."""
    yaml = YAML()
    yaml.preserve_quotes = True
    value, indent, offset = load_yaml_guess_indent(source, yaml=yaml)
    yaml.indent(sequence=indent or 2, offset=offset or 0)
    yaml.explicit_start = source.startswith("---")
    return value, yaml


def _yaml_adding(source: str, index: int, turns: Sequence[Turn]) -> str:
    value, yaml = _editable(source)
    for role, content in reversed(turns):
        _records(value).insert(index, {"role": role, "content": _styled(content, str)})
    return _dumped(value, yaml)


def _yaml_with(source: str, contents: Sequence[str | None]) -> str:
    value, yaml = _editable(source)
    records = _records(value)
    for index, content in reversed(list(enumerate(contents))):
        key = _key(records[index], "content")
        if content is None:
            del records[index]
        elif content != records[index][key]:
            records[index][key] = _styled(content, type(records[index][key]))
    return _dumped(value, yaml)


def _styled(content: str, style: type[str]) -> str:
    return DoubleQuotedScalarString(content) if _ODD.search(content) else style(content)


def _dumped(value: Any, yaml: YAML) -> str:
    yaml.width, text = 2**20, io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
