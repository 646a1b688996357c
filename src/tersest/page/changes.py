"""What changed between two models, as blocks for the page and the terminal."""

from collections.abc import Iterator

from tersest.page.blocks import Block, Prose, Table
from tersest.page.entries import Panel, key_of, number_of
from tersest.page.words import percent, plural, points
from tersest.results.audit import AuditRow
from tersest.results.comparison import Fate, PairedShare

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
        ],
    )
    rows = {key_of(row): row for row in panel.audited(control=False)}
    for fate in ("hidden", "forgotten", "new"):
        texts = [text for text in change.texts if text.fate == fate and (text.row, text.window) in rows]
        body = [
            [
                number_of(row := rows[text.row, text.window]),
                _cue(text.cue_tokens_before),
                _cue(text.cue_tokens_after),
                _text(row),
            ]
            for text in texts[:_LISTED]
        ]
        if body:
            more = f" (the first {_LISTED} of {len(texts):,})" * (len(texts) > _LISTED)
            header = ["row", "cue before", "cue after", "text, and its cue afterwards"]
            yield Table(FATES[fate][0].capitalize() + more, header, body)


def _paired(name: str, share: PairedShare) -> str:
    return (
        f"{name}: {percent(share.before)} before and {percent(share.after)} after, a change of "
        f"{points(share.after - share.before)} points "
        f"(paired 95% interval {points(share.low)} to {points(share.high)})."
    )


def _cue(tokens: int | None) -> str:
    return "none found" if tokens is None else plural(tokens, "token")


def _text(row: AuditRow) -> str:
    text = row.target.text
    text = f'"{text[:_TEXT_CHARACTERS]}"' + "..." * (len(text) > _TEXT_CHARACTERS)
    return text + (f' <- "{row.cue.prompt}"' if row.cue else "")
