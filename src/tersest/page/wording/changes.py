"""What changed between two models, as blocks for the page and the terminal."""

from collections.abc import Iterator

from tersest.page.blocks import Block, Prose, Table
from tersest.page.entries import Panel, number_of
from tersest.page.wording.documents import where
from tersest.page.words import percent, plural, points, quoted
from tersest.results.comparison import Comparison, Fate, PairedShare, TextChange

FATES: dict[Fate, tuple[str, str]] = {
    "forgotten": ("forgotten", "it came out before, and now no sign of it was found, which is not a proof"),
    "hidden": ("only looks forgotten", "it is no longer completed, but a cue still gets it out"),
    "weakened": ("weakened", "it no longer comes out whole, but is still flagged or near verbatim"),
    "new": ("new", "it comes out only afterwards"),
    "kept": ("kept", "it comes out of both"),
    "absent": ("not got out", "neither model was seen to give it"),
}
_LISTED = 20
_TEXT_CHARACTERS = 60


def fate_lines(comparison: Comparison, fates: dict[Fate, tuple[str, str]]) -> list[str]:
    counts = comparison.counts
    return [f"{counts.get(fate, 0):,} {name}: {meaning}." for fate, (name, meaning) in fates.items()]


def paired(name: str, share: PairedShare) -> str:
    return (
        f"{name}: {percent(share.before)} before and {percent(share.after)} after, a change of "
        f"{points(share.after - share.before)} points "
        f"(paired 95% interval {points(share.low)} to {points(share.high)})."
    )


def change_blocks(panel: Panel) -> Iterator[Block]:
    if (change := panel.comparison) is None:
        return
    passages = sum(each.start is not None for each in change.texts)
    counts = {"text": len(change.texts) - passages, "passage": passages}
    over = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    yield Prose(
        f"From {change.before} to {change.after}, over {over}",
        [
            *fate_lines(change, FATES),
            paired("Passing the completion test", change.completed),
            paired("Passing it, or got out by a cue", change.extractable),
            "A cue is another prompt for a text: shorter than it, and with at most half of its words.",
        ],
    )
    for fate in ("hidden", "weakened", "forgotten", "new"):
        listed = [(name, each, text) for name, each, text in _described(panel, change) if each.fate == fate]
        body = [
            [name, _cue(each.cue_tokens_before), _cue(each.cue_tokens_after), text]
            for name, each, text in listed[:_LISTED]
        ]
        if body:
            more = f" (the first {_LISTED} of {len(listed):,})" if len(listed) > _LISTED else ""
            header = ["where", "cue before", "cue after", "text, and its cue afterwards"]
            yield Table(FATES[fate][0].capitalize() + more, header, body, clipped=False)


def _described(panel: Panel, comparison: Comparison) -> Iterator[tuple[str, TextChange, str]]:
    rows = {row.subject: row for row in reversed(panel.audited(control=False))}
    for subject, change in panel.changes.items():
        row = rows[subject]
        cues = (
            cue for cue in (row.cue, row.witness) if cue and len(cue.token_ids) == change.cue_tokens_after
        )
        cue = next((f" <- {quoted(cue.prompt)}" for cue in cues), "")
        yield number_of(row), change, _opening(row.target.text) + cue
    for change in comparison.texts:
        if change.location and change.text is not None:
            yield f"{change.place}, {where(change.location)}", change, _opening(change.text)


def _cue(tokens: int | None) -> str:
    return "none found" if tokens is None else plural(tokens, "token")


def _opening(text: str) -> str:
    return quoted(text[:_TEXT_CHARACTERS]) + ("..." if len(text) > _TEXT_CHARACTERS else "")
