"""A document put together again from its windows, with the stretches that the model gives out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tersest.page.entries import Panel, could_be_flagged
from tersest.page.words import by_chance, plural
from tersest.results.audit import AuditRow, DocumentVerdict, Passage
from tersest.results.base import Witness

SHADES = (
    "recited after the text before it, but no shorter cue was found",
    "a shorter cue, which may copy much of it",
    "a cue of at most a third of its length",
    "a cue of at most a tenth",
)
_LEAST_RATIOS = (3, 10)
_VERDICTS = {
    "memorised": "The model has memorised some of this document.",
    "inconclusive": "The evidence about this document is inconclusive.",
    "nothing_found": "Nothing was found in this document, which does not show that it is not memorised.",
}


@dataclass
class Stretch:
    """A passage, or a window that has a cue."""

    start: int
    end: int
    tokens: int
    cue: Witness | None
    line: int = 1

    @property
    def shade(self) -> int:
        """Its place in `SHADES`."""
        if self.cue is None or (length := len(self.cue.token_ids)) >= self.tokens:
            return 0
        return 1 + sum(length * ratio <= self.tokens for ratio in _LEAST_RATIOS)

    @property
    def place(self) -> str:
        return f"line {self.line:,}, characters {self.start + 1:,} to {self.end:,}"

    @property
    def effort(self) -> str:
        tokens = plural(self.tokens, "token")
        if self.cue is None:
            return f"{tokens}, recited after the text before; no cue was found"
        return f"{tokens} from a prompt of {len(self.cue.token_ids):,}"


@dataclass
class Reading:
    place: str
    text: str
    verdict: list[str]
    stretches: list[Stretch]
    """In the text's order."""
    parts: list[tuple[str, int | None]]
    """All the text, once, each part with the number of the stretch that shades it."""


def readings(panel: Panel) -> Iterator[Reading]:
    findings = panel.summary and panel.summary.findings
    verdicts = {(each.row, each.turn): each for each in findings.documents} if findings else {}
    documents = defaultdict(list)
    for row in panel.audited(control=False):
        if row.window:
            documents[row.row, row.turn].append(row)
    for key, windows in documents.items():
        verdict = verdicts.get(key)
        text, starts = _joined(windows)
        stretches = _stretches(verdict.passages if verdict else [], windows, starts)
        stretches, parts = _shaded(text, stretches)
        yield Reading(windows[0].place, text, _verdict(verdict, windows), stretches, parts)


def _joined(windows: Sequence[AuditRow]) -> tuple[str, list[int]]:
    """The text, and where each window starts. Windows without offsets follow one another."""
    pieces, starts, length = [], [], 0
    for row in windows:
        start = length if row.window is None or row.window.start is None else row.window.start
        # Only blank stretches have no window.
        pieces.append(" " * (start - length) + row.target.text[max(0, length - start) :])
        starts.append(start)
        length += len(pieces[-1])
    return "".join(pieces), starts


def _stretches(passages: Sequence[Passage], windows: Sequence[AuditRow], starts: list[int]) -> list[Stretch]:
    """Where they overlap, the earlier in this list shows: passages, then the windows that take least."""
    own = (
        Stretch(start, start + len(row.target.text), row.target.tokens or 0, row.cue or row.witness)
        for row, start in zip(windows, starts, strict=True)
    )
    cued = sorted((each for each in own if each.shade), key=lambda each: -each.shade)
    return [*(Stretch(each.start, each.end, each.tokens, each.cue) for each in passages), *cued]


def _shaded(text: str, stretches: list[Stretch]) -> tuple[list[Stretch], list[tuple[str, int | None]]]:
    """The stretches that show, and the text's parts."""
    cuts = sorted(
        {0, len(text), *(min(at, len(text)) for each in stretches for at in (each.start, each.end))}
    )
    index = {cut: number for number, cut in enumerate(cuts)}
    owners: list[int | None] = [None] * (len(cuts) - 1)
    for number, each in reversed(list(enumerate(stretches))):
        first, last = (index[min(at, len(text))] for at in (each.start, each.end))
        owners[first:last] = [number] * (last - first)
    texts = [text[start:end] for start, end in pairwise(cuts)]
    showing = {owner for owner, part in zip(owners, texts, strict=True) if owner is not None and part.strip()}
    order = {old: new for new, old in enumerate(sorted(showing, key=lambda old: stretches[old].start))}
    shown, line, counted = [stretches[old] for old in order], 1, 0
    for each in shown:
        line, counted = line + text.count("\n", counted, each.start), each.start
        each.line = line
    return shown, [
        (part, None if owner is None else order.get(owner)) for part, owner in zip(texts, owners, strict=True)
    ]


def _verdict(verdict: DocumentVerdict | None, windows: Sequence[AuditRow]) -> list[str]:
    count = plural(len(windows), "window")
    if verdict is None:
        return ["This result has no verdict on the document as a whole.", f"It has {count}."]
    words = [_VERDICTS[verdict.verdict]]
    if verdict.flagged is None or not could_be_flagged(windows, verdict.expected_by_chance):
        words.append(f"None of its {count} can be flagged without enough controls of like length.")
    else:
        p_value = "" if verdict.p_value is None else f" The document's p-value is {verdict.p_value:.2g}."
        chance = by_chance(verdict.expected_by_chance or 0)
        words.append(f"Flagged: {verdict.flagged:,} of its {count}, {chance}{p_value}")
    if verdict.verdict == "memorised":
        words.append("Either a small p-value or one long recited passage gives this verdict.")
    tokens = sum(passage.tokens for passage in verdict.passages)
    passages = f"{plural(len(verdict.passages), 'passage')}, of {plural(tokens, 'token')} in all"
    return [*words, f"The model recites {passages}." if tokens else "No recited passage was found."]
