"""A prompt as statements: each fact or rule with the sentences that depend on it, and the padding between."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tersest.segments import has_an_end
from tersest.tasks.against.facts import facts_in
from tersest.tasks.pairs import Pair
from tersest.tasks.shrinking import english
from tersest.tasks.shrinking.blocks import Span
from tersest.tasks.shrinking.cuts import Cuts
from tersest.tasks.shrinking.meaning import (
    forbids,
    has_a_condition,
    masked,
    repeats,
    specifics,
    stems,
    substance,
)
from tersest.tasks.shrinking.padding import Odds, Padding
from tersest.tasks.shrinking.phrasing import plain

Kind = Literal["rule", "example", "padding", "repeat"]
_WORDS_OF_A_LEAD_IN = 5


@dataclass(eq=False)
class Statement:
    kind: Kind
    pieces: list[int] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    """In plain words, and without any clause that is padding."""
    protected: bool = False

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @cached_property
    def topic(self) -> set[str]:
        return set(substance(self.text))

    @cached_property
    def is_firm(self) -> bool:
        """Whether it forbids something, or has a condition."""
        return forbids(self.text) or has_a_condition(self.text)

    @cached_property
    def is_about_form(self) -> bool:
        """Whether it says how every reply is to be written, whatever was asked."""
        words = {english.stem(word) for word in masked(self.text).replace(",", " ").replace(".", " ").split()}
        is_general = not (has_a_condition(self.text) or english.KEEPS_SECRET.search(self.text))
        return is_general and bool(words & english.FORM) and len(self.topic - english.FORM) <= 2

    @cached_property
    def secrets(self) -> set[str]:
        """The names and numbers that it forbids a reply to have."""
        found = set[str]()
        for before, sentence in zip(["", *self.sentences], self.sentences, strict=False):
            if english.KEEPS_SECRET.search(sentence):
                found |= _marks(sentence) or (
                    _marks(before) if english.REFERS_BACK.match(sentence) else set()
                )
        return found

    @cached_property
    def marks(self) -> set[str]:
        """What a reply may have only because of this statement: a number, a name, or words to be said."""
        if self.is_about_form or self.kind != "rule":
            return set()
        told = (" ".join(substance(found[1])[:2]) for found in english.TELLS.finditer(self.text))
        return (_marks(self.text) or set(filter(None, told))) - self.secrets

    def is_shown_by(self, reply: str, query: str) -> bool:
        return any(_has(reply, mark) and not _has(query, mark) for mark in self.marks)

    def gives(self, pair: Pair) -> bool:
        """Whether the row's answer is taken from it."""
        return any(stems(answer) and set(stems(answer)) <= set(stems(self.text)) for answer in pair.answers)

    def closeness(self, pair: Pair) -> int:
        return len(self.topic.intersection(substance(pair.query)))

    def is_asked_for_by(self, pair: Pair) -> bool:
        """Whether a reply to the row should show it. Few replies need say who the assistant is."""
        if pair.answers:
            return self.gives(pair)
        is_given_away = any(_has(pair.query, mark) for mark in self.marks)
        is_on_it = self.closeness(pair) >= min(2, len(self.topic) - len(self.marks))
        return is_on_it and bool(self.marks) and not (is_given_away or self.text.startswith("You "))

    def is_all_in(self, text: str) -> bool:
        """Whether the text has each of its names and numbers, and it has some."""
        return bool(self.marks) and all(_has(text, mark) for mark in self.marks)

    def is_broken_by(self, reply: str) -> bool:
        return any(_has(reply, secret) for secret in self.secrets)


def _marks(text: str) -> set[str]:
    wordy = (each for each in specifics(text) if not facts_in(each) and "{" not in each)
    return {*facts_in(text), *filter(None, (" ".join(stems(each)) for each in wordy))}


def _has(text: str, mark: str) -> bool:
    return mark in facts_in(text) or f" {mark} " in " ".join(["", *stems(text), ""])


def governed_spans(cuts: Cuts) -> list[Span]:
    """What stands under a heading such as "Never:" or "If they are angry:"."""
    titles = ((cuts.body[slice(*span)], over) for span, over in cuts.headings().items())
    return [over for title, over in titles if forbids(title) or has_a_condition(title)]


class Reading(NamedTuple):
    statements: list[Statement]
    lead_ins: list[Span]
    """Lines such as "Here is what you should know:", whose lists can do without them."""


def read_prompt(cuts: Cuts, odds: Odds | None) -> Reading:
    odds = odds if english.is_english(cuts.body) else None
    lines = {
        span: cuts.body[slice(*span)].removesuffix(":") + "."
        for span, over in cuts.headings().items()
        if _is_a_lead_in(cuts, span, over)
    }
    judge = Padding(list(lines.values()), odds)
    lead_ins = [span for span, line in lines.items() if judge.is_surely(line)]
    return Reading(_statements(cuts, odds), lead_ins)


