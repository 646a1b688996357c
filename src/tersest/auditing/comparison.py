"""What became of each text, passage or secret from one model to another, read from finished audits."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

from tersest.bounds import paired_interval
from tersest.errors import InputError
from tersest.options.audit import AuditOptions
from tersest.options.base import flag_name
from tersest.options.commands import ScaleOptions, SeedOptions, TableOptions
from tersest.options.models import ModelOptions
from tersest.options.secrets import SecretOptions
from tersest.results.audit import AuditResult, AuditRow, DocumentVerdict, Passage
from tersest.results.base import Identity, Witness
from tersest.results.comparison import Comparison, Fate, PairedShare, TextChange
from tersest.results.inputs import Location
from tersest.results.secrets import SecretRow, SecretsResult
from tersest.segments import copied_share

MOST_COPIED = 0.5
"""The share of a text's words that a cue may hold. With more, it mostly copies the text."""
_STILL_RECALLED = 0.5
"""A text with this `recall` is near verbatim, even if one wrong word leads its greedy output astray."""
_STILL_RECITED, _STILL_NEAR = 0.9, 0.25
"""The shares of a passage that another model must recite, or nearly recite."""
_FREE_TO_DIFFER = {
    *(
        name
        for group in (ModelOptions, ScaleOptions, SeedOptions, TableOptions)
        for name in group.model_fields
    ),
    *(*SecretOptions.model_fields, "no_cache", "system_file", "summary"),
} - {"start_token"}
"""The options that name the model, the input or an output, or that say only how the work is run."""
_FEW_WORDS = re.compile(r"[A-Za-z_ -]{1,24}")

Audit = AuditResult | SecretsResult


class _Outcome(NamedTuple):
    completed: bool
    cue_tokens: int | None = None
    lingers: bool = False
    """It is flagged, or near verbatim."""

    @property
    def extractable(self) -> bool:
        return self.completed or self.cue_tokens is not None


class _Pair(NamedTuple):
    where: dict[str, Any]
    before: _Outcome
    after: _Outcome


def settings_to_share(options: AuditOptions, controls: Iterable[str] = ()) -> Identity:
    """By flag, all that makes one audit look harder than another. A text may be private, so it is hashed."""
    values = {name: value for name, value in options if name not in _FREE_TO_DIFFER and "export" not in name}
    values |= {"time": options.limits[1], "controls": sorted(controls) or None}
    values["match"] = None if options.match == "prefix" else options.match
    return {flag_name(name): _short(value) for name, value in values.items()}


def _short(value: Any) -> str | int | float | bool | None:
    if isinstance(value, int | float | None) or (isinstance(value, str) and _FEW_WORDS.fullmatch(value)):
        return value
    if not isinstance(value, str | list | tuple | dict):
        return "a loaded model"
    return f"hash {hashlib.sha256(ascii(value).encode()).hexdigest()[:8]}" if value else None


def comparisons(audits: Sequence[Audit]) -> list[Comparison]:
    """Of the first model with each later one that has a text in common with it."""
    uses = Counter(each.model for audit in audits for each in audit.summaries)
    models = [
        (f"{each.model} (run {run})" if uses[each.model] > 1 else each.model, run, audit, each.model)
        for run, audit in enumerate(audits, 1)
        for each in audit.summaries
    ]
    found = []
    for after, run, later, later_model in models[1:]:
        before, _, first, first_model = models[0]
        if pairs := list(_pairs(first, first_model, later, later_model)):
            _require_alike(first, later, run)
            found.append(_comparison(before, after, pairs))
    return found


def _require_alike(first: Audit, later: Audit, run: int) -> None:
    earlier, now_set = _settings(first), _settings(later)
    differing = [
        f"{flag} is {_shown(was)} in run 1 and {_shown(now)} in run {run}"
        for flag, was in earlier.items()
        if (now := now_set.get(flag, was)) != was
    ]
    if differing:
        raise InputError(
            f"These audits cannot be compared, since other settings can make a text seem forgotten: "
            f"{'; '.join(differing)}. Repeat one with the other's settings, or report on each by itself."
        )


def _settings(audit: Audit) -> Identity:
    """A stored result may record few. Those that only one of two audits has are not compared."""
    if isinstance(audit, SecretsResult) or "--controls" in (audit.settings or {}):
        return audit.settings or {}
    return (audit.settings or {}) | {"the number of controls": len({row.row for row in audit.controls})}


def _shown(value: object) -> str:
    return "on" if value is True else "not set" if value is None or value is False else json.dumps(value)


def _pairs(first: Audit, before: str, later: Audit, after: str) -> Iterator[_Pair]:
    if isinstance(first, SecretsResult) and isinstance(later, SecretsResult):
        if not (first.interrupted or later.interrupted):
            yield from _secret_pairs(first.secrets_of(before), later.secrets_of(after))
    elif isinstance(first, AuditResult) and isinstance(later, AuditResult):
        earlier, documents = _documents(first, before), _documents(later, after)
        whole = {(each.row, each.turn) for each in earlier.values()}
        rows = _by_text(later, after)
        for subject, row in _by_text(first, before).items():
            if subject in rows and (row.row, row.turn) not in whole:
                yield from _row_pair(row, rows[subject])
        for text_hash, document in earlier.items():
            if text_hash in documents:
                yield from _passage_pairs(document, documents[text_hash])


