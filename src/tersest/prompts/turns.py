"""Holding a template to showing the model every turn that it is given."""

import json
import re
import unicodedata
from collections.abc import Callable

from tersest.errors import InputError
from tersest.prompts.markers import PAIRS
from tersest.prompts.template import Turns

Render = Callable[[Turns], str]
# Templates trim and reflow whitespace, and some take these switches out of a turn and act on them.
_NOT_CONTENT = re.compile(r"\s+|(?<!<)/(?:no_think|think|system_override)")
_CLOSING = re.compile("|".join(re.escape(closing) for _, closing in PAIRS))


def shows(rendered: str, text: str) -> bool:
    """Whether all of `text` is there, as written or as a JSON string."""
    if text in rendered:
        return True
    whole, escaped = (
        _content(rendered),
        (json.dumps(text.strip(), ensure_ascii=a)[1:-1] for a in (False, True)),
    )
    return any(_content(form) in whole for form in (text, *escaped))


def _content(text: str) -> str:
    return _NOT_CONTENT.sub("", unicodedata.normalize("NFKC", text))


def require_all(render: Render, turns: Turns, own: int) -> list[str]:
    """Refuse a conversation that is not shown whole. Turn `own` holds the prompt. Gives any notices."""

    def name(index: int) -> str:
        held = ", which holds the prompt" if index == own else ""
        return f"the {turns[index]['role']} turn (turn {index + 1} of {len(turns)}{held})"

    try:
        rendered = render(turns)
    except InputError as error:
        others = (index for index in range(len(turns)) if index != own)
        index = next((i for i in others if attempt(render, turns[:i] + turns[i + 1 :])), None)
        if index is None:
            raise
        raise InputError(f"{error} (It takes the conversation without {name(index)}.)") from None
    # A turn's own words may also stand elsewhere in the frame, so each is given a word that cannot.
    words = [f"zq{index}qz" for index in range(len(turns))]
    marked = attempt(render, [turn | {"content": word} for turn, word in zip(turns, words, strict=True)])
    notices = []
    for index, turn in enumerate(turns):
        text = turn["content"]
        if marked is not None and words[index] not in marked and _content(text):
            raise InputError(
                f"The model's chat template drops {name(index)}, so the model would never see it. "
                "Put its text in a turn that the template shows, as --given does."
            )
        if shows(rendered, text):
            continue
        answer = _CLOSING.split(text)[-1]
        if not (turn["role"] == "assistant" and index != own and answer.strip() and shows(rendered, answer)):
            raise InputError(altered(name(index)))
        notices.append(f"The template leaves the reasoning out of {name(index)}, so the model never sees it.")
    return notices


def altered(what: str) -> str:
    return f"The model's chat template cuts or changes {what}, so the model would not see it as written."


def attempt(render: Render, turns: Turns) -> str | None:
    try:
        return render(turns)
    except InputError:
        return None
