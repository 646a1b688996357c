"""A config's prompts, and the turns that promptfoo sends for one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.config import (
    CODE,
    DATA_SUFFIXES,
    FILE,
    YAML_SUFFIXES,
    Config,
    Unsupported,
    loaded,
)
from tersest.integrations.promptfoo.nunjucks import ENVIRONMENT, rendered
from tersest.integrations.promptfoo.variables import has_an_open_tag, rendered_variable
from tersest.shown import visible
from tersest.tasks.prompt_file import Kind, Turn, parse

_SUFFIXES = (".txt", ".md", ".j2", ".jsonl", *DATA_SUFFIXES)
_OPENINGS: dict[Kind, re.Pattern[str]] = {
    "json": re.compile(r'\s*\[\s*(?:\{%[^%]*+%\}[\s,]*)*+\{[^{}]*?"(?:role|content)"\s*:'),
    "yaml": re.compile(r"\s*(?:\{%[^%]*+%\}\s*)*+- role:"),
}
_DUMPED = re.compile(r"\{\{\s*(\w+)\s*\|\s*dump")
_SERVICES = ("portkey://", "langfuse://", "helicone://")


@dataclass(frozen=True)
class Prompt:
    entry: str
    """The string in the config that is it, or names its file."""
    index: int
    """That entry's place under `prompts`."""
    text: str = ""
    """The template that promptfoo renders."""
    file: Path | None = None
    span: tuple[int, int] = (0, 0)
    """Where it stands in that file."""
    names: tuple[str, ...] = ()
    """Its label and id, by which a test may choose it."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    unsupported: str | None = None

    @property
    def shown(self) -> str:
        name = self.names[0] if self.names and self.names[0] != self.entry else self.file and self.file.name
        start = self.unsupported or " ".join(self.text.split())[:50]
        return visible(f"{name}: {start}" if name else start)

    def is_among(self, references: Any) -> bool:
        """A test's `prompts`, which may end in *."""
        starts = [each[:-1] if each.endswith("*") else f"{each}:" for each in map(str, references)]
        return any(name in references or name.startswith(tuple(starts)) for name in self.names)

    def variables(self, own: dict[str, Any]) -> dict[str, Any]:
        """A test's, as this prompt gets them."""
        if self.by_turn:
            return own
        return own | {name: rendered_variable(name, own) for name in own if name in self.text}

    def sent(self, variables: dict[str, Any]) -> list[Turn]:
        """The turns that promptfoo sends for a test. Prose is one with no role."""
        if self.by_turn:
            return [Turn(role, rendered(content, variables)) for role, content in parse(self.text).turns]
        text = self.text if has_an_open_tag(self.text) else rendered(self.text, self.variables(variables))
        if conversation_kind(text) == "text":
            return [Turn("", text)]
        try:
            return list(parse(text).turns)
        except InputError as error:
            for name in (name for name in _DUMPED.findall(self.text) if variables.get(name) is None):
                raise InputError(f"there is no variable {name!r}, which the prompt needs") from None
            raise InputError(
                f"promptfoo could not read the prompt once it is filled. {error} Write a variable in JSON or "
                "YAML as {{ name | dump }}"
            ) from None

    @property
    def kind(self) -> Kind:
        return parse(self.text).kind if self.by_turn else conversation_kind(self.text)

    @cached_property
    def by_turn(self) -> bool:
        """Whether it is data as it stands. Each text in it is then rendered by itself."""
        is_data = self.file is not None and self.file.suffix in YAML_SUFFIXES
        try:
            return isinstance(loaded(self.text, ".yaml" if is_data else ".json"), list | dict)
        except InputError:
            return False


def conversation_kind(template: str) -> Kind:
    """By its opening, since it may be JSON or YAML only once it is rendered."""
    return next((kind for kind, opening in _OPENINGS.items() if opening.match(template)), "text")


def looks_like_a_path(text: str) -> bool:
    """promptfoo's own guess."""
    ends = "." in (text[-3:-2], text[-4:-3]) or text.endswith(_SUFFIXES)
    return "\n" not in text and (ends or any(mark in text for mark in "*/\\"))


