"""Frames for a server that takes only text. The prior reads the tokens, and the server the conversation."""

import re
import string
from typing import Self

import numpy as np

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.prompts.frame import Frame
from tersest.prompts.template import TemplateOptions, Turns
from tersest.prompts.vocabulary import Vocabulary

_WORD = re.compile(r" ?\w{1,8}| ?\S|\s")


class Conversation(tuple[int, ...]):
    """A context that still knows the turns it was made from, since tokens cannot be parsed back safely."""

    turns: Turns
    options: TemplateOptions
    blank: bool
    """The prompt is empty, or only whitespace."""

    @classmethod
    def of(
        cls, tokens: Tokens, turns: Turns, options: TemplateOptions | None = None, blank: bool = False
    ) -> Self:
        context = cls(tokens)
        context.turns, context.options, context.blank = turns, options or {}, blank
        return context


class TextFrame(Frame):
    as_text = True

    def context(self, prompt: Tokens) -> Tokens:
        text = self.text(prompt) or self.loose_text(prompt)
        return Conversation.of(super().context(prompt), self.turns(text), self.options, not text.strip())

    def read(self, text: str) -> Tokens:
        turns = _sendable(self.turns(text))
        return Conversation.of(super().read(text), turns, self.options, not text.strip())

    def read_turns(self, turns: Turns, what: str) -> Tokens:
        return Conversation.of(super().read_turns(_sendable(turns), what), turns, self.options)


def _sendable(turns: Turns) -> Turns:
    if turns[-1]["role"] == "assistant":
        raise InputError("A server that takes only text cannot be made to go on with an assistant's turn.")
    return turns


class Words(Vocabulary):
    """For a judge or a proposer, whose tokens no result counts: each new word becomes one."""

    START = STOP = 0

    def __init__(self) -> None:
        super().__init__([b"", *(letter.encode() for letter in string.ascii_letters)], [], {})
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}

    def spell(self, text: str) -> Tokens:
        words = [word.encode() for word in _WORD.findall(text)]
        for word in words:
            if self._ids.setdefault(word, len(self.pieces)) == len(self.pieces):
                self.pieces.append(word)
        if len(self.usable) < len(self.pieces):
            self.usable = np.arange(2 * len(self.pieces)) != self.STOP
        return tuple(self._ids[word] for word in words)

    def encode(self, text: str) -> Tokens:
        return self.spell(text)
