"""Hiding secrets in the texts that are shown beside them: prompts, outputs and a file's other columns."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tersest.results.audit import AuditResult, AuditRow, DocumentVerdict, Passage, Placed
from tersest.results.base import Record, Witness
from tersest.results.comparison import TextChange
from tersest.results.find import Near
from tersest.shown import cell_text
from tersest.tables.secrets import looks_secret, secret_spans

_Record = TypeVar("_Record", bound=Record)

_WITH_A_DIGIT, _LETTERS = 4, 5
"""So many characters of a secret in a row are hidden, whatever their case and separators."""
_WORD = re.compile(r"[^\s\"'=:,;<>]*\w")
_NUMBER = re.compile(r"\d(?:[ ().-]{0,2}\d){3,}")
HIDDEN = "****"
MASKED = (
    f"Keys, long numbers and addresses are shown as {HIDDEN}. --show-secrets shows them. "
    "JSON, the exports and the run hold them in full."
)


class Mask:
    """It also hides whatever else looks like a secret, since a model may give one that is not on the list."""

    def __init__(self, secrets: Iterable[str]) -> None:
        secrets = set(secrets)
        self._stretches = {stretch for secret in secrets for _, _, stretch in _stretches(secret)}
        self._odd = [
            secret for secret in secrets if 2 * sum(map(str.isalnum, secret)) < len(secret) + _LETTERS
        ]
        """Short ones, and those that are mostly symbols."""

    def __call__(self, text: str) -> str:
        spans = [(start, end) for start, end, stretch in _stretches(text) if stretch in self._stretches]
        spans += [word.span() for word in _WORD.finditer(text) if looks_secret(word[0])]
        spans += [number.span() for number in _NUMBER.finditer(text)]
        spans += [m.span() for odd in self._odd if odd in text for m in re.finditer(re.escape(odd), text)]
        return _hidden(text, [*spans, *secret_spans(text)])


def _hidden(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Each span grows to whole words."""
    shown, reached = [], -1
    for start, end in sorted(spans):
        while start > max(0, reached) and text[start - 1].isalnum():
            start -= 1
        while reached <= end < len(text) and text[end].isalnum():
            end += 1
        if start > reached:
            shown += [text[max(0, reached) : start], HIDDEN]
        reached = max(reached, end)
    return "".join(shown) + text[max(0, reached) :]


def _stretches(text: str) -> Iterator[tuple[int, int, str]]:
    places = [place for place, character in enumerate(text) if character.isalnum()]
    for size in (_WITH_A_DIGIT, _LETTERS):
        for first in range(len(places) - size + 1):
            stretch = "".join(text[place] for place in places[first : first + size]).casefold()
            if size == _LETTERS or not stretch.isalpha():
                yield places[first], places[first + size - 1] + 1, stretch


def for_showing(result: _Record) -> _Record:
    """An audit or one of its rows, with the secrets in its texts hidden, unless the user asked for them."""
    if not isinstance(result, AuditResult | AuditRow) or result._unmasked:
        return result
    masked: _Record = _masked(result, None)
    return masked if masked is result else masked.model_copy(update={"notices": [*result.notices, MASKED]})


def _masked(value: Any, mask: Mask | None) -> Any:
    """The value itself, if it holds no secret. `mask` knows those of the text that the value belongs to."""
    if isinstance(value, list):
        items = [_masked(each, mask) for each in value] if value and isinstance(value[0], Record) else value
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, Record):
        return value
    if isinstance(value, Passage):
        mask = _mask_for((value.prompt or "") + (value.output or ""), value.text)
    elif isinstance(value, AuditRow):
        mask = _mask_for(value.target.text, *map(cell_text, value.columns.values()))
    fields = vars(value)
    changes = {name: new for name, old in fields.items() if (new := _masked(old, mask)) is not old}
    changes |= {name: new for name, new in _own_texts(value, mask).items() if new != fields[name]}
    if not changes:
        return value
    masked = value.model_copy(update=changes)
    if isinstance(masked, AuditRow) and isinstance(value, AuditRow):
        masked._subject = value.subject
    return masked


def _own_texts(record: Record, mask: Mask | None) -> dict[str, Any]:
    """A search may have put any piece of a secret in its prompt, so that needs the stricter `mask`."""
    texts: dict[str, Any] = {}
    if isinstance(record, Witness | Near):
        hide = mask or _plainly
        texts = {"prompt": hide(record.prompt), "output": hide(record.output)}
        if isinstance(record, Witness) and texts["prompt"] != record.prompt:
            texts |= {"pieces": [], "needs": []}
    elif isinstance(record, Passage):
        prompt, output = record.prompt or "", record.output or ""
        texts = {
            "prompt": record.prompt and _plainly(prompt, after=output),
            "text": _plainly(record.text, before=f"{prompt} "),
            "output": record.output and _plainly(output, before=prompt),
        }
    elif isinstance(record, TextChange):
        texts = {"text": record.text and _plainly(record.text)}
    elif isinstance(record, AuditRow):
        texts = {"target": record.target.model_copy(update={"text": _plainly(record.target.text)})}
    if isinstance(record, Placed | DocumentVerdict):
        texts["columns"] = {name: _cell(value) for name, value in record.columns.items()}
    return texts


def _mask_for(*texts: str) -> Mask | None:
    secrets = [text[start:end] for text in texts for start, end in secret_spans(text)]
    return Mask(secrets) if secrets else None


def _cell(value: Any) -> Any:
    text = cell_text(value)
    return value if (shown := _plainly(text)) == text else shown


def _plainly(text: str, before: str = "", after: str = "") -> str:
    """A secret, or the label that marks it as one, may begin `before` the text or end `after` it."""
    spans = ((start - len(before), end - len(before)) for start, end in secret_spans(before + text + after))
    return _hidden(text, [(max(0, start), end) for start, end in spans if end > 0 and start < len(text)])
