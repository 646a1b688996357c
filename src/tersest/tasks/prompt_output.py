"""What `-o` writes: a file that, read back as a prompt, shows the model what was graded."""

from pathlib import Path

from tersest.files import FilePath
from tersest.results.tasks import FitResult, ShrinkResult
from tersest.tasks import templates
from tersest.tasks.pairs import Pair
from tersest.tasks.placement import QUERY, Placement
from tersest.tasks.prompt_file import Kind, Turn, conversation_text, parse

_KINDS: dict[str, Kind] = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}
_HERE = "\0query\0"
"""Stands for the query, since a worked example may itself hold {query}."""


def file_text(
    result: FitResult | ShrinkResult, path: FilePath, placement: Placement
) -> tuple[str, list[str]]:
    """With any notices."""
    prompt = result.prompt or ""
    own, named = parse(prompt).kind, _KINDS.get(Path(path).suffix.lower())
    if isinstance(result, ShrinkResult):  # after prose, a last line break would be a part of the prompt
        return prompt + "\n" * (own == "json"), []
    if own == "text" and not named:
        return prompt, []
    if result.messages is None:
        return prompt, [f"This model has no chat template, so {path} holds the prompt as plain text."]
    if own != "text" and parse(result.original or "").kind != "text":  # it takes the place of the user's file
        same = named in (None, own)
        return prompt + "\n" * (own == "json") if same else conversation_text(
            parse(prompt).turns, named or own
        ), []
    if placement.query_names:  # the prompt is a template, and only the turns around it are not
        fixed = {turn.content for turn in placement.frame.messages or [] if QUERY not in turn.content}
        turns = [
            Turn(t.role, _literal(t.content) if t.content in fixed else t.content) for t in result.messages
        ]
    else:
        turns = [
            Turn(role, QUERY.join(map(_literal, content.split(_HERE))))
            for role, content in placement.turns(prompt, Pair(_HERE, None))
        ]
    notices = [] if named else [f"The prompt is a conversation, so {path} holds JSON."]
    return conversation_text(turns, named or "json"), notices


def _literal(text: str) -> str:
    """So that braces are not taken for a placeholder or a tag."""
    if not (templates.TAG.search(text) or templates.is_jinja(text)):
        return text
    return "{% raw %}" + text + "{% endraw %}"
