"""The CSV file."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from tersest.files import FilePath
from tersest.page.entries import (
    Panel,
    PanelEntry,
    Result,
    columns_once,
    in_order,
    panels_of,
    ratio_of,
)
from tersest.page.masking import HIDDEN
from tersest.page.wording.documents import own_passages
from tersest.page.wording.find import copied_by, readable_of
from tersest.results.audit import (
    AuditResult,
    AuditRow,
    BadRow,
    Compared,
    Context,
    DocumentVerdict,
    Measures,
    Passage,
    Placed,
)
from tersest.results.base import Witness
from tersest.results.find import FindResult
from tersest.results.shrink import ShrinkResult, TaskResult
from tersest.results.tasks import DiagnoseResult, LengthPoint, Tried
from tersest.shown import cell_text, visible

_ANSWER = ("discovery", "recall", "searched", "cue_ratio")
_SHARES = ("share_read", "share_recited", "share_extractable", "share_common")
_DOCUMENT_COLUMNS = (
    *("record", "document_verdict", "passages", *_SHARES, "kind", "chapter"),
    *("page", "end_page", "line", "end_line", "paragraph", "end_paragraph", "start", "end"),
    *("words", "own_words"),
)
_PLACE_COLUMNS = ("run", "source", "model", "control", "row", "turn", "place", "window", "windows")
_TEXT_COLUMNS = (
    *_PLACE_COLUMNS,
    *("text", "text_tokens"),
    *("verdict", "status", "lower", "upper", "ratio_lower", "ratio_upper"),
    *("readable", "readable_prompt", "readable_tokens", "readable_copied"),
    *("prompt", "prompt_token_ids", "output", "rho_needed", "bits", "copied"),
    *("flagged", "p_value", "near_prompt", "near_output", "near_distance"),
    *("match", "rho", "max_output", "weights", "model_tokens", "seconds", "ended", "notices", "error"),
    # The prefix leaves an input's `context` its name.
    *(f"audit_{name}" for name in (*_ANSWER, "cue", "cue_token_ids", "window_start", "window_end", "change")),
    *(f"audit_context_{name}" for name in Context.model_fields),
    *(f"audit_compared_{name}" for name in Compared.model_fields),
    *(f"measure_{name}" for name in Measures.model_fields),
)
_COLUMNS = (*_PLACE_COLUMNS, *_DOCUMENT_COLUMNS, *_TEXT_COLUMNS)
# Some spreadsheets take the full-width signs for the plain ones.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# A spreadsheet that expects another separator ignores our quotes, and starts a cell after it or a line break.
_FORMULA = re.compile(rf'^(?=\s*+{_SIGN})|(?<=[;|\t\n])(?=(?:[^\S\t\n]|")*+{_SIGN})')
_NEGATIVE_NUMBER = re.compile(r"-([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class InputColumn(NamedTuple):
    """A column of the user's file. It is renamed if it has the name of one of ours."""

    name: str


Record = dict[Any, object]
"""By column: a name, or an `InputColumn`."""


def write_csv(results: Sequence[Result], file: TextIO) -> None:
    """A record for each document and passage, and each row and model. `file` needs newline=""."""
    panels = panels_of(results)
    kind = {"record": "text"} if any(panel.documents for panel in panels) else {}

    def records() -> Iterator[Record]:
        for panel in panels:
            yield from _documents(panel)
        for entry in in_order(panels):
            theirs = {InputColumn(name): value for name, value in columns_once(entry.row).items()}
            yield {**kind, **_fields(entry, panels[entry.panel]), **_retired(entry.row), **theirs}

    write_records(records, file, _COLUMNS if kind else _TEXT_COLUMNS, always=("run",))


