"""What a row gives the model before its text, free of charge: a text, or a conversation so far."""

from itertools import accumulate, groupby
from typing import NamedTuple

from tersest.auditing.contexts import Joined, joined
from tersest.auditing.reading import plain_start
from tersest.errors import InputError
from tersest.prompts.conversation import PLACEHOLDER
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace
from tersest.results.audit import given_hash
from tersest.results.base import Message
from tersest.session.loading import Loaded

_INSTRUCTING = ("system", "developer")
_PROMPT_ALONE = Message(role="user", content=PLACEHOLDER)


class Chat(NamedTuple):
    """The turns before one of the assistant's."""

    turns: tuple[tuple[str, str], ...]
    """Each a role and its content."""
    labelled: bool
    """False for a prompt and its completion in plain text, which a base model reads with no roles named."""

    @property
    def transcript(self) -> str:
        if not self.labelled:
            return "\n".join(content for _, content in self.turns)
        lines = (
            text if role in _INSTRUCTING else f"{role.capitalize()}: {text}" for role, text in self.turns
        )
        return "\n".join([*lines, "Assistant:"])


OwnGiven = str | Chat | None
"""None for a row that has only what the whole audit is given."""


def hash_of(given: str | Chat) -> str:
    """The same for every model, however its frame shows the turns."""
    return given_hash(given if isinstance(given, str) else repr(given.turns))


def frame_with(loaded: Loaded, usual: Frame, given: str | Chat) -> Frame:
    """The audit's frame, with a row's own given text. The prompt follows the user's last words."""
    if isinstance(given, str):
        return loaded.frame(usual.messages, usual.rendered_at, given)
    if usual.given is not None or (usual.messages and usual.messages[-1] != _PROMPT_ALONE):
        raise InputError("It brings its own conversation, which has no place for --given or --messages.")
    context = loaded.model.info.context
    if any(count >= context for count in accumulate(len(usual.vocabulary.spell(t)) for _, t in given.turns)):
        raise InputError(f"The turns before it do not fit in the model's context of {context:,} tokens.")
    if usual.messages is None:
        return loaded.frame(given=given.transcript)
    turns = _merged([*((turn.role, turn.content) for turn in usual.messages[:-1]), *given.turns])
    asked = turns.pop().content if turns[-1].role == "user" else None
    if any(PLACEHOLDER in turn.content for turn in turns):
        raise InputError(f"An earlier turn holds {PLACEHOLDER}, which marks the place of the prompt.")
    return loaded.frame([*turns, _PROMPT_ALONE], usual.rendered_at, asked)


def _merged(turns: list[tuple[str, str]]) -> list[Message]:
    """Many templates refuse two turns of one role in a row, such as the results of two tools."""
    return [
        Message(role=role, content="\n\n".join(content for _, content in alike))
        for role, alike in groupby(turns, lambda turn: turn[0])
    ]


def as_trained(space: PromptSpace, written: str, text: str) -> Joined:
    """A conversation and its reply as training shows them, with no line break left for a prompt.

    `space` has the conversation's frame, and `text` is `written`, perhaps trimmed.
    """
    frame, vocabulary = space.frame, space.vocabulary
    if frame.messages is None:
        start = plain_start(space)
        both = joined(vocabulary, frame.given or "", written, text, space.model.info.context)
        return Joined(start + both.tokens, len(start) + both.first)
    turns = [turn.model_dump() for turn in frame.messages[:-1]]
    if frame.given is not None:
        turns.append({"role": "user", "content": frame.given})
    lead = tuple(frame.read_turns(turns, "the turns before the reply"))
    return Joined(lead + vocabulary.spell(text), len(lead))
