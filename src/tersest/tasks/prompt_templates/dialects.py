"""Which language a prompt's braces are in, where its file does not say."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from jinja2 import nodes

from tersest.tasks.prompt_templates import format_strings, jinja
from tersest.tasks.prompt_templates.faults import TemplateFault

Syntax = Literal["mixed", "jinja", "format", "mustache", "handlebars"]
"""`mixed` is Jinja in which {name} and ${name} are placeholders too."""

_JINJA = re.compile(r"""\{\{[-+]?\s*(?:[^\W\d]|(?:"[^"\n]*"|'[^'\n]*')\s*(?:\}\}|\|))""")
_STATEMENT = re.compile(r"\{%[-+]?\s*[a-z]|\{#[^#]*#\}")
_DOUBLED = re.compile(r"\{\{(?:(?!\{\{).)*?\}\}+", re.DOTALL)
_SPACED_TAG = re.compile(r"\{\{-?\s+[^\W\d][\w.]*\s*(?:\||-?\}\})")
_HANDLEBARS = re.compile(r"""\{\{~?(?:#(?:if|unless|each|with|ifEquals|unlessEquals)\s|\s*role\s+["'])""")
_AN_EMPTY_OBJECT = re.compile(
    r"\b(?:returns?|reply|respond|output|answer|print|write|empty|json|object|none|nothing|braces|brackets)\b"
    r"[^.!?\n{]{0,20}\{\}|\{\}\W{0,3}(?:if|when|for|means|is)\b",
    re.IGNORECASE,
)
"""As in "If there is none, return {}"."""
_SECTION = re.compile(r"\{\{[#^]\s*[\w.]+\s*\}\}")


class Dialect(NamedTuple):
    syntax: Syntax = "mixed"
    defaults: str = "{}"
    """The file's own values for the names that no column fills, as a JSON object."""
    trims: bool = False
    """A turn loses its outer whitespace once it is filled."""


@lru_cache(4096)
def guessed(text: str) -> Dialect:
    if _STATEMENT.search(text):
        return Dialect()
    if _HANDLEBARS.search(text):
        return Dialect("handlebars")
    if _SECTION.search(text) and "{{/" in text:
        return Dialect("mustache")
    return Dialect("format" if _is_format_string(text) else "mixed")


@lru_cache(4096)
def is_jinja(text: str) -> bool:
    """Doubled braces around JSON, as Python's format strings have them, are not."""
    if _JINJA.search(text) or _STATEMENT.search(text):
        return True
    return "{{" in text and any(map(_tree, [text, *_DOUBLED.findall(text)]))


def _is_format_string(text: str) -> bool:
    """Whether Python could fill it, and it has doubled braces or a field that can be nothing else."""
    if format_strings.lone_brace(text) is not None:
        return False
    if not ("{{" in text or "}}" in text):
        fields = list(format_strings.fields(text))
        if fields and fields[0]["name"] == "":
            return not _AN_EMPTY_OBJECT.search(text)
        return any(field["name"] == "0" or field["how"].strip(":0123456789") for field in fields)
    if not is_jinja(text):
        return True
    if _SPACED_TAG.search(text) or not any(format_strings.fields(text)):
        return False
    return any(map(_is_escaped, _DOUBLED.findall(text)))


def _is_escaped(doubled: str) -> bool:
    """Such as {{"team": "billing"}}, or the {{1}} of a fraction in LaTeX."""
    tree = _tree(doubled)
    return tree is None or not (doubled[2].isspace() or tree.find((nodes.Name, nodes.Filter)))  # type: ignore[arg-type]


def _tree(text: str) -> nodes.Template | None:
    try:
        return jinja.parsed(text)
    except TemplateFault:
        return None
