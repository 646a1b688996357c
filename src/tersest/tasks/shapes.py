"""Which columns of a table make the query, the answer and the rest of a row."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.options.tasks import TaskOptions
from tersest.shown import cell_text
from tersest.tables import Column, read_rows
from tersest.tables.columns import folded, listing, missing_column, position
from tersest.tables.rows import is_blank
from tersest.tasks.cells import is_chat, structure
from tersest.tasks.pairs import INSTRUCTION

PLACE_NAMES = ("query", "input", "question", "text", "sentence")
CHAT_NAMES = ("messages", "conversations", "conversation")
_QUERY_NAMES = (*PLACE_NAMES, "prompt", "source", "x")
_ANSWER_NAMES = ("answer", "output", "label", "target", "response", "completion", "expected", "y")
_RARER_ANSWER_NAMES = ("ideal", "answers", "answerkey", "gold", "canonical_solution")
_CHOICE_NAMES = ("choices", "options")


class Record(NamedTuple):
    place: str
    cells: Mapping[str, Any]
    """By their columns' names, in lower case."""
    fault: str | None


@dataclass(frozen=True)
class Shape:
    query: str
    answer: str | None
    instruction: bool
    """A column of that name goes before the query's."""
    choices: str | None
    earlier: tuple[str, ...]
    """Which of `system` and `history` hold turns."""
    named: tuple[str, ...]
    """The columns that placeholders take. The query's is one if it has no usual name."""
    query_name: str


def source_name(source: Any) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def answers_are_optional(options: TaskOptions) -> bool:
    return bool(options.behaviours) and not options.answer_column


def read_records(source: Any, options: TaskOptions, named: Sequence[str]) -> tuple[list[Record], Shape]:
    """`named` are the prompt's placeholders."""
    if isinstance(source, list | tuple):
        source = [_as_object(item) for item in source]
    query = Column("query", options.query_column, _QUERY_NAMES, "--query-column")
    answer = Column("answer", options.answer_column, _ANSWER_NAMES, "--answer-column")
    wider = [
        replace(query, usual=(*query.usual, *CHAT_NAMES, INSTRUCTION, *named), raw=True),
        replace(answer, usual=(*answer.usual, *_RARER_ANSWER_NAMES, *CHAT_NAMES), raw=True),
    ]
    if options.query_column:  # it may name a chat, which holds its own answer
        wider[1] = replace(wider[1], usual=(*wider[1].usual, options.query_column))
    rows = read_rows(source, wider, options.format, wider[:1] if answers_are_optional(options) else None)
    records = [
        Record(row.place, {folded(k): v for k, v in (row.cells or row.texts | row.others).items()}, row.fault)
        for row in rows
    ]
    return records, _Table(records, source_name(source) or "the input", named).shape(query, answer, options)


def _as_object(item: Any) -> Any:
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return dict(zip(("query", "answer"), item, strict=True)) if is_pair else item


class _Table:
    def __init__(self, records: Sequence[Record], origin: str, named: Sequence[str]) -> None:
        self._records, self._origin, self._named = [r for r in records if not r.fault], origin, named
        self._names = list(dict.fromkeys(name for record in self._records for name in record.cells))

    def shape(self, queries: Column, answers: Column, options: TaskOptions) -> Shape:
        optional = answers_are_optional(options)
        answer = self._answer(answers, folded(options.query_column or ""), optional)
        query = self._query(queries, answer)
        chat = query in CHAT_NAMES or any(map(is_chat, self._column(query)))
        if answer is None and not chat and not optional:
            raise InputError(missing_column(self._names, answers, self._origin))
        rest = [name for name in self._names if name not in (query, answer, "answer")]
        instructed = INSTRUCTION in (query, *rest) and not options.query_column and not chat
        # An ordinary table's column may be called system too.
        has_history = any(isinstance(cell, list | tuple) for cell in self._column("history"))
        earlier = ("system", "history") * (chat or instructed or has_history)
        joined = instructed and query != INSTRUCTION
        takes_both = joined and set(self._named) & {query, INSTRUCTION, *PLACE_NAMES} == {INSTRUCTION}
        query_name = INSTRUCTION if takes_both else query
        unusual = not (options.query_column or chat or instructed or query in _QUERY_NAMES)
        named = [name for name in rest if name in self._named and name != query_name] + [query] * unusual
        return Shape(
            query,
            answer,
            joined,
            next((name for name in _CHOICE_NAMES if name in rest), None),
            tuple(name for name in earlier if name in rest and name not in named),
            tuple(sorted(named)),
            query_name,
        )

    def _column(self, name: str) -> list[Any]:
        return [record.cells.get(name) for record in self._records]

    def _one(self, column: Column, taken: str | None) -> str:
        indices = [index for index, name in enumerate(self._names) if name == taken]
        return self._names[position(self._names, column, self._origin, indices)]

    def _answer(self, column: Column, query: str, optional: bool) -> str | None:
        usual = [name for name in column.usual if name in self._names and name != query]
        if optional and len(usual) > 1:
            return None
        if column.name or usual:
            return self._one(column, query)
        return next((name for name in _RARER_ANSWER_NAMES if name in self._names and name != query), None)

    def _query(self, column: Column, answer: str | None) -> str:
        if column.name:
            return self._one(column, answer)
        names = [name for name in self._names if name not in (answer, "answer")]
        usual = [name for name in column.usual if name in names]
        chats = [n for n in CHAT_NAMES if n in names and any(is_chat(structure(c)) for c in self._column(n))]
        if chats and (answer is None or usual in ([], ["source"])):
            return chats[0]
        if INSTRUCTION in names and "input" in names:
            return "input"
        if len(usual) > 1 and (asked := [name for name in usual if name in self._named]):
            return asked[0]
        if INSTRUCTION in names and not usual:
            return "context" if "context" in names and "context" not in self._named else INSTRUCTION
        candidates = [name for name in self._named if name in names and name not in _CHOICE_NAMES]
        if candidates and not usual and set(self._named).isdisjoint(PLACE_NAMES):
            return max(candidates, key=self._like_a_query)
        if not usual and (chat := [name for name in CHAT_NAMES if name in names]):
            raise InputError(
                f"The column {listing(chat[:1])} of {self._origin} does not hold lists of turns, each with "
                f'a "role" and a "content". Name the column of queries with {column.flag}.'
            )
        return self._one(column, answer)

    def _like_a_query(self, name: str) -> tuple[bool, bool, int, int]:
        cells = self._column(name)
        texts, is_text = list(map(cell_text, cells)), all(isinstance(cell, str) for cell in cells)
        return not any(map(is_blank, cells)), is_text, len(set(texts)), sum(map(len, texts))