def read_prompts(config: Config) -> list[Prompt]:
    entries = config.get("prompts")
    if isinstance(entries, dict):
        entries = [{"raw": raw, "label": label} for raw, label in entries.items()]
    if not entries or not isinstance(entries, str | list):
        raise InputError(f"{config.path} has no prompts.")
    prompts: list[Prompt] = []
    for index, entry in enumerate([entries] if isinstance(entries, str) else entries):
        keys: dict[str, Any] = entry if isinstance(entry, dict) else {"raw": entry}
        if not isinstance(raw := keys.get("raw") or keys.get("id"), str):
            raise InputError(f"Entry {index + 1} of the prompts in {config.path} is not a text or a file.")
        names = tuple(str(keys[key]) for key in ("label", "id") if keys.get(key))
        settings = keys["config"] if isinstance(keys.get("config"), dict) else {}
        prompt = Prompt(raw, index, names=names, settings=settings)
        try:
            prompts += _from_entry(prompt, config)
        except Unsupported as feature:
            prompts.append(replace(prompt, unsupported=str(feature)))
    return prompts


def _from_entry(prompt: Prompt, config: Config) -> Iterator[Prompt]:
    raw = prompt.entry
    bare = (
        looks_like_a_path(raw)
        and "{" not in raw
        and (raw.endswith((*_SUFFIXES, ".csv")) or CODE.fullmatch(raw))
    )
    if not (bare or raw.startswith((FILE, "exec:", *_SERVICES))):
        yield replace(prompt, text=raw)
        return
    for file in config.files(raw):
        if file.suffix not in _SUFFIXES:
            yield replace(prompt, file=file, unsupported=f"a {file.suffix or 'plain'} file")
            continue
        text = config.read(file)
        for start, end in _spans(text, file.suffix):
            yield replace(prompt, text=text[start:end], file=file, span=(start, end))


def _spans(text: str, suffix: str) -> Iterator[tuple[int, int]]:
    """A text file's prompts stand between lines of three dashes, and are trimmed. No others are."""
    if suffix not in (".txt", ".jsonl"):
        yield 0, len(text)
        return
    breaks = re.finditer(r"^[^\S\n]*---[^\S\n]*$" if suffix == ".txt" else "\n", text, re.MULTILINE)
    edges = [0, *(edge for found in breaks for edge in found.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if (part := text[start:end]).strip():
            yield end - len(part.lstrip()), start + len(part.rstrip())


def chosen(prompts: list[Prompt], pick: int | str | None, config: Config) -> Prompt:
    """By its label, its file's name, or its number from 1."""
    named = [each for each in prompts if str(pick) in (*each.names, each.file and each.file.name)]
    numbered = [each for number, each in enumerate(prompts, 1) if str(number) == str(pick)]
    found = prompts if pick is None else named or numbered
    if len(found) != 1:
        listed = "; ".join(f"{number} ({each.shown})" for number, each in enumerate(prompts[:20], 1))
        raise InputError(
            f"{config.path} has {len(prompts):,} prompts. Choose one with --pick, by number or label: "
            f"{listed}."
        )
    return _ready(found[0], config)


def _ready(prompt: Prompt, config: Config) -> Prompt:
    if prompt.unsupported:
        raise InputError(
            f"The prompt is {prompt.unsupported}, which is not supported. Give it as a template."
        )
    if prompt.by_turn and (file := parse(prompt.text)).kind == "text":
        raise InputError(
            "The prompt is JSON or YAML, but not a list of turns, each with a role and a content."
        )
    if prompt.by_turn and prompt.file and prompt.file.suffix in DATA_SUFFIXES:
        contents = [config.inlined(part.content) for part in file.parts]
        if not all(isinstance(content, str) for content in contents):
            raise InputError(f"{prompt.file} is not a list of turns, each with a role and a text as content.")
        prompt = replace(prompt, text=file.rewritten(contents))
    if not prompt.by_turn and has_an_open_tag(prompt.text):
        raise InputError("A tag in the prompt is open at the end of its line, so promptfoo fills in nothing.")
    if ENVIRONMENT.search(prompt.text):
        raise InputError("The prompt reads {{ env.NAME }}, which is not supported, since it may be a key.")
    return prompt
