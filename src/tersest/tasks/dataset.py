"""Reading pairs, and dividing them between the search and the certificate."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tersest.errors import InputError
from tersest.files import read_text
from tersest.options.base import checked_text
from tersest.options.tasks import PromptSearchOptions, TaskOptions
from tersest.results.tasks import Data
from tersest.shown import cell_text
from tersest.tables import Column, Row, read_rows
from tersest.tables.columns import folded
from tersest.tasks.pairs import Pair, conflicts, distinct, quoted_in, unseen
from tersest.tasks.placement import placeholders, require_fillable
from tersest.tasks.prompt_file import parse

_PLACE_NAMES = ("query", "input", "question", "text", "sentence")
_QUERY_NAMES = (*_PLACE_NAMES, "prompt", "source", "x")
_ANSWER_NAMES = ("answer", "output", "label", "target", "response", "completion", "expected", "y")
_HELD_OUT_SHARE = 0.3
_MOST_HELD_OUT = 1000
FEWEST_TO_DIVIDE = 30


@dataclass
class Rows:
    searched: list[Pair]
    data: Data
    must_pass: list[Pair] = field(default_factory=list)
    held_out: list[Pair] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    in_the_frame: set[Pair] = field(default_factory=set)
    """Searched rows that the text around the prompt quotes. No cost pays for those."""
    first: Pair | None = None
    """The file's first row."""

    @property
    def all(self) -> list[Pair]:
        return [*self.searched, *self.must_pass, *self.held_out]

    @property
    def digest(self) -> str:
        parts = (self.searched, self.must_pass, self.held_out)
        texts = [[(pair.query, pair.answer, pair.others) for pair in part] for part in parts]
        return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]


def read_pairs(source: Any, options: TaskOptions, extra_columns: Sequence[str] = ()) -> list[Pair]:
    """Every row, or an error that names the first bad one. It keeps those `extra_columns` that exist."""
    if isinstance(source, list | tuple):
        source = [_as_object(item) for item in source]
    answers = Column("answer", options.answer_column, _ANSWER_NAMES, "--answer-column")
    columns = [Column("query", options.query_column, _QUERY_NAMES, "--query-column"), answers]
    optional = bool(options.behaviours) and not options.answer_column
    rows = read_rows(source, columns, options.format, fewer=columns[:1] if optional else None)
    origin = _name(source) or "the input"
    if bad := [row for row in rows if row.fault]:
        more = f" Rows with such faults: {len(bad):,}." if len(bad) > 1 else ""
        raise InputError(f"At {bad[0].place} of {origin}, {bad[0].fault}. Mend or remove it.{more}")
    labels = {label.casefold(): label for label in options.choices or ()}
    return [
        _pair(row, f"{row.place} of {origin}", labels, extra_columns, options.keep_whitespace) for row in rows
    ]


def _as_object(item: Any) -> Any:
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return dict(zip(("query", "answer"), item, strict=True)) if is_pair else item


def _pair(
    row: Row, place: str, labels: dict[str, str], extra_columns: Sequence[str], keep_whitespace: bool
) -> Pair:
    query, answer = checked_text(row.texts["query"], f"query at {place}"), row.texts.get("answer")
    if answer is not None and not keep_whitespace:
        answer = answer.strip()
    if labels and (answer := labels.get((answer or "").strip().casefold())) is None:
        raise InputError(
            f"At {place}, the answer {row.texts['answer']!r:.60} is not among --choices "
            f"({', '.join(labels.values()):.200}). Add it there, or mend the row."
        )
    others = {
        folded(name): cell_text(value) for name, value in row.others.items() if folded(name) in extra_columns
    }
    others.pop("answer", None)
    values = {folded(n): v for n, v in row.others.items() if folded(n) in others and not isinstance(v, str)}
    query = query if keep_whitespace else query.strip()
    return Pair(query, answer, dict(sorted(others.items())), place, values)


def _name(source: Any) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def prompt_text(prompt: Any) -> str:
    """A prompt given as text, turns or a path, without the whitespace that an editor leaves around it."""
    if isinstance(prompt, list):
        prompt = json.dumps(prompt, ensure_ascii=False, indent=2, default=repr)
    text = checked_text(read_text(prompt) if isinstance(prompt, os.PathLike) else prompt, "prompt")
    placeholders(text)  # so that a fault's line is the file's
    return text if parse(text).kind == "yaml" else text.strip()  # in YAML it may be part of a turn


def spoken(prompt: str) -> str:
    """The words of a prompt, without its file's syntax."""
    return "\n".join(turn.content for turn in parse(prompt).turns)