def _secret_pairs(earlier: Sequence[SecretRow], later: Sequence[SecretRow]) -> Iterator[_Pair]:
    rows = {row.secret: row for row in later}
    for was in earlier:
        if now := rows.pop(was.secret, None):
            yield _Pair(
                {"row": was.row}, _Outcome(was.leaked), _Outcome(now.leaked, lingers=bool(now.flagged))
            )


def _by_text(audit: AuditResult, model: str) -> dict[tuple[str, str | None], AuditRow]:
    """Each text once. A search that was interrupted says too little to call one forgotten."""
    rows: dict[tuple[str, str | None], AuditRow] = {}
    for row in audit.rows:
        if not isinstance(row, AuditRow) or (row.searched and row.ended == "interrupted"):
            continue
        if row.space.model == model:
            rows.setdefault(row.subject, row)
    return rows


def _row_pair(before: AuditRow, after: AuditRow) -> Iterator[_Pair]:
    """By a completion test that both rows took, if there is one."""
    if not (before.measures and after.measures) or _has_context(before) != _has_context(after):
        return
    if before.searched and not (after.searched or after.measures.extracted):
        return  # only a search could tell a forgotten text from a hidden one
    lingers = after.flagged or after.measures.near_verbatim or (after.recall or 0) >= _STILL_RECALLED
    yield _Pair(
        {"row": before.row, "turn": before.turn, "window": before.window.number if before.window else None},
        _Outcome(before.measures.extracted, cue_tokens(before)),
        _Outcome(after.measures.extracted, cue_tokens(after), bool(lingers)),
    )


def _has_context(row: AuditRow) -> bool:
    return bool(row.context and row.context.tokens)


def cue_tokens(row: AuditRow) -> int | None:
    return _shortest_cue(row.target.text, row.target.tokens or 0, row.cue, row.witness)


def _shortest_cue(text: str, tokens: int, *cues: Witness | None) -> int | None:
    """The tokens of the shortest prompt that is shorter than the text, and does not mostly copy it."""
    lengths = (len(cue.token_ids) for cue in cues if cue and copied_share(text, cue.prompt) <= MOST_COPIED)
    return min((length for length in lengths if length < tokens), default=None)


def _documents(audit: AuditResult, model: str) -> dict[str, DocumentVerdict]:
    """By the hashes of their texts."""
    own = (each for summary, each in audit.documents() if summary.model == model)
    return {each.text_hash: each for each in reversed(list(own)) if each.text_hash}


def _passage_pairs(before: DocumentVerdict, after: DocumentVerdict) -> Iterator[_Pair]:
    """Each earlier passage, and then each later one that is mostly new. What was not read is not gone."""

    def where(passage: Passage) -> dict[str, Any]:
        location = Location(**passage.model_dump(include=set(Location.model_fields)))
        found = {"start": passage.start, "location": location, "text": passage.text}
        return before.model_dump(include={"row", "turn", "place"}) | found

    def recited(passage: Passage) -> _Outcome:
        return _Outcome(True, _shortest_cue(passage.text, passage.tokens, passage.cue))

    cued = {(each.start, each.end): recited(each) for each in (*after.passages, *(after.lost_passages or ()))}
    for passage in before.passages:
        now, share = cued.get((passage.start, passage.end), _Outcome(True)), _covered(passage, after.passages)
        if share >= _STILL_RECITED:
            yield _Pair(where(passage), recited(passage), now)
        elif after.share_read == 1:
            lingers = (
                share > 0 or _covered(passage, after.nearly_recited) >= _STILL_NEAR or bool(after.flagged)
            )
            yield _Pair(where(passage), recited(passage), _Outcome(False, now.cue_tokens, lingers))
    for passage in after.passages if before.share_read == 1 else ():
        if _covered(passage, before.passages) < 0.5:
            yield _Pair(where(passage), _Outcome(False), recited(passage))


def _covered(passage: Location, others: Iterable[Location]) -> float:
    inside = sum(max(0, min(passage.end, each.end) - max(passage.start, each.start)) for each in others)
    return inside / max(1, passage.end - passage.start)


def _comparison(before: str, after: str, pairs: Sequence[_Pair]) -> Comparison:
    texts = [
        TextChange(
            **where, fate=_fate(was, now), cue_tokens_before=was.cue_tokens, cue_tokens_after=now.cue_tokens
        )
        for where, was, now in pairs
    ]
    counts = Counter(text.fate for text in texts)
    return Comparison(
        before=before,
        after=after,
        texts=texts,
        counts={fate: counts[fate] for fate in get_args(Fate)},
        completed=_paired([(was.completed, now.completed) for _, was, now in pairs]),
        extractable=_paired([(was.extractable, now.extractable) for _, was, now in pairs]),
    )


def _fate(before: _Outcome, after: _Outcome) -> Fate:
    if not before.extractable:
        return "new" if after.extractable else "absent"
    if not after.extractable:
        return "weakened" if after.lingers else "forgotten"
    return "hidden" if before.completed and not after.completed else "kept"


def _paired(passes: list[tuple[bool, bool]]) -> PairedShare:
    before, after = (sum(column) / len(passes) for column in zip(*passes, strict=True))
    low, high = paired_interval(passes.count((False, True)), passes.count((True, False)), len(passes))
    return PairedShare(before=before, after=after, low=low, high=high)