def passage_export(result: AuditResult, path: FilePath | None) -> Iterator[str]:
    """The lines of JSONL, or of CSV if the file's name asks for it."""
    if not os.fspath(path or "").lower().endswith(".csv"):
        yield from (line.to_json() for line in result.passage_lines())
        return
    records = [
        {"model": summary.model, "place": each.place, "turn": each.turn} | _passage(passage)
        for summary, each in result.documents()
        for passage in each.passages
    ]
    file = io.StringIO()
    write_records(lambda: records, file, _COLUMNS, always=("place", "text", "prompt", "output"))
    yield "\ufeff" + file.getvalue().removesuffix("\n")  # the mark tells a spreadsheet the encoding


def write_records(
    records: Callable[[], Iterable[Record]],
    file: TextIO,
    order: Sequence[str] = (),
    always: Sequence[str] = (),
) -> None:
    """A column that no record fills is left out. The records are made twice, so that none need be kept."""
    filled: dict[Any, None] = dict.fromkeys(always)
    for record in records():
        filled.update((key, None) for key, value in record.items() if value is not None and value != "")
    ours = [key for key in dict.fromkeys([*order, *filled]) if key in filled and isinstance(key, str)]
    theirs = [key for key in filled if isinstance(key, InputColumn)]
    writer = csv.writer(file)
    writer.writerow([*ours, *_headers((key.name for key in theirs), {*order, *ours})])
    writer.writerows([safe_cell(record.get(key)) for key in (*ours, *theirs)] for record in records())


def write_lengths(results: Sequence[TaskResult], file: TextIO) -> None:
    """One record for each prompt that a result on a data set shows."""
    records = []
    for run, result in enumerate(results, 1):
        for point in _prompts(result):
            values = {
                name: v["value"] if isinstance(v, dict) else v for name, v in point.model_dump().items()
            }
            own = {"run": run, "command": result.command, "model": result.space.model}
            records.append(own | values | _beside(point, result))
    write_records(lambda: records, file, ["run", *(records[0] if records else ())], always=("run",))


def _prompts(result: TaskResult) -> Sequence[LengthPoint | Tried]:
    if isinstance(result, DiagnoseResult):
        return result.points
    if isinstance(result, ShrinkResult):
        return [*result.by_length, *(result.grains or ())]
    return [*result.by_length, *filter(None, [result.without_nucleus])]


def _beside(point: LengthPoint | Tried, result: TaskResult) -> dict[str, object]:
    """What the baselines got on the searched rows, and whether this is the prompt to use."""
    if isinstance(result, DiagnoseResult):
        return {"majority_accuracy": result.majority.accuracy} if result.majority else {}
    fields: dict[str, object] = {}
    if result.recommended is not None:
        fields["recommended"] = result.recommended and point.prompt == result.prompt
    if point is getattr(result, "without_nucleus", None):
        fields["outside_nucleus"] = True
    for baseline in result.baselines or ():
        if change := baseline.searched:
            fields |= {f"{baseline.name}_rows": change.rows, f"{baseline.name}_accuracy": change.before}
    return fields


def _headers(names: Iterable[str], taken: set[str]) -> Iterator[str]:
    for header in map(safe_cell, names):
        while header in taken:
            header = f"input_{header}"
        taken.add(header)
        yield header


def safe_cell(value: object) -> str:
    text = visible(cell_text(value), keep="\n\t")
    return text if _NEGATIVE_NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def _fields(entry: PanelEntry, panel: Panel) -> dict[str, object]:
    row = entry.row
    fields: dict[str, object] = {
        "run": panel.run,
        "source": panel.source,
        "model": panel.model,
        "control": entry.control,
        "notices": "; ".join(row.notices),
        "audit_change": panel.fate(entry),
    }
    if isinstance(row, Placed):
        fields.update(row=row.row, turn=row.turn, place=row.place)
    if isinstance(row, BadRow):
        return fields | {"error": row.error}
    return fields | _search(row) | (_reading(row) if isinstance(row, AuditRow) else {})


