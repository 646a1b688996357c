"""A prompt as its file holds it: prose or a conversation, bare or in one of several formats.

Everywhere in a task a prompt is the text of such a file, so what is graded is what `-o` writes. A result
keeps that text and not the file's name, so the format is told from the text alone.
"""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tersest.errors import InputError
from tersest.tasks.prompt_formats import documents, langchain, marked, requests, settings
from tersest.tasks.prompt_formats.base import MAX_TURNS as MAX_TURNS
from tersest.tasks.prompt_formats.base import ROLES as ROLES
from tersest.tasks.prompt_formats.base import Kind as Kind
from tersest.tasks.prompt_formats.base import Part
from tersest.tasks.prompt_formats.base import PromptFile as PromptFile
from tersest.tasks.prompt_formats.base import Turn as Turn
from tersest.tasks.prompt_formats.documents import Language, Unparsed, key_in, member
from tersest.tasks.prompt_formats.structured import Structured

LANGUAGES: dict[str, Language] = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}
_WRAPPED = re.compile(r"(\s*```\w*[ \t]*\n)(.*\n)(```\s*)|((?:\s*//[^\n]*\n)+)(.*)()", re.DOTALL)
_OPENS_AS_JSON = re.compile(r"""\s*(?:\[\s*)?(?:\{\s*["']|\[\s*")""")
_OPENS_AS_YAML = re.compile(r"""(?:[ \t]*+(?:#.*|---|%YAML.*)?\r?\n)*+[ \t]*+(?:-\s|["']?[\w$.-]+["']? *:)""")
_KEYS = "role|messages|contents|template|_type|lc|system|instructions|preamble|prompt|input|user"
_MAY_HOLD_A_PROMPT = re.compile(rf"""(?:{_KEYS})[\w-]*["']? *:|\[\s*["']?(?:system|human|user)\b""", re.I)
"""It spares most prose the parser, which is slow."""
_MEANT = {
    "json": re.compile(
        r"""\s*\[\s*\{[^{}]*?["'](?:role|content)["']\s*:|\s*\{\s*"role"\s*:\s*"\w+"\s*,\s*"content"\s*:"""
        r"""|.*?["'](?:(?:messages|contents)["']\s*:\s*\[|(?:_type|input_variables|lc|system_?instruction)["']\s*:)""",
        re.I | re.DOTALL,
    ),
    "yaml": re.compile(
        r"(?:[ \t]*+(?:#.*|---)?\n)*+[ \t]*-\s++\{?\s*(?:name:.*\n\s++)?"
        r"""(?:role:[ \t]*["']?(?:system|developer|user|assistant)\b|content:(?s:.*?)\brole:)"""
        r"|(?s:.*?)^(?:_type:|input_variables:|"
        r"messages:[ \t]*\n(?:[ \t]*+(?:#.*)?\n)*+\s*-\s++\{?\s*(?:role|content):)",
        re.I | re.M,
    ),
}
"""For a text that does not parse: whether it is a broken prompt file, and not prose."""


@lru_cache(4096)
def parse(text: str) -> PromptFile:
    return marked.read(text) or _structured(text) or PromptFile(source=text, parts=(Part("", text, 0),))


def require_format(text: str, path: str | os.PathLike[str]) -> None:
    """Refuse to take a file for prose if its name promises a format."""
    suffix = os.path.splitext(path)[1].lower()
    if parse(text).kind != "text":
        return
    advice = "If the model is to read the file just as it is, rename it to end in .txt."
    if suffix == ".prompty" and marked.PROMPTY_MARK.search(text):
        raise InputError(f"{path} marks its turns, but has no front matter between lines of ---. {advice}")
    if suffix not in LANGUAGES or (suffix == ".json" and not text.lstrip().startswith(("{", "[", '"'))):
        return
    if suffix != ".json" and not (_OPENS_AS_YAML.match(text) or _OPENS_AS_JSON.match(text)):
        return
    try:
        document = documents.loaded(text, LANGUAGES[suffix])
    except Unparsed as error:
        raise InputError(f"Line {error.line} of {path} does not parse: {error.cause}. {advice}") from None
    keys = f" Its keys are {', '.join(map(str, document)):.200}." if isinstance(document, dict) else ""
    raise InputError(
        f'{path} is in no format that Tersest knows.{keys} Give it a list of turns under "messages", '
        f'each with a "role" and a "content". {advice}'
    )


def conversation_text(turns: Iterable[Turn], kind: Kind = "json") -> str:
    records = [turn._asdict() for turn in turns]
    if kind == "yaml":
        return documents.yaml_text(records)
    return "[\n" + ",\n".join(f"  {json.dumps(record, ensure_ascii=False)}" for record in records) + "\n]"


def _structured(text: str) -> Structured | None:
    if not _MAY_HOLD_A_PROMPT.search(text):
        return None
    if wrapped := _WRAPPED.fullmatch(text):
        before, inner, after = (piece for piece in wrapped.groups() if piece is not None)
        file = None if "\n```" in inner or _WRAPPED.fullmatch(inner) else _structured(inner)
        return file and replace(file, source=text, around=(before, after))
    if not (_OPENS_AS_JSON.match(text) or _OPENS_AS_YAML.match(text)):
        return None
    language: Language = "json" if _OPENS_AS_JSON.match(text) else "yaml"
    try:
        document = documents.loaded(text, language)
    except Unparsed as error:
        if not _MEANT[language].match(text):
            return None
        raise InputError(
            f"The prompt begins as a file in {language.upper()}, but line {error.line} does not parse: "
            f"{error.cause}."
        ) from None
    if langchain.is_langchain(document):
        return langchain.read(text, language, document)
    return requests.read(text, language, document) if _is_request(text, language, document) else None


def _is_request(text: str, language: Language, document: Any) -> bool:
    if isinstance(document, list):
        return bool(_MEANT[language].match(text)) or (bool(document) and all(map(requests.is_turn, document)))
    if not isinstance(document, dict):
        return False
    if requests.turns_key(document) is not None:
        return True
    if language == "json" and (
        key_in(document, "messages") or (requests.is_turn(document) and len(document) == 2)
    ):
        return key_in(document, "messages", "content") is not None
    # With no list of turns it may be prose that only has a colon in each line, such as "Input: {query}".
    system, user = key_in(document, *requests.SYSTEM_KEYS), key_in(document, *requests.USER_KEYS)
    texts = [key for key in (system, user) if key is not None]
    if not texts or not all(key[0].islower() and isinstance(document[key], str) for key in texts):
        return False
    if member(document, "model") is not None:
        return True
    others = [key for key in document if key not in texts]
    if texts == ["input"] or "output" in others or not all(map(settings.is_setting, others)):
        return False
    return language == "json" or bool(others) or any(documents.is_quoted(text, key) for key in texts)
