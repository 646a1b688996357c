"""Every way to change one field of a result's JSON, made from its type so that new fields are met too."""

import copy
import re
import types
import typing

from pydantic import BaseModel

_PLAIN = {bool: True, int: 1, float: 0.5, str: "a", typing.Any: 1}


def edits(result):
    """Pairs of a path, as `verify` writes them, and the JSON with that field changed."""
    stored = result.model_dump(mode="json")
    for keys, value in _changes(result, type(result), ()):
        edited = holder = copy.deepcopy(stored)
        for key in keys[:-1]:
            holder = holder[key]
        resized = isinstance(value, list) and holder.get(keys[-1]) and isinstance(holder[keys[-1]][0], dict)
        holder[keys[-1]] = value
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        yield path[1:] + ".length" * bool(resized), edited


def listed(path, unchecked):
    patterns = (re.escape(each).replace(r"\[\]", r"\[\d+\]") for each in unchecked)
    return any(re.match(pattern + r"($|[.\[])", path) for pattern in patterns)


def _changes(value, kind, keys):
    if type(None) in _parts(kind) and value is not None:
        yield keys, None
    kind = _bare(kind)
    if value is None:
        yield keys, _sample(kind)
    elif isinstance(value, BaseModel):
        yield (*keys, "added_later"), 1
        hints = typing.get_type_hints(type(value))
        for name, field in type(value).model_fields.items():
            yield from _changes(getattr(value, name), hints[name], (*keys, field.alias or name))
    elif isinstance(value, list | tuple):
        inner = next(iter(_parts(kind)), typing.Any)
        items = [item.model_dump(mode="json") if isinstance(item, BaseModel) else item for item in value]
        yield keys, [*items, items[-1] if items else _sample(inner)]
        for index in sorted({0, len(items) - 1}) if items else ():
            yield keys, items[:index] + items[index + 1 :]
        for index, item in enumerate(value):
            yield from _changes(item, inner, (*keys, index))
    elif isinstance(value, dict):
        yield (*keys, "added_later"), 1
        for key in list(value)[:: max(1, len(value) // 4)]:  # an identity has dozens, all treated alike
            yield keys, {name: item for name, item in value.items() if name != key}
            yield from _changes(value[key], _parts(kind)[1], (*keys, key))
    elif typing.get_origin(kind) is typing.Literal:
        yield keys, next((each for each in _parts(kind) if each != value), "other")
    elif isinstance(value, bool):
        yield keys, not value
    elif isinstance(value, str):
        yield keys, value + " "
    else:
        step = 1 if isinstance(value, int) else max(0.1, abs(value) / 10)
        yield from ((keys, value + sign * step) for sign in (1, -1) if value or sign > 0)


def _parts(kind):
    return typing.get_args(kind)


def _bare(kind):
    wraps = typing.get_origin(kind) in (typing.Union, types.UnionType, typing.Annotated)
    return _bare(_parts(kind)[0]) if wraps else kind


def _sample(kind):
    kind = _bare(kind)
    origin = typing.get_origin(kind)
    if origin is typing.Literal:
        return _parts(kind)[0]
    if origin:
        return {} if origin is dict else [_sample(part) for part in _parts(kind)]
    if kind in _PLAIN:
        return _PLAIN[kind]
    hints = typing.get_type_hints(kind)
    return {name: _sample(hints[name]) for name, field in kind.model_fields.items() if field.is_required()}
