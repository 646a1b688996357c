"""A reasoning trace: what a model writes between two markers before its output begins."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tersest.prompts.frame import Frame

USUAL_MARKERS = ("<think>", "</think>")
DEFAULT_CAP = 1024


class Place(NamedTuple):
    phase: Literal["before", "inside", "after"]
    held: bytes = b""
    """Bytes that may yet turn out to be part of a marker."""
    tokens: int = 0
    """The trace's tokens so far, its markers included."""


SHOWING = Place("after")


@dataclass(frozen=True)
class Trace:
    markers: tuple[str, str]
    cap: int
    start: Place
    pieces: list[bytes]
    """As in the vocabulary, but a marker that is a control token shows its text."""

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


def usual_markers(frame: Frame) -> tuple[str, str] | None:
    """The usual markers, if the model's tokenizer or template knows them."""
    closing, vocabulary = USUAL_MARKERS[1], frame.vocabulary
    known = closing in vocabulary.added or closing in (vocabulary.chat_template or "")
    return USUAL_MARKERS if known and frame.messages is not None else None


def trace_of(frame: Frame, markers: tuple[str, str] | None, cap: int) -> Trace | None:
    """None if there are no markers, the template has already closed the trace, or it is cut from the text."""
    if markers is None or frame.as_text:
        return None
    pieces = list(frame.vocabulary.pieces)
    for text, token in frame.vocabulary.added.items():
        if text in markers and token < len(pieces):
            pieces[token] = text.encode()
    lead = b"".join(pieces[token] for token in frame.suffix).rstrip()
    if lead.endswith(markers[1].encode()):
        return None
    return Trace(markers, cap, Place("inside" if lead.endswith(markers[0].encode()) else "before"), pieces)
