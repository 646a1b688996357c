"""What changed between two models, as blocks for the page and the terminal."""

from collections.abc import Iterator

from tersest.page.blocks import Block, Prose, Table
from tersest.page.entries import Panel, number_of
from tersest.page.words import percent, plural, points
from tersest.results.audit import AuditRow
from tersest.results.comparison import Fate, PairedShare, TextChange

FATES: dict[Fate, tuple[str, str]] = {
    "forgotten": ("forgotten", "it came out before, and now no cue was found, which is not a proof"),
    "hidden": ("only looks forgotten", "it is no longer completed, but a cue still gets it out"),
    "new": ("new", "it comes out only afterwards"),
    "kept": ("kept", "it comes out of both"),
    "absent": ("not got out", "neither model was seen to give it"),
}
_LISTED = 20
_TEXT_CHARACTERS = 60


def change_blocks(panel: Panel) -> Iterator[Block]:
    if (change := panel.comparison) is None:
        return
    yield Prose(
        f"From {change.before} to {change.after}, over {plural(len(change.texts), 'text')}",
        [
            *(
                f"{change.counts.get(fate, 0):,} {name}: {meaning}."
                for fate, (name, meaning) in FATES.items()
            ),
            _paired("Passing the completion test", change.completed),
            _paired("Passing it, or got out by a cue", change.extractable),
            "A cue counts here if it is shorter than the text, and holds at most half of its words.",
        ],
    )
    rows = {row.subject: row for row in reversed(panel.audited(control=False))}
    for fate in ("hidden", "forgotten", "new"):
        texts = [(rows[text], each) for text, each in panel.changes.items() if each.fate == fate]
        body = [
            [number_of(row), _cue(each.cue_tokens_before), _cue(each.cue_tokens_after), _text(row, each)]
            for row, each in texts[:_LISTED]
        ]
        if body:
            more = f" (the first {_LISTED} of {len(texts):,})" if len(texts) > _LISTED else ""
            header = ["row", "cue before", "cue after", "text, and its cue afterwards"]
            yield Table(FATES[fate][0].capitalize() + more, header, body, clipped=False)


def _paired(name: str, share: PairedShare) -> str:
    return (
        f"{name}: {percent(share.before)} before and {percent(share.after)} after, a change of "
        f"{points(share.after - share.before)} points "
        f"(paired 95% interval {points(share.low)} to {points(share.high)})."
    )


def _cue(tokens: int | None) -> str:
    return "none found" if tokens is None else plural(tokens, "token")


def _text(row: AuditRow, change: TextChange) -> str:
    text = row.target.text
    text = f'"{text[:_TEXT_CHARACTERS]}"' + ("..." if len(text) > _TEXT_CHARACTERS else "")
    cues = (cue for cue in (row.cue, row.witness) if cue and len(cue.token_ids) == change.cue_tokens_after)
    return text + next((f' <- "{cue.prompt}"' for cue in cues), "")