def query_names(options: TaskOptions) -> tuple[str, ...]:
    """The placeholders at which a user's prompt takes the query."""
    return (*_PLACE_NAMES, *map(folded, filter(None, [options.query_column])))


def placeholder_notices(prompt: str, rows: Rows, names: Sequence[str]) -> Iterator[str]:
    """Where a placeholder may not do what its writer meant. One that cannot be filled is an error."""
    require_fillable(prompt, rows.all, names)
    names = [*names, rows.searched[0].query_name]
    loose = [name for name in placeholders(prompt) if name not in rows.searched[0].others]
    if guessed := ", ".join(f"{{{name}}}" for name in loose if name in names and name != "query"):
        yield f"The query goes in place of {guessed}, and not after the prompt."
    if idle := ", ".join(
        f"{{{name}}}" for name in loose if name not in names and f"{{{name}}}" in prompt.casefold()
    ):
        yield f"No column fills {idle:.200}, so the model sees it as it is written."


def whole(source: Any, pairs: list[Pair]) -> Rows:
    """All the distinct rows, undivided."""
    kept = distinct(pairs)
    data = Data(
        source=_name(source), rows=len(pairs), duplicates=len(pairs) - len(kept), conflicts=conflicts(kept)
    )
    notices = []
    if data.duplicates:
        notices.append(f"Duplicate rows: {data.duplicates:,}. Each distinct row counts once.")
    if data.conflicts:
        notices.append(f"Queries with more than one answer: {data.conflicts:,}.")
    return Rows(kept, data, notices=notices, first=kept[0])


def leave_out(rows: Rows, held_out: list[Pair], seen: list[Pair], fixed_text: str) -> list[Pair]:
    """The rows that are really new: not among those `seen`, nor worked as examples in `fixed_text`."""
    fresh = unseen(held_out, [*seen, *quoted_in(fixed_text, held_out)])
    rows.data.overlap = len(held_out) - len(fresh)
    if rows.data.overlap:
        rows.notices.append(
            f"Overlap: {rows.data.overlap:,} held-out rows have a query that the search or the prompt has "
            "already seen, so the certificate leaves them out."
        )
    return fresh


def divided(source: Any, options: PromptSearchOptions, around: str, prompt: str = "") -> Rows:
    """Rows that share a query stay on one side. The seed alone decides the sides, before any model runs."""
    extra_columns = placeholders(prompt)
    rows = whole(source, read_pairs(source, options, extra_columns))
    random = np.random.default_rng([options.seed, 5])
    if options.must_pass is not None:
        rows.must_pass = distinct(read_pairs(options.must_pass, options, extra_columns))
    groups = defaultdict(list)
    for pair in rows.searched:
        groups[pair.input].append(pair)
    shuffled = list(groups.values())
    random.shuffle(shuffled)
    count = 0 if options.test is not None else _held_out_count(options.holdout, len(shuffled))
    held_out = [pair for group in shuffled[:count] for pair in group]
    rows.searched = _labels_in_turn([pair for group in shuffled[count:] for pair in group], options)
    if options.test is not None:
        test = whole(options.test, read_pairs(options.test, options, extra_columns))
        held_out = [test.searched[index] for index in random.permutation(len(test.searched))]
        rows.data.duplicates += test.data.duplicates
        rows.notices += [f"In --test: {notice}" for notice in test.notices]
    rows.held_out = leave_out(
        rows, held_out, rows.searched + rows.must_pass, f"{around}\n{spoken(prompt)}\n{options.hint or ''}"
    )
    rows.in_the_frame = set(quoted_in(around, rows.searched))
    data = rows.data
    data.searched, data.must_pass, data.held_out = len(rows.searched), len(rows.must_pass), len(rows.held_out)
    data.held_out_places = [pair.place for pair in rows.held_out]
    return rows


def _held_out_count(asked: float | None, queries: int) -> int:
    if asked is None:
        return 0 if queries < FEWEST_TO_DIVIDE else min(round(_HELD_OUT_SHARE * queries), _MOST_HELD_OUT)
    count = round(asked * queries if asked < 1 else asked)
    if count >= queries:
        raise InputError(f"--holdout {asked:g} leaves none of the {queries:,} distinct queries to search on.")
    return count


def _labels_in_turn(pairs: list[Pair], options: TaskOptions) -> list[Pair]:
    """Spread each label evenly, so that the first few rows are a fair sample of all."""
    if not options.choices:
        return pairs
    sizes, met = Counter(pair.answer for pair in pairs), Counter[str | None]()

    def turn(pair: Pair) -> float:
        met[pair.answer] += 1
        return (met[pair.answer] - 0.5) / sizes[pair.answer]

    return sorted(pairs, key=turn)
