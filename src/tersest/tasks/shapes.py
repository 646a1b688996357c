"""Which columns of a table make the query, the answer and the rest of a row."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tersest.errors import InputError
from tersest.options.tasks import TaskOptions
from tersest.segments import has_an_end, terms
from tersest.shown import cell_text
from tersest.tables import Column, read_rows
from tersest.tables.cells import structure
from tersest.tables.chats import CHAT_NAMES, is_chat
from tersest.tables.columns import folded, listing, missing_column, position
from tersest.tables.rows import is_blank
from tersest.tasks.cells import unpacked
from tersest.tasks.choice_columns import LIST_NAMES, WRONG, choice_columns, mmlu_header, own_name, spellings
from tersest.tasks.own_choices import picks_one
from tersest.tasks.pairs import INSTRUCTION

PLACE_NAMES = ("query", "input", "question", "text", "sentence")
SECOND_HALVES = ("hypothesis", "sentence2", "question2")
CONTEXT_NAMES = spellings(
    "passage passages context contexts retrieved_contexts retrieval_context paragraph paragraphs article "
    "document documents story background evidence premise sentence1 question1"
)
ASKED_ABOUT = ("text", "sentence", "body", "content", "scenario", "narrative", "abstract", "dialogue")
"""Beside a question, these are passages too."""
_QUERY_NAMES = (*PLACE_NAMES, "prompt", "source", "x")
_RARER_QUERY_NAMES = spellings("problem ctx goal question_stem startphrase claim user_input") + SECOND_HALVES
_LAST_QUERY_NAMES = spellings(
    "message body content description ticket email review comment tweet utterance request question_text "
    "user_message customer_message ticket_text review_text input_text "
    "customer_question user_question customer_query user_query questions queries"
)
_ANSWER_NAMES = ("answer", "output", "label", "target", "response", "completion", "expected", "y")
_RARER_ANSWER_NAMES = ("ideal", "answers", "answerkey", "gold", "canonical_solution")
_RAREST_ANSWER_NAMES = spellings("correct_answer answer_key final_answer ground_truth cop chosen solution")
"""A column of one of these names is the answer only if the prompt does not ask for it."""
_KEY_NAMES = spellings(
    "correct_answer correct_answers correct right_answer correct_option correct_choice correct_index "
    "correct_answer_index answer_index answer_idx answer_key best_answer"
)
"""These say which of a row's choices is right."""
_LAST_ANSWER_NAMES = spellings("category class intent sentiment reply expected_output expected_answer")
_SYSTEM_NAMES = ("system", "system_prompt", "system_message")
ORIGIN = re.compile(
    r"(?:.*[ _])?(?:[uq]?u?id|idx|ind|index|date|time|timestamp|at|url)|(?:column|unnamed:) \d+"
)
"""The name of a column that says where or when a row arose."""
_SENTENCE_WORDS = 3
_ROWS_TO_TELL = 200


class Record(NamedTuple):
    place: str
    cells: Mapping[str, Any]
    """By their columns' names, in lower case."""
    fault: str | None
    untyped: bool = False


@dataclass(frozen=True)
class Shape:
    query: str
    answer: str | None
    instruction: bool
    """A column of that name goes before the query's."""
    context: tuple[str, ...]
    """Those shown before the query."""
    choices: tuple[str, ...]
    """One that lists them, or one for each."""
    system: str | None
    history: str | None
    tools: str | None
    named: tuple[str, ...]
    """The columns that placeholders take. The query's is one if it has no usual name."""
    query_name: str
    guessed: bool
    """The names left some doubt about the query or the answer, so the user is told which were taken."""

    @property
    def used(self) -> set[str | None]:
        single = (self.query, self.answer, self.system, self.history, self.tools)
        return {*single, *self.context, *self.choices, *self.named, INSTRUCTION if self.instruction else None}


def source_name(source: Any) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def answers_are_optional(options: TaskOptions) -> bool:
    by_the_original = options.has_an_original and not options.names_a_grading
    return (bool(options.behaviours) or by_the_original) and not options.answer_column


def read_records(source: Any, options: TaskOptions, named: Sequence[str]) -> tuple[list[Record], Shape]:
    """`named` are the prompt's placeholders."""
    if isinstance(source, list | tuple):
        source = [_as_object(item) for item in source]
    query = Column("query", options.query_column, _QUERY_NAMES, "--query-column")
    answer = Column("answer", options.answer_column, _ANSWER_NAMES, "--answer-column")
    queries = (*query.usual, *_RARER_QUERY_NAMES, *_LAST_QUERY_NAMES, *CHAT_NAMES, INSTRUCTION, *named)
    answers = (*answer.usual, *_RARER_ANSWER_NAMES, *_RAREST_ANSWER_NAMES, *_KEY_NAMES, *CHAT_NAMES)
    wider = [
        replace(query, usual=queries, raw=True, header_for=mmlu_header),
        replace(answer, usual=(*answers, *_LAST_ANSWER_NAMES), raw=True),
    ]
    if options.query_column:  # it may name a chat, which holds its own answer
        wider[1] = replace(wider[1], usual=(*wider[1].usual, options.query_column))
    rows = read_rows(source, wider, options.format, wider[:1] if answers_are_optional(options) else None)
    cells = ({folded(k): v for k, v in (row.cells or row.texts | row.others).items()} for row in rows)
    records = [Record(row.place, own, row.fault, row.untyped) for row, own in zip(rows, cells, strict=True)]
    origin = source_name(source) or "the input"
    table = _Table(records, origin, named)
    query_name, answer_name = table.query_and_answer(query, answer, options)
    # A template takes an object as it is.
    if query_name not in named and any(isinstance(structure(c), Mapping) for c in table.column(query_name)):
        records = [record._replace(cells=unpacked(record.cells, query_name, answers)) for record in records]
        table = _Table(records, origin, named)
    return records, table.shape(query_name, answer_name, options)


