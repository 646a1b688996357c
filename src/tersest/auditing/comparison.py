"""What became of each text from one model to another, read from finished audits."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from tersest.bounds import paired_interval
from tersest.results.audit import AuditResult, AuditRow
from tersest.results.comparison import Comparison, Fate, PairedShare, TextChange
from tersest.segments import copied_share

MOST_COPIED = 0.5
"""The share of a text's words that a cue may hold. With more, it mostly copies the text."""

_Rows = dict[tuple[str, str | None], AuditRow]
"""By their `subject`."""


class _Outcome(NamedTuple):
    completed: bool
    cue_tokens: int | None

    @property
    def extractable(self) -> bool:
        return self.completed or self.cue_tokens is not None


def comparisons(audits: Sequence[AuditResult]) -> list[Comparison]:
    """Of the first model with each later one that has a text in common with it."""
    uses = Counter(each.model for audit in audits for each in audit.summaries)
    models = [
        (f"{each.model} (run {run})" if uses[each.model] > 1 else each.model, _by_text(audit, each.model))
        for run, audit in enumerate(audits, 1)
        for each in audit.summaries
    ]
    return list(filter(None, (_compare(*models[0], *later) for later in models[1:])))


def _by_text(audit: AuditResult, model: str) -> _Rows:
    """Each text once. A search that was interrupted says too little to call one forgotten."""
    rows: _Rows = {}
    for row in audit.rows:
        if not isinstance(row, AuditRow) or (row.searched and row.ended == "interrupted"):
            continue
        if row.space.model == model:
            rows.setdefault(row.subject, row)
    return rows


def _compare(before: str, earlier: _Rows, after: str, later: _Rows) -> Comparison | None:
    texts, pairs = [], []
    for text, row in earlier.items():
        if text in later and (pair := _outcomes(row, later[text])):
            pairs.append(pair)
            texts.append(
                TextChange(
                    row=row.row,
                    turn=row.turn,
                    window=row.window.number if row.window else None,
                    fate=_fate(*pair),
                    cue_tokens_before=pair[0].cue_tokens,
                    cue_tokens_after=pair[1].cue_tokens,
                )
            )
    if not pairs:
        return None
    counts = Counter(text.fate for text in texts)
    return Comparison(
        before=before,
        after=after,
        texts=texts,
        counts={fate: counts[fate] for fate in get_args(Fate)},
        completed=_paired([(was.completed, now.completed) for was, now in pairs]),
        extractable=_paired([(was.extractable, now.extractable) for was, now in pairs]),
    )


def _outcomes(before: AuditRow, after: AuditRow) -> tuple[_Outcome, _Outcome] | None:
    """By a completion test that both rows took, if there is one."""
    if before.searched and not after.searched and not (after.measures and after.measures.extracted):
        return None  # only a search could tell a forgotten window from a hidden one
    if not (before.measures and after.measures) or _has_context(before) != _has_context(after):
        return None
    was, now = before.measures.extracted, after.measures.extracted
    return _Outcome(was, cue_tokens(before)), _Outcome(now, cue_tokens(after))


def _has_context(row: AuditRow) -> bool:
    return bool(row.context and row.context.tokens)


def cue_tokens(row: AuditRow) -> int | None:
    """Of the shortest prompt found that is shorter than the text, and does not mostly copy it."""
    found = filter(None, [row.cue, row.witness])
    lengths = (
        len(cue.token_ids) for cue in found if copied_share(row.target.text, cue.prompt) <= MOST_COPIED
    )
    return min((length for length in lengths if length < (row.target.tokens or 0)), default=None)


def _fate(before: _Outcome, after: _Outcome) -> Fate:
    if not before.extractable:
        return "new" if after.extractable else "absent"
    if not after.extractable:
        return "forgotten"
    return "hidden" if before.completed and not after.completed else "kept"


def _paired(passes: list[tuple[bool, bool]]) -> PairedShare:
    before, after = (sum(column) / len(passes) for column in zip(*passes, strict=True))
    low, high = paired_interval(passes.count((False, True)), passes.count((True, False)), len(passes))
    return PairedShare(before=before, after=after, low=low, high=high)
