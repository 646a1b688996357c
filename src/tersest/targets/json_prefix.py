"""Whether a text could be the beginning of one JSON value."""

import re

_STRING_BODY = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_INTEGER = r"-?(?:0|[1-9][0-9]*+)"
_TOKEN = re.compile(
    rf'[ \t\r\n]*+(?:(?P<string>{_STRING_BODY}")|(?P<mark>[][{{}}:,])'
    rf"|(?P<scalar>true|false|null|{_INTEGER}(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+(?![.eE])))"
)
_OPEN_STRING = re.compile(rf"{_STRING_BODY}(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?")
_OPEN_NUMBER = re.compile(rf"-|{_INTEGER}(?:\.|(?:\.[0-9]+)?[eE][-+]?)")
_CLOSER = {"{": "}", "[": "]"}


def begins_json(text: str) -> bool:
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
