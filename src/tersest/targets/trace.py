"""A reasoning trace: what a model writes that is computation, and not yet its output."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tersest.models.base import Tokens
from tersest.prompts.frame import Frame
from tersest.prompts.markers import CHANNELS, PAIRS, THINK

USUAL_MARKERS = THINK
DEFAULT_CAP = 1024
_CHANNEL, _MESSAGE, _CONSTRAIN = "<|channel|>", "<|message|>", "<|constrain|>"
_EXITS = ("<|end|>", "<|start|>", _CHANNEL)
_STOPS = ("<|return|>", "<|call|>")
_FINAL = re.compile(rb"\|\s*final\b")
_HEADER_BYTES = 32


class Place(NamedTuple):
    phase: Literal["before", "inside", "after"]
    held: bytes = b""
    """Bytes that may yet turn out to be part of a marker."""
    tokens: int = 0
    """The trace's tokens so far, its markers included."""


SHOWING = Place("after")


@dataclass(frozen=True)
class Trace:
    """It stands between two markers, at the start of a reply."""

    markers: tuple[str, str]
    cap: int
    start: Place
    pieces: list[bytes]
    """As in the vocabulary, but a marker that is a control token shows its text."""
    to_output: Tokens = ()
    """If a reply starts inside the trace, the tokens that end it at once."""
    exits: frozenset[int] = frozenset()
    """Tokens that lead from the output back into the trace."""
    stops: frozenset[int] = frozenset()
    """Tokens that end a reply in this format, whether or not the model lists them."""
    endings: Counter[Literal["cut", "closed"]] = field(default_factory=Counter, compare=False)
    """Of the replies that have been read: those that a cap ended inside the trace, and those that left it."""

    def step(self, place: Place, token: int, steps: int) -> tuple[Place, bytes]:
        """The place after `token`, which is number `steps`, and the output that it shows."""
        opening, closing = (marker.encode() for marker in self.markers)
        held = place.held + self.pieces[token]
        if place.phase == "before":
            if not held.lstrip().startswith(opening):
                return (Place("before", held), b"") if opening.startswith(held.lstrip()) else (SHOWING, held)
            held = held.lstrip().removeprefix(opening)
        _, closed, shown = held.partition(closing)
        if closed:
            return Place("after", b"", steps), shown
        return Place("inside", held[-len(closing) :], steps), b""


@dataclass(frozen=True, kw_only=True)
class Channels(Trace):
    """A reply is a series of messages, each with a header. Only those in the final channel are output."""

    marks: dict[int, str]

    def step(self, place: Place, token: int, steps: int) -> tuple[Place, bytes]:
        """A place holds a bar and the header since its channel token, or nothing outside a header."""
        mark, held = self.marks.get(token), b""
        if mark == _MESSAGE and _FINAL.match(place.held):
            return Place("after", b"", place.tokens + 1), b""
        if mark == _CHANNEL:
            held = b"|"
        elif place.held and mark in (None, _CONSTRAIN):
            held = (place.held + (b" " if mark else self.pieces[token]))[:_HEADER_BYTES]
        return Place("inside", held, place.tokens + 1), b""


def usual_markers(frame: Frame) -> tuple[str, str] | None:
    """Those that a chat model's template names, or else those that its tokenizer has."""
    added, template = frame.vocabulary.added, frame.vocabulary.chat_template or ""
    if frame.messages is None:
        return None
    if _CHANNEL in template and {_CHANNEL, _MESSAGE} <= added.keys():
        return CHANNELS
    return next((pair for known in (template, added) for pair in PAIRS if pair[1] in known), None)


def usual_trace(frame: Frame) -> Trace | None:
    return trace_of(frame, usual_markers(frame), DEFAULT_CAP)


def trace_of(frame: Frame, markers: tuple[str, str] | None, cap: int) -> Trace | None:
    """None if there are no markers, the template has already closed the trace, or it is cut from the text."""
    if markers is None or frame.as_text:
        return None
    vocabulary = frame.vocabulary
    if markers == CHANNELS and {_CHANNEL, _MESSAGE} <= vocabulary.added.keys():
        return _channels(frame, cap)
    pieces, (opening, closing) = list(vocabulary.pieces), markers
    for text in markers:
        if vocabulary.added.get(text, len(pieces)) < len(pieces):
            pieces[vocabulary.added[text]] = text.encode()
    silent = {token for text, token in vocabulary.added.items() if text not in markers}
    lead = b"".join(pieces[token] for token in frame.suffix if token not in silent)
    before, prefill = lead.decode(errors="replace").rstrip(), frame.prefill.strip()
    if before.endswith(closing):
        return None
    opened = prefill.startswith(opening) or before.removesuffix(prefill).rstrip().endswith(opening)
    if not opened or closing in prefill:
        return Trace(markers, cap, Place("before"), pieces)
    close = (vocabulary.added[closing],) if closing in vocabulary.added else vocabulary.spell(closing)
    return Trace(
        markers, cap, Place("inside"), pieces, close + vocabulary.spell("\n\n" if markers == THINK else "")
    )


def _channels(frame: Frame, cap: int) -> Trace:
    vocabulary, added = frame.vocabulary, frame.vocabulary.added
    trace = Channels(
        CHANNELS,
        cap,
        Place("inside"),
        vocabulary.pieces,
        (added[_CHANNEL], *vocabulary.spell("final"), added[_MESSAGE]),
        frozenset(added[text] for text in _EXITS if text in added),
        frozenset(added[text] for text in _STOPS if text in added),
        marks={added[text]: text for text in (*_EXITS, _MESSAGE, _CONSTRAIN) if text in added},
    )
    place = trace.start
    for token in frame.suffix:  # a last turn of the assistant's may have begun the final message
        if place.phase == "inside" or token in trace.exits:
            place, _ = trace.step(place, token, 0)
    to_output = trace.to_output if place.phase == "inside" else ()
    return replace(trace, start=place._replace(tokens=0), to_output=to_output)
