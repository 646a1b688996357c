"""Text under front matter, or with marks between its turns: Markdown, Prompty and Dotprompt.

Their makers' libraries fill a template before they look for its turns, and so cannot write one back.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.tasks.prompt_formats import settings
from tersest.tasks.prompt_formats.base import Part, PromptFile, Turn, require_few_turns, role_named
from tersest.tasks.prompt_formats.documents import Unparsed, key_in, loaded, member
from tersest.tasks.prompt_templates.dialects import Dialect, Syntax, guessed
from tersest.tasks.shapes import PLACE_NAMES

_FRONT_MATTER = re.compile(
    r"(?:[ \t]*+(?:#(?!#)[^\n]*+)?\n)*+(?P<rule>---|\+\+\+)[ \t\r]*\n(?P<settings>(?:[^\n]*+\n)*?)"
    r"(?P=rule)[ \t\r]*(?:\n|\Z)"
)
_A_SETTING = re.compile(r"(?:[ \t]*+(?:#.*)?\n)*+[a-z_][\w.-]*(?::(?:\s|$)|\s*=)")
PROMPTY_MARK = re.compile(
    r"^[ \t]*+#?[ \t]*+(?P<role>system|developer|user|assistant|function|tool)"
    r"(?:\[[^\]\n]*\])?[ \t]*:[ \t\r]*$"
    r"|(?P<history>\{%-?\s*for\s+(?P<each>\w+)\s+in\s+\w+\s*-?%\}\s*#?\s*\{\{\s*(?P=each)\.role\s*\}\}:"
    r"\s*\{\{\s*(?P=each)\.content\s*\}\}\s*\{%-?\s*endfor\s*-?%\})",
    re.I | re.M,
)
_DOTPROMPT_MARK = re.compile(
    r"""\{\{~?\s*(?:role\s+["'](?P<role>\w+)["']|(?P<history>history))\s*~?\}\}""",
)
_OPENS = re.compile(r"\{%[-+]?\s*(?:if|for)\b|\{\{~?[#^]\s*\w")
_CLOSES = re.compile(r"\{%[-+]?\s*end(?:if|for)\b|\{\{~?/")
_PROMPTY_SYNTAXES: dict[str, Syntax] = {"jinja2": "jinja", "mustache": "mustache"}


class _Span(NamedTuple):
    mark: int
    start: int
    end: int
    """Of its content, without the whitespace around that."""
    following: int
    """Where the next mark stands, or the file ends."""


@dataclass(frozen=True, kw_only=True)
class Marked(PromptFile):
    spans: tuple[_Span, ...]
    dotprompt: bool

    @property
    def takes_more_turns(self) -> bool:
        return self.is_conversation

    def with_turns(self, index: int, turns: Sequence[Turn]) -> str:
        added = "".join(f"{self._mark(role)}\n{content}\n\n" for role, content in turns)
        if index == len(self.spans):
            return f"{self.source.rstrip()}\n\n{added[:-1]}"
        span = self.spans[index]
        if not self.source[span.mark : span.start].strip():  # its role was implied
            added += f"{self._mark(self.parts[index].role)}\n"
        return self.source[: span.mark] + added + self.source[span.mark :]

    def line(self, turn: int, within: int = 1) -> int:
        return self.source.count("\n", 0, self.spans[turn].start) + within

    def _mark(self, role: str) -> str:
        return f'{{{{role "{role.replace("assistant", "model")}"}}}}' if self.dotprompt else f"{role}:"

    def _with(self, contents: Sequence[str | None]) -> str:
        """Prompty cannot read a mark that has no text under it, so an empty turn goes if another stays."""
        text, drops = self.source, self.is_conversation and any(contents)
        for span, content in reversed(list(zip(self.spans, contents, strict=True))):
            if content or (content is not None and not drops) or not self.is_conversation:
                text = text[: span.start] + (content or "") + text[span.end :]
            else:
                text = text[: span.mark] + text[span.following :]
        return text


def read(source: str) -> Marked | None:
    """None for text that has neither front matter nor Dotprompt's marks."""
    front, start = _front_matter(source)
    body = source[start:]
    dotprompt = any(mark["role"] for mark in _DOTPROMPT_MARK.finditer(body))
    if front is None and not dotprompt:
        return None
    front = front or {}
    marks: list[re.Match[str]] = []
    if (
        dotprompt
        or member(member(front, "input"), "schema", "default")
        or guessed(body).syntax == "handlebars"
    ):
        defaults = settings.defaults_json(member(member(front, "input"), "default"))
        dialect: Dialect | None = Dialect("handlebars", defaults, trims=True)
        dotprompt, marks = True, list(_DOTPROMPT_MARK.finditer(source, start))
    elif _is_prompty(front, body):
        dialect, marks = _prompty_dialect(front, body), list(PROMPTY_MARK.finditer(source, start))
        if member(member(front, "model"), "api") == "completion":
            marks = []
    else:
        dialect = None
    require_few_turns(len(marks))
    turns = list(_turns(source, start, marks, ("user" if dotprompt else "system") if marks else ""))
    turns = [(role, span) for role, span in turns if span.start < span.end] or turns[-1:]
    parts = (Part(role, source[span.start : span.end], number) for number, (role, span) in enumerate(turns))
    return Marked(
        source=source,
        kind="marked",
        parts=tuple(parts),
        spans=tuple(span for _, span in turns),
        dotprompt=dotprompt,
        declared=dialect,
        is_request=key_in(front, "sample") is not None,
        unshown=(*settings.unshown(front), *("its own earlier turns" for mark in marks if mark["history"])),
    )


def _front_matter(source: str) -> tuple[dict[Any, Any] | None, int]:
    """The settings, and where the text after them starts. Prose may open with a rule too."""
    if not (found := _FRONT_MATTER.match(source)):
        return None, 0
    text, meant = found["settings"], bool(_A_SETTING.match(found["settings"]))
    try:
        front = tomllib.loads(text) if found["rule"] == "+++" else loaded(text, "yaml")
    except (Unparsed, tomllib.TOMLDecodeError) as error:
        if not meant:
            return None, 0
        line, cause = (error.line, error.cause) if isinstance(error, Unparsed) else (1, str(error))
        line += source.count("\n", 0, found.start("settings"))
        raise InputError(
            f"The prompt begins with front matter, but line {line} does not parse: {cause}."
        ) from None
    if isinstance(front, dict) and (meant or any(map(settings.is_setting, front))):
        return front, found.end()
    return ({}, found.end()) if front is None else (None, 0)


def _is_prompty(front: dict[Any, Any], body: str) -> bool:
    """In Markdown, a line such as User: may only be a part of an example."""
    described = isinstance(member(front, "model"), dict) or key_in(front, "inputs", "sample") is not None
    first = PROMPTY_MARK.search(body)
    return described or bool(first and not body[: first.start()].strip())


def _prompty_dialect(front: dict[Any, Any], body: str) -> Dialect:
    template = member(front, "template")
    while isinstance(inner := member(template, "format", "type", "kind"), str | dict):
        template = inner
    name = template if isinstance(template, str) else "jinja2"
    if name not in _PROMPTY_SYNTAXES:
        raise InputError(f"The prompt's template is in {name!r:.40}. Use {' or '.join(_PROMPTY_SYNTAXES)}.")
    inputs = member(front, "inputs")
    if isinstance(inputs, list):
        inputs = {str(member(each, "name")): each for each in inputs}
    defaults = {
        name: member(each, "default", "sample") if isinstance(each, dict) else each
        for name, each in (inputs.items() if isinstance(inputs, dict) else ())
    }
    sample, words = member(front, "sample"), set(re.findall(r"\w+", body)) - set(PLACE_NAMES)
    given = (
        {name: value for name, value in sample.items() if name in words} if isinstance(sample, dict) else {}
    )
    given |= {name: value for name, value in defaults.items() if value is not None}
    return Dialect(_PROMPTY_SYNTAXES[name], settings.defaults_json(given), trims=True)


def _turns(source: str, start: int, marks: list[re.Match[str]], role: str) -> Iterator[tuple[str, _Span]]:
    """`role` is that of any text before the first mark."""
    begins = [(start, start), *(mark.span() for mark in marks)]
    ends = [*(mark.start() for mark in marks), len(source)]
    for number, ((at, after), end) in enumerate(zip(begins, ends, strict=True)):
        if number and marks[number - 1]["role"]:
            role = role_named(marks[number - 1]["role"], number)
        elif number:  # the place for earlier turns stays, whatever becomes of the text after it
            at, role = after, "user"
        text = source[after:end]
        if marks and (
            len(_OPENS.findall(text)) != len(_CLOSES.findall(text)) or re.search(r"role\s*\}\}:", text)
        ):
            line = source.count("\n", 0, after) + 1
            raise InputError(
                f"From line {line} of the prompt, a loop or a condition decides which turns there are. "
                "Keep each within one turn. A row's own earlier turns go before the user's last."
            )
        first = after + (len(text) - len(text.lstrip()) if text.strip() else int(text.startswith("\n")))
        yield role, _Span(at, first, first + len(text.strip()), end)
