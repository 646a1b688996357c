"""Reading --template-option."""

import json
from typing import Any

from tersest.options.base import checked_text
from tersest.options.kinds import TemplateValues

_RESERVED = {
    *("messages", "conversation", "chat_template", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "stopped_clock", "return_assistant_tokens_mask"),
}


def template_options(given: TemplateValues) -> dict[str, Any] | tuple[()]:
    """From a dict, or from texts of the form KEY=VALUE. With none, the option's default."""
    if not isinstance(given, dict):
        pairs = [_pair(text) for text in ([given] if isinstance(given, str) else given)]
        if len(given := dict(pairs)) < len(pairs):
            raise ValueError("--template-option sets one key twice.")
    for key, value in given.items():
        if not (isinstance(key, str) and key.isidentifier()) or key in _RESERVED:
            raise ValueError(f"--template-option cannot set {key!r:.60}.")
        if key.startswith("enable_") and isinstance(value, str):  # a template reads "no" as true
            raise ValueError(f"The template option {key:.60} takes true or false.")
    try:
        text = json.dumps(given, allow_nan=False, ensure_ascii=False)
        return json.loads(checked_text(text, "template option")) or ()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"A template option must be a value that JSON can hold: {error}") from None


def _pair(text: str) -> tuple[str, Any]:
    """A value is JSON if it can be read so, and text otherwise."""
    key, equals, value = checked_text(text, "template option").partition("=")
    if not equals:
        raise ValueError(
            f"--template-option takes KEY=VALUE, such as enable_thinking=false, not {text!r:.60}."
        )
    if value.lower() in ("true", "false"):  # to a template, the text "False" would be true
        return key, value.lower() == "true"
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value
