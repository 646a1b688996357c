"""A reasoning trace that a server leaves in a reply's text."""

from tersest.prompts.markers import CHANNELS, PAIRS, THINK
from tersest.results.base import Reasoning
from tersest.servers.listener import Reply


def without_trace(text: str, reasoning: Reasoning | None, whole: bool) -> str | None:
    """None while the text is, or may yet turn out to be, inside a reasoning trace."""
    if reasoning is None:
        return text
    (opening, closing), start = reasoning.markers, text.lstrip()
    if start.startswith(opening):
        return start.partition(closing)[2] if closing in start else None
    return None if opening.startswith(start) and not whole else text


def markers_seen(expected: tuple[str, str], reply: Reply, rendered: str) -> tuple[str, str] | None:
    """The markers of this server's traces, if a reply shows that they are not the `expected` ones.

    `rendered` is what the server's template makes of a conversation, or empty if it does not show that. Where
    the template itself opens the trace, every reply starts inside one, so the opening marker is empty.
    """
    text = reply.text.lstrip()
    if reply.reasoned or not text or text.startswith(expected[0]):
        return None
    pairs = [*PAIRS, CHANNELS] if expected == THINK else [expected]
    for opening, closing in pairs:
        if text.startswith(opening):
            return opening, closing
    for opening, closing in pairs:
        if rendered.rstrip().endswith(opening) or closing in text:
            return "", closing
    return None