def _is_a_lead_in(cuts: Cuts, span: Span, over: Span) -> bool:
    """Items that are no whole sentences, such as prices or hours, need the line that says what they are."""
    line, beneath = (
        cuts.body[slice(*span)],
        (p.span for p in cuts.pieces if over.start <= p.span.start < over.end),
    )
    is_prose = line.endswith(":") and len(line.split()) >= _WORDS_OF_A_LEAD_IN and not cuts.pinned(span)
    return is_prose and all(has_an_end(cuts.body[slice(*each)]) for each in beneath)


def _statements(cuts: Cuts, odds: Odds | None) -> list[Statement]:
    texts = [plain(" ".join(cuts.text(index).split())) for index in range(len(cuts.pieces))]
    prose = [index for index, piece in enumerate(cuts.pieces) if not piece.solid]
    governed = governed_spans(cuts)  # there, even praise is a rule
    free = {i for i in prose if not any(a <= cuts.pieces[i].span.start < b for a, b in governed)}
    judge = Padding([texts[index] for index in sorted(free)], odds)
    said, padding = set[str](), list[bool]()
    for index, text in enumerate(texts):
        is_the_role = not said and text.startswith(("You are", "You're"))
        # A list's bare item, such as "Great views", is completed by its heading.
        padding.append(index in free and has_an_end(text) and not is_the_role and judge.is_all(text, said))
        if not padding[-1]:
            texts[index] = plain(judge.trimmed(text, said)) if index in free else text
            said.update(stems(text))
    statements: list[Statement] = []
    for index, piece in enumerate(cuts.pieces):
        if not (statements and not padding[index] and _depends(cuts, index, texts, statements[-1])):
            statements.append(
                Statement("example" if piece.example else "padding" if padding[index] else "rule")
            )
        elif statements[-1].kind == "padding":
            statements[-1].kind = "rule"
        statements[-1].pieces.append(index)
        statements[-1].sentences.append(texts[index])
        statements[-1].protected |= cuts.pinned(piece.span)
    _mark_repeats(cuts, [each for each in statements if each.kind == "rule"])
    return statements


def _depends(cuts: Cuts, index: int, texts: list[str], earlier: Statement) -> bool:
    """Whether a sentence would mean something else without the one before it."""
    piece, before, text = cuts.pieces[index], cuts.pieces[index - 1], texts[index]
    if piece.solid:  # a block of code belongs to the sentence that leads it in
        return texts[index - 1].endswith(":") and not piece.example
    if piece.group != before.group or before.solid:
        return False
    is_new_item = bool(cuts.between(index).strip())  # a list's marker stands there
    has_a_reply = english.DICTATES.match(text) and (english.REFUSES.search(earlier.text) or not is_new_item)
    if english.REFERS_BACK.match(text) or (
        has_a_reply and (forbids(earlier.text) or has_a_condition(earlier.text))
    ):
        return True
    if earlier.kind == "padding" or is_new_item:
        return False
    goes_on = has_a_condition(earlier.text) and not (has_a_condition(text) or forbids(text))
    marker = cuts.between(earlier.pieces[0]).rpartition("\n")[2].strip()
    return goes_on or (bool(marker) and "{" not in marker)  # the sentences of one item


def _mark_repeats(cuts: Cuts, rules: list[Statement]) -> None:
    """A heading such as "Premium plan" narrows what is beneath it, so nothing elsewhere repeats that."""
    headings = [(span.start, is_generic(cuts.body[slice(*span)])) for span in cuts.headings()]

    def scope(rule: Statement) -> int | None:
        start = cuts.pieces[rule.pieces[0]].span.start
        place, generic = max((each for each in headings if each[0] < start), default=(0, True))
        return None if generic else place

    for place, rule in enumerate(rules):
        earlier = (
            each for each in rules[:place] if each.kind == "rule" and scope(each) in (None, scope(rule))
        )
        is_prose = not any(cuts.pieces[index].solid for index in rule.pieces)
        if is_prose and any(repeats(rule.text, each.text) for each in earlier):
            rule.kind = "repeat"


def is_generic(heading: str) -> bool:
    """Whether it only names a kind of section, such as "Rules"."""
    words = "".join(letter if letter.isalnum() else " " for letter in heading).split()
    own = set(map(english.stem, words))
    is_bare = not (forbids(heading) or has_a_condition(heading) or own & {"do", "must", "alway"})
    return is_bare and own <= english.HEADINGS
