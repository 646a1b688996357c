"""What promptfoo does to a test's variables before they reach the prompt."""

import re
from itertools import product
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.config import Config
from tersest.integrations.promptfoo.nunjucks import printed, rendered_value
from tersest.options.base import checked_text

_PLAIN_TAG = re.compile(r"\{\{\s*([A-Za-z0-9_]+)\s*\}\}")
_NAMED = re.compile(r"\{\{\s*([^{}\s|]++)\s*(?:\|[^{}]++)?\}\}|\{%\s*(?:if|for)\s+([^{}\s]+)")
_LOOP = re.compile(r"\{%\s*for\s+(\w+)\s+in\s+(\w+)\s*%\}")
_OPEN_TAG = re.compile(r"\{%[^%\n]*+$|\{\{(?:(?!\{\{)[^}\n])*+$|\{#[^#\n]*+$", re.MULTILINE)
_RAW = re.compile(r"\{%\s*endraw\s*%\}")
_PASSES = 5


def resolved(variables: dict[str, Any], config: Config) -> dict[str, Any]:
    """One variable may name another. promptfoo fills one tag of each in a pass."""
    variables = dict(variables)
    for _, name in product(range(_PASSES), variables):
        value = variables[name]
        if isinstance(value, str) and (tag := _PLAIN_TAG.search(value)) and tag[1] in variables:
            inner = "null" if variables[tag[1]] is None else printed(variables[tag[1]])
            if dollar := re.search(r"\$[$&`']", inner):
                raise InputError(f"promptfoo would garble the {dollar[0]} of {tag[1]} inside {name}")
            variables[name] = config.counted(
                checked_text(value.replace(tag[0], inner, 1), f"variable {name}")
            )
    return variables


def has_an_open_tag(template: str) -> bool:
    """promptfoo leaves a whole text as it is if a tag is still open at the end of a line."""
    return bool(_OPEN_TAG.search(template)) and not _RAW.search(template)


def rendered_variable(name: str, variables: dict[str, Any]) -> Any:
    """A text is a template too, unless it names what the test lacks."""
    value = variables[name]
    if not isinstance(value, str) or has_an_open_tag(value):
        return value
    named = {found[1] or found[2] for found in _NAMED.finditer(re.sub(r"(?s)\{#.*?#\}", "", value))}
    for own, items in _LOOP.findall(value):
        named = named - {own} | {items}
    roots = {root[0] for each in named if (root := re.match(r"[A-Za-z_]\w*", each, re.ASCII))}
    return value if roots - {"env", *variables} else rendered_value(value, variables, f"the variable {name}")