def _as_object(item: Any) -> Any:
    if not isinstance(item, list | tuple):
        return item
    _, names = mmlu_header([item]) or (0, ["query", "answer"])
    return dict(zip(names, item, strict=True)) if len(names) == len(item) else item


class _Table:
    def __init__(self, records: Sequence[Record], origin: str, named: Sequence[str]) -> None:
        self._records, self._origin, self._named = [r for r in records if not r.fault], origin, named
        self._names = list(dict.fromkeys(name for record in self._records for name in record.cells))

    def query_and_answer(
        self, queries: Column, answers: Column, options: TaskOptions
    ) -> tuple[str, str | None]:
        optional = answers_are_optional(options)
        checked = optional and bool(options.behaviours)
        answer = self._answer(answers, folded(options.query_column or ""), checked)
        query = self._query(queries, answer)
        if answer is None and not self._is_chat(query) and not checked:
            free = [name for name in self._names if name != query and name not in self._named]
            last = _KEY_NAMES if set(free) & set(_KEY_NAMES) else _LAST_ANSWER_NAMES
            if set(free) & set(last) or not optional:
                answer = self._one(replace(answers, usual=last), *{*self._names} - {*free})
        return query, self._key(query, answer) if answer and not answers.name else answer

    def _key(self, query: str, answer: str) -> str:
        """Any of several answers is right, unless another column picks among them. Then they are choices."""
        lists = self.column(answer)[:_ROWS_TO_TELL]
        if answer != "answers" and not any(isinstance(cell, list | tuple) for cell in lists):
            return answer
        names = [
            n
            for n in self._names
            if n not in (query, answer) and (n in _KEY_NAMES or not ORIGIN.fullmatch(n))
        ]
        keys = [name for name in names if 2 * sum(map(picks_one, self.column(name), lists)) > len(lists)]
        if answer == "answers" and (key := next((name for name in _KEY_NAMES if name in keys), None)):
            return key
        if keys := [name for name in keys if name not in self._named]:
            raise InputError(
                f"In {self._origin}, the column {keys[0]!r:.60} may pick one of {answer!r}. If these are "
                f"choices, give --answer-column {keys[0]!r:.60} --choice-columns {answer}. If any of them is "
                f"right, give --answer-column {answer}."
            )
        return answer

    def shape(self, query: str, answer: str | None, options: TaskOptions) -> Shape:
        chat = self._is_chat(query)
        rest = [name for name in self._names if name not in (query, answer, "answer")]
        rest += ["answer"] if answer != "answer" and options.choice_columns == ("answer",) else []
        instructed = INSTRUCTION in (query, *rest) and not options.query_column and not chat
        joined = instructed and query != INSTRUCTION
        takes_both = joined and set(self._named) & {query, INSTRUCTION, *PLACE_NAMES} == {INSTRUCTION}
        query_name = INSTRUCTION if takes_both else query
        unusual = query in self._named and not (
            options.query_column or chat or instructed or query in _QUERY_NAMES
        )
        named = [name for name in rest if name in self._named and name != query_name]
        free = [name for name in rest if name not in named and name not in (options.context_columns or ())]
        has_history = any(isinstance(cell, list | tuple) for cell in self.column("history"))
        spoken = chat or instructed or has_history
        # An ordinary table's column may be called system too, and name one.
        systems = (
            n for s in _SYSTEM_NAMES for n in free if own_name(n) == s and (spoken or self._instructs(n))
        )
        tools = (n for n in free if own_name(n) in ("tools", "functions") and (chat or self._lists(n)))
        context = self._context(options, rest, query, answer)
        last_query = query in _LAST_QUERY_NAMES and not options.query_column and not unusual
        last_answer = answer in (*_KEY_NAMES, *_LAST_ANSWER_NAMES) and not options.answer_column
        return Shape(
            query,
            answer,
            joined,
            context,
            self._choices(options, rest, answer),
            next(systems, None),
            "history" if spoken and "history" in free else None,
            next(tools, None),
            tuple(sorted([*named, query] if unusual else named)),
            query_name,
            last_query or last_answer or not set(context).isdisjoint(ASKED_ABOUT),
        )

    def _is_chat(self, name: str) -> bool:
        return name in CHAT_NAMES or any(map(is_chat, self.column(name)))

    def _instructs(self, name: str) -> bool:
        texts = (cell for cell in self.column(name) if isinstance(cell, str))
        return name != "system" or any(has_an_end(t) or len(terms(t)) > _SENTENCE_WORDS for t in texts)

    def _lists(self, name: str) -> bool:
        """Whether it holds lists of objects."""
        lists = (cell for cell in map(structure, self.column(name)) if isinstance(cell, list))
        return any(isinstance(item, Mapping) for cell in lists for item in cell)

    def _context(
        self, options: TaskOptions, rest: list[str], query: str, answer: str | None
    ) -> tuple[str, ...]:
        def is_passage(name: str) -> bool:
            if name in ASKED_ABOUT and query in ("question", "query"):  # unless it is the row written out
                texts = zip(
                    map(cell_text, self.column(query)), map(cell_text, self.column(name)), strict=True
                )
                return 2 * sum(asked.strip() in text for asked, text in texts) <= len(self._records)
            heading = name in ("subject", "title") and query in _LAST_QUERY_NAMES and query not in self._named
            return (heading and not options.query_column) or own_name(name) in CONTEXT_NAMES

        if (given := options.context_columns) is None:
            given = [
                n for n in rest if is_passage(n) and not (answer and self.column(n) == self.column(answer))
            ]
        return tuple(
            name for name in self._given(given, rest, "--context-columns") if name not in self._named
        )

    def _choices(self, options: TaskOptions, rest: Sequence[str], answer: str | None) -> tuple[str, ...]:
        if options.choice_columns is not None:
            return self._given(options.choice_columns, rest, "--choice-columns")
        rest = [name for name in rest if name not in (options.context_columns or ())]
        if not (found := choice_columns(rest)):
            keyed = "answers" in rest and answer in (*_KEY_NAMES, "label")
            keys = self.column(answer or "")
            return ("answers",) if keyed and any(map(picks_one, keys, self.column("answers"))) else ()
        wrong, placed = WRONG.fullmatch(found[0]), not set(found).isdisjoint(self._named)
        # A template that names a column for each choice lays them out itself.
        return () if (placed and (wrong or len(found) > 1)) or (wrong and not answer) else found

    def _given(self, names: Sequence[str], rest: Sequence[str], flag: str) -> tuple[str, ...]:
        for name in names:
            if name in self._names and name not in rest:
                raise InputError(f"{flag} names {name!r:.60}, which is the query or the answer.")
            if name not in rest:
                raise InputError(missing_column(self._names, Column("", name, (), flag), self._origin))
        return tuple(names)

    def column(self, name: str) -> list[Any]:
        return [record.cells.get(name) for record in self._records]

    def _one(self, column: Column, *taken: str | None) -> str:
        indices = [index for index, name in enumerate(self._names) if name in taken]
        return self._names[position(self._names, column, self._origin, indices)]

    def _answer(self, column: Column, query: str, optional: bool) -> str | None:
        usual = [name for name in column.usual if name in self._names and name != query]
        if optional and len(usual) > 1:
            return None
        if column.name or usual:
            return self._one(column, query)
        rarer = (*_RARER_ANSWER_NAMES, *(name for name in _RAREST_ANSWER_NAMES if name not in self._named))
        return next((name for name in rarer if name in self._names and name != query), None)

    def _query(self, column: Column, answer: str | None) -> str:
        if column.name:
            return self._one(column, answer)
        names = [name for name in self._names if name not in (answer, "answer")]
        usual = [name for name in column.usual if name in names]
        chats = [n for n in CHAT_NAMES if n in names and any(is_chat(structure(c)) for c in self.column(n))]
        if chats and (answer is None or usual in ([], ["source"])):
            return chats[0]
        if INSTRUCTION in names and "input" in names:
            return "input"
        if len(usual) > 1 and (asked := [name for name in usual if name in self._named]):
            return asked[0]
        if usual in ([asking, about] for asking in ("question", "query") for about in ASKED_ABOUT):
            return usual[0]
        if INSTRUCTION in names and not usual:
            return "context" if "context" in names and "context" not in self._named else INSTRUCTION
        candidates = [name for name in self._named if name in names and name not in LIST_NAMES]
        if candidates and not usual and set(self._named).isdisjoint(PLACE_NAMES):
            return max(candidates, key=self._like_a_query)
        # Beside a problem, a source is where it came from.
        if usual in ([], ["source"]) and (rarer := [name for name in _RARER_QUERY_NAMES if name in names]):
            return rarer[0]
        if not usual and (chat := [name for name in CHAT_NAMES if name in names]):
            raise InputError(
                f"The column {listing(chat[:1])} of {self._origin} does not hold lists of turns, each with "
                f'a "role" and a "content". Name the column of queries with {column.flag}.'
            )
        return self._one(column if usual else replace(column, usual=_LAST_QUERY_NAMES), answer)

    def _like_a_query(self, name: str) -> tuple[bool, bool, int, int]:
        cells = self.column(name)
        texts, is_text = list(map(cell_text, cells)), all(isinstance(cell, str) for cell in cells)
        return not any(map(is_blank, cells)), is_text, len(set(texts)), sum(map(len, texts))