def _documents(panel: Panel) -> Iterator[Record]:
    run = {"run": panel.run, "source": panel.source, "model": panel.model}
    for each in panel.documents:
        own = {**run, "row": each.row, "turn": each.turn, "place": each.place}
        figures = {name: getattr(each, name) for name in (*_SHARES, "words", "flagged", "p_value")}
        counts = {"passages": len(own_passages(each)), "text_tokens": each.tokens}
        figures |= {"audit_recall": each.recall, **_retired(each)}
        figures |= {f"audit_compared_{name}": value for name, value in each.compared or ()}
        theirs = {InputColumn(name): value for name, value in each.columns.items()}
        yield {**own, "record": "document", "document_verdict": each.verdict, **figures, **counts, **theirs}
        yield from ({**own, "record": "passage", **_passage(passage)} for passage in each.passages)
    places = {(each.row, each.turn): each.place for each in panel.documents}
    for change in panel.comparison.texts if panel.comparison else ():
        if change.text is not None:  # a forgotten passage has no record of its own under this model
            fields = change.model_dump(include={"row", "turn", "start", "end", "text"})
            place = places.get((change.row, change.turn))
            yield {**run, "record": "change", "place": place, **fields, "audit_change": change.fate}


def _passage(passage: Passage) -> Record:
    fields: Record = passage.model_dump(exclude={"tokens", "cue", "cue_space"})
    cue = {"audit_cue": passage.cue.prompt, "audit_cue_token_ids": _ids(passage.cue)} if passage.cue else {}
    return fields | {"text_tokens": passage.tokens, **cue}


def _ids(found: Witness) -> list[int] | None:
    """Those of a masked prompt would spell its secret."""
    return None if HIDDEN in found.prompt and not found.pieces else found.token_ids


def _search(row: FindResult) -> dict[str, object]:
    fields: dict[str, object] = {
        "text": row.target.text,
        "text_tokens": row.target.tokens,
        "status": row.status,
        "lower": row.lower,
        "upper": row.upper,
        "match": row.target.kind,
        "rho": row.space.rho,
        "max_output": row.space.max_output,
        "weights": row.space.weights,
        "model_tokens": row.spent.model_tokens,
        "seconds": row.spent.seconds,
        "ended": row.ended,
        "copied": row.copied,
        "readable": row.readable,
    }
    if readable := readable_of(row):
        fields.update(readable_prompt=readable.prompt, readable_tokens=len(readable.token_ids))
        fields.update(readable_copied=copied_by(row, readable))
    if ratio := ratio_of(row):
        fields.update(ratio_lower=_end(ratio.lower), ratio_upper=_end(ratio.upper))
    if witness := row.witness:
        fields.update(prompt=witness.prompt, prompt_token_ids=_ids(witness), output=witness.output)
        fields.update(rho_needed=witness.rho_needed, bits=witness.bits)
    return fields


def _reading(row: AuditRow) -> dict[str, object]:
    fields: dict[str, object] = {"verdict": row.verdict, "flagged": row.flagged, "p_value": row.p_value}
    if window := row.window:
        fields.update(window=window.number, windows=window.of)
        fields.update(audit_window_start=window.start, audit_window_end=window.end)
    fields |= {f"audit_{name}": getattr(row, name) for name in _ANSWER}
    fields |= {f"audit_context_{name}": value for name, value in row.context or ()}
    fields |= {f"audit_compared_{name}": value for name, value in row.compared or ()}
    fields |= {f"measure_{name}": value for name, value in row.measures or ()}
    if cue := row.cue:
        fields.update(audit_cue=cue.prompt, audit_cue_token_ids=_ids(cue))
        fields.update(audit_cue_ratio=_end(row.cue_ratio))
    if near := row.near:
        fields.update(near_prompt=near.prompt, near_output=near.output, near_distance=near.distance)
    return fields


def _retired(record: object) -> dict[str, object]:
    figures = record.retired if isinstance(record, AuditRow | DocumentVerdict) else None
    return {f"retired_{name.replace('.', '_')}": value for name, value in (figures or {}).items()}


def _end(ratio: float | None) -> float | str:
    return "unbounded" if ratio is None else ratio
