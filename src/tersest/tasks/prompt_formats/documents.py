"""Reading JSON and YAML, and changing a few values in them while all the rest stays as it was written."""

import io
import json
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    FoldedScalarString,
    LiteralScalarString,
    ScalarString,
    SingleQuotedScalarString,
)
from ruamel.yaml.util import load_yaml_guess_indent

Path = tuple[Any, ...]
"""The keys and indices that lead to a value."""
Language = Literal["json", "yaml"]

_SEPARATOR = re.compile(r"\s*[,:]?\s*")
_ODD = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
"""In YAML, only double quotes keep these."""
_NOT_TEXT_TO_PYYAML = re.compile(r"yes|no|on|off|y|n|=|[-+.\d][\w:.+-]*", re.I)
"""Most programs read YAML 1.1, where these are flags or numbers unless they are quoted."""


class Unparsed(Exception):
    """Why a text is not JSON or YAML."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def loaded(text: str, language: Language) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(text) if language == "json" else YAML(typ="safe", pure=True).load(text)
    except (ValueError, TypeError, AssertionError, YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "msg", None) or str(error)
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        line = mark.line + 1 if mark else getattr(error, "lineno", 1)
        if isinstance(error, ReaderError):
            line, cause = text.count("\n", 0, error.position) + 1, "it has a control character"
        raise Unparsed(line, f"{cause:.200}") from None


def at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def key_in(value: Any, *names: str) -> Any:
    """The key that has one of these names, in any letter case, and with or without _ or - between words."""
    keys = {folded(key): key for key in value} if isinstance(value, dict) else {}
    return next((keys[folded(name)] for name in names if folded(name) in keys), None)


def member(value: Any, *names: str) -> Any:
    return None if (key := key_in(value, *names)) is None else value[key]


def folded(key: Any) -> str:
    return re.sub(r"(?<=[a-z])[_-]", "", str(key).strip().lower())


def edited(source: str, language: Language, texts: Mapping[Path, str], dropped: Collection[Path]) -> str:
    """With other `texts` at some paths, and nothing at others."""
    if language == "json":
        whole = _json_span(source, ())
        return source[: whole.start] + _json_edited(source, whole, texts, dropped) + source[whole.stop :]
    value, yaml = _editable(source)
    for path, text in texts.items():
        at(value, path[:-1])[path[-1]] = _styled(text, type(at(value, path)))
    for path in reversed(list(dropped)):  # they are in the file's order, so no index moves before its turn
        del at(value, path[:-1])[path[-1]]
    return _dumped(value, yaml)


def extended(source: str, language: Language, path: Path, index: int, items: Sequence[Any]) -> str:
    """With more items in the list at `path`, which has at least one, before the one at `index`."""
    if language == "yaml":
        value, yaml = _editable(source)
        for item in reversed(items):
            at(value, path).insert(index, _all_styled(item))
        return _dumped(value, yaml)
    spans = [whole for whole, _ in _json_members(source, _json_span(source, path)).values()]
    lead = source[: spans[0].start]
    gap = "," + (lead[len(lead.rstrip()) :] or " ")
    added = gap.join(json.dumps(item, ensure_ascii=False) for item in items)
    if index < len(spans):
        return source[: spans[index].start] + added + gap + source[spans[index].start :]
    return source[: spans[-1].stop] + gap + added + source[spans[-1].stop :]


def line_of(source: str, language: Language, path: Path, within: int) -> int:
    """The file's line for line `within` of the text at `path`."""
    if language == "json":
        return source.count("\n", 0, _json_span(source, path).start) + 1
    holder: Any = at(YAML().load(source), path[:-1])
    try:
        first = int((holder.lc.item if type(path[-1]) is int else holder.lc.value)(path[-1])[0]) + 1
    except (KeyError, TypeError):  # the key is merged in from elsewhere
        first = int(holder.lc.line) + 1
    return first + within if isinstance(holder[path[-1]], LiteralScalarString | FoldedScalarString) else first


def is_quoted(source: str, key: Any) -> bool:
    """Whether the YAML text under a key of the top level is in quotes, or is a block."""
    return isinstance(_editable(source)[0][key], ScalarString)


def yaml_text(value: Any) -> str:
    return _dumped(_all_styled(value), YAML())


def _json_span(source: str, path: Path) -> slice:
    span = slice(len(source) - len(source.lstrip()), len(source.rstrip()))
    for step in path:
        span = _json_members(source, span)[step][1]
    return span


def _json_members(source: str, holder: slice) -> dict[Any, tuple[slice, slice]]:
    """By key or index, where each member of an object or a list stands, and where its value does."""
    spans, place = [], holder.start + 1
    while source[start := _SEPARATOR.match(source, place).end()] not in "]}":  # type: ignore[union-attr]
        place = json.JSONDecoder().raw_decode(source, start)[1]
        spans.append(slice(start, place))
    if source[holder.start] == "[":
        return {index: (span, span) for index, span in enumerate(spans)}
    pairs = zip(spans[::2], spans[1::2], strict=True)
    return {json.loads(source[key]): (slice(key.start, value.stop), value) for key, value in pairs}


def _json_edited(source: str, span: slice, texts: Mapping[Path, str], dropped: Collection[Path]) -> str:
    """The value at `span`. The paths start from it."""
    if () in texts:
        return json.dumps(texts[()], ensure_ascii=False)
    if not texts and not dropped:
        return source[span]
    members = sorted(_json_members(source, span).items(), key=lambda member: member[1][0].start)
    pieces, last = list[str](), members[0][1][0].start
    opening = source[span.start : last]
    for step, (whole, value) in members:
        if (step,) not in dropped:
            own_texts = {path[1:]: text for path, text in texts.items() if path[0] == step}
            inner = _json_edited(source, value, own_texts, [path[1:] for path in dropped if path[0] == step])
            pieces += [source[last : whole.start] if pieces else "", source[whole.start : value.start], inner]
        last = whole.stop
    return "".join([opening, *pieces, source[last : span.stop]])


def _editable(source: str) -> tuple[Any, YAML]:
    """Comments, quotes and block styles stay."""
    yaml = YAML()
    yaml.preserve_quotes = True
    with warnings.catch_warnings(action="ignore"):
        value, indent, offset = load_yaml_guess_indent(source, yaml=yaml)
    yaml.indent(sequence=max(indent or 2, (offset or 0) + 2), offset=offset or 0)
    yaml.explicit_start = source.startswith("---")
    return value, yaml


def _styled(text: str, style: type[str] = str) -> Any:
    if _ODD.search(text):
        return DoubleQuotedScalarString(text)
    if not text.strip() or (not issubclass(style, ScalarString) and _NOT_TEXT_TO_PYYAML.fullmatch(text)):
        return DoubleQuotedScalarString(text) if "\n" in text else SingleQuotedScalarString(text)
    return style(text)


def _all_styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_styled(item) for key, item in value.items()}
    return list(map(_all_styled, value)) if isinstance(value, list) else _styled(value)


def _dumped(value: Any, yaml: YAML) -> str:
    yaml.width, text = 2**20, io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
