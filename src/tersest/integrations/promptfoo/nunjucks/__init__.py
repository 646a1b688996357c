"""The part of Nunjucks, promptfoo's template language, that is known to render here as it does there.

All else is refused. The real one is not used, since a template can run any JavaScript in it.
"""

import re
from collections.abc import Mapping
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.nunjucks.rendering import render
from tersest.integrations.promptfoo.nunjucks.values import printed, stringified
from tersest.options.base import MAX_TEXT_CHARACTERS
from tersest.tasks.prompt_templates.faults import TemplateFault
from tersest.tasks.prompt_templates.limits import limited

__all__ = ["ENVIRONMENT", "printed", "rendered", "rendered_value", "stringified"]

ENVIRONMENT = re.compile(r"\{[{%][^{}]*?(?<![\w.])env[.\[]")
"""A tag that reads an environment variable, which may be a key."""
_MARK = re.compile(r"\{[{%#]|#\}")
_NAME = re.compile(r"\{\{ *(?!(?:true|false|none|null|not) *\})([a-zA-Z][a-zA-Z0-9_]*) *\}\}")


def rendered(template: str, variables: Mapping[str, Any]) -> str:
    """Raises TemplateFault for whatever is not known to come out as it does in Nunjucks."""
    pieces = _NAME.split(template)
    # Most templates only name texts. Those need no parser, and no process that limits them.
    if not any(map(_MARK.search, pieces[::2])) and "{{{" not in template:
        pieces[1::2] = (variables.get(name) for name in pieces[1::2])
        if all(isinstance(piece, str) for piece in pieces) and sum(map(len, pieces)) <= MAX_TEXT_CHARACTERS:
            return "".join(pieces)
    named = {name: value for name, value in variables.items() if name in template}
    return limited(render, template, named, MAX_TEXT_CHARACTERS)


def rendered_value(template: str, variables: Mapping[str, Any], what: str) -> str:
    """For a template that is not the prompt, so that a fault does not point there."""
    try:
        return rendered(template, variables)
    except TemplateFault as error:
        raise InputError(f"in {what}, {error.fault}") from None
