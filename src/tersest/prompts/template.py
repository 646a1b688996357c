"""A chat template whose clock stands still, so that a frame is the same on every later day."""

import re
from datetime import datetime
from typing import Any, Protocol

from jinja2 import TemplateError

from tersest.errors import InputError

# transformers passes only plain data to a template, so a macro takes the place of its clock function.
_STOPPED_CLOCK = (
    "{% macro strftime_now(pattern) %}"
    "{{ stopped_clock[pattern] if pattern in stopped_clock else raise_exception('unknown date format') }}"
    "{% endmacro %}"
)
_DATE_FORMAT = re.compile(r"""(?=(["'])([^"'{}\n]*%[^"'{}\n]*)\1)""")


Turns = list[dict[str, str]]
TemplateOptions = dict[str, Any]
"""Variables that a template may read, such as enable_thinking."""


class Renderer(Protocol):
    rendered_at: str | None

    def render(self, turns: Turns, options: TemplateOptions) -> str: ...


class Template:
    def __init__(self, tokenizer: Any, rendered_at: str | None) -> None:
        self._tokenizer = tokenizer
        self._source: str = tokenizer.get_chat_template()
        self._clock: dict[str, str] = {}
        self.rendered_at: str | None = None
        if "strftime_now" in self._source:
            self.rendered_at = rendered_at or datetime.now().isoformat(timespec="seconds")
            moment = datetime.fromisoformat(self.rendered_at)
            self._clock = {form: moment.strftime(form) for _, form in _DATE_FORMAT.findall(self._source)}
            self._source = _STOPPED_CLOCK + self._source

    def render(self, turns: Turns, options: TemplateOptions) -> str:
        """The conversation, ready for the assistant to answer, or to go on if it spoke last."""
        prefilled = turns[-1]["role"] == "assistant"
        try:
            rendered: str = self._tokenizer.apply_chat_template(
                turns,
                chat_template=self._source,
                tokenize=False,
                add_generation_prompt=not prefilled,
                continue_final_message=prefilled,
                stopped_clock=self._clock,
                **options,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template refuses this conversation: {error}") from None
        return rendered
