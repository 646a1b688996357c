"""A document, ready to be read: its sections, and what the model reads before each."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from tersest.auditing.contexts import Joined, joined
from tersest.auditing.documents.sections import Section, sections
from tersest.auditing.given import OwnGiven, as_trained, hash_of
from tersest.auditing.inputs import TextRow
from tersest.auditing.reading import plain_start
from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.prompts.space import PromptSpace
from tersest.prompts.vocabulary import Vocabulary

LETTERS_IN_A_TOKEN = 5
"""A little more than prose has."""
_SECTION_OVER_CONTEXT = 9
"""So the screen reads a ninth of a document twice."""
_FEWEST_LETTERS, _MOST_TOKENS, _FEWEST_TOKENS = 1500, 1024, 8
_FILLED = 0.8
"""The share of the model's context that a section may take, since its own layout may need more tokens."""
_OPENING_CHARACTERS, _MOST_TOGETHER = 64, 3


class Lead(NamedTuple):
    """What the model reads before a section."""

    tokens: Tokens
    joint: str = ""
    """The white space between the two."""

    def text(self, vocabulary: Vocabulary) -> str:
        """The text that the tokenizer turns into these tokens."""
        controls, opening = {token: text for text, token in vocabulary.added.items()}, vocabulary.opening
        tokens = self.tokens[len(opening) :] if self.tokens[: len(opening)] == opening else self.tokens
        pieces = (vocabulary.pieces[token] or controls.get(token, "").encode() for token in tokens)
        return b"".join(pieces).decode(errors="ignore")


@dataclass(frozen=True)
class Book:
    row: TextRow
    given: OwnGiven
    lead: Lead
    first_lead: Lead
    """With the row's own context, if it has one."""
    sections: list[Section]
    together: int
    """How many of them may be read again as one. Once the model has found its layout, it keeps to it."""
    text_hash: str

    def lead_of(self, section: Section) -> Lead:
        return self.lead if section.since else self.first_lead

    def text_of(self, section: Section) -> str:
        return self.row.text[section.since : section.end]

    @property
    def tokens(self) -> int:
        return sum(section.own_tokens for section in self.sections)

    @property
    def screen_tokens(self) -> int:
        return sum(len(self.lead_of(section).tokens) + section.tokens for section in self.sections)


def open_book(
    row: TextRow, given: OwnGiven, context: str, space: PromptSpace, to_output: Tokens, context_tokens: int
) -> Book:
    """`space` has the frame of the given text, and `to_output` leads past a reasoning trace."""
    vocabulary, head = (
        space.vocabulary,
        row.text[: len(row.text) - len(row.text.lstrip()) + _OPENING_CHARACTERS],
    )
    if row.chat:
        lead = _lead_in(vocabulary, (), as_trained(space, head, head.strip()))
        lead = lead._replace(tokens=lead.tokens + to_output)
    else:
        lead = Lead(plain_start(space) if space.frame.given is None else space.frame.context(()) + to_output)
    first_lead, room = lead, space.model.info.context - 1 - len(lead.tokens)
    if context:
        both = joined(vocabulary, context, head, head.strip(), min(context_tokens, room // 2))
        first_lead = _lead_in(vocabulary, lead.tokens, both)
    if (room := int(_FILLED * (space.model.info.context - 1 - len(first_lead.tokens)))) < _FEWEST_TOKENS:
        raise InputError("What is given before it leaves no room in the model's context.")
    overlap = LETTERS_IN_A_TOKEN * context_tokens
    letters, most = (
        max(_FEWEST_LETTERS, _SECTION_OVER_CONTEXT * overlap),
        max(_MOST_TOKENS, 12 * context_tokens),
    )
    cut = list(sections(vocabulary, row.text, letters, overlap, min(room, most)))
    digest = hashlib.sha256(row.text.encode(errors="surrogatepass"))
    if asked := given or space.frame.given:
        digest.update(hash_of(asked).encode())
    together = max(1, min(_MOST_TOGETHER, room // max(1, *(section.tokens for section in cut))))
    return Book(row, given, lead, first_lead, cut, together, digest.hexdigest()[:16])


def _lead_in(vocabulary: Vocabulary, before: Tokens, both: Joined) -> Lead:
    """A tokenizer that opens every text with a space needs no joint."""
    opening = vocabulary.show(both.tokens[both.first :])
    joint = opening[: len(opening) - len(opening.lstrip())]
    adds_a_space = vocabulary.show(vocabulary.spell("a")) == " a"
    return Lead(before + both.tokens[: both.first], joint.removeprefix(" ") if adds_a_space else joint)


def effort_key(*facts: object) -> int:
    """Of the work on a section or a passage. It follows from all that decides it, and not from its place."""
    return 2**62 + int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest()[:7], "big")
