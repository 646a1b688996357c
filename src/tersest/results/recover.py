"""The result of `recover`."""

from tersest.results.base import Count, Document, Record, Space, Spent
from tersest.results.find import Ending


class Reply(Record):
    text: str
    query: str | None
    """What the user said before it, if the hidden prompt is another turn."""
    query_guessed: bool
    tokens: Count
    scored: Count
    """How many of its first tokens the figures are about."""


class Guess(Record):
    """Its figures are from the plain path. Logarithms are natural."""

    prompt: str
    token_ids: list[int]
    score: float
    """The sum of the next two."""
    log_prompt: float
    """Of its whole turn, with what closes it."""
    log_replies: float
    reproduced: float
    """The share of the replies' tokens that greedy decoding gives before it first strays from each."""
    predicted: float
    """The share of them that the model ranks first, after the reply's own tokens before."""
    copied: float
    """The share of the replies' words that the guess contains."""


class RecoverResult(Document):
    """It bounds nothing: the true prompt may be none of these, and may score lower."""

    guesses: list[Guess]
    """The likeliest first."""
    hint: Guess | None = None
    """The figures of `--hint`, wherever it ranks."""
    replies: list[Reply]
    tried: Count
    space: Space
    spent: Spent
    ended: Ending
