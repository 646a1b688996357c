"""From a table's records to pairs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.options.tasks import TaskOptions
from tersest.shown import cell_text
from tersest.tables.rows import Unusable, as_text, is_blank, json_safe
from tersest.tasks import own_choices
from tersest.tasks.cells import answers_in, chat_turns, history_turns, is_chat, label_text, structure
from tersest.tasks.own_choices import Offer, Unfitting
from tersest.tasks.pairs import INSTRUCTION, Pair
from tersest.tasks.prompt_file import Turn
from tersest.tasks.shapes import CHAT_NAMES, Record, answers_are_optional, read_records, source_name

_T = TypeVar("_T")
_EARLIER = ("system", "history")
_TRUTHS = {"true": ("yes", "1"), "false": ("no", "0")}


class Pairs(list[Pair]):
    """A source's rows, with what was assumed in reading them."""

    notices: Sequence[str] = ()
    reading: str | None = None
    """How its answers name their rows' choices."""


def read_pairs(
    source: Any, options: TaskOptions, extra_columns: Sequence[str] = (), like: Pairs | None = None
) -> Pairs:
    """Every row, or an error that names the first bad one. It keeps those `extra_columns` that exist.

    `like` are the task's main rows, which settle what a smaller file leaves open.
    """
    if isinstance(source, Pairs):  # an integration has read them, by its own tool's rules
        return source
    return _Reader(source, options, extra_columns, like or Pairs()).pairs()


class _Reader:
    def __init__(self, source: Any, options: TaskOptions, named: Sequence[str], like: Pairs) -> None:
        self._options, self._like, self._origin = options, like, source_name(source) or "the input"
        self._placeholders = named
        self._records, self._shape = read_records(source, options, named)
        self._notices: list[str] = []
        own = (*self._shape.named, self._shape.query_name)
        if lacking := [name for pair in like[:1] for name in pair.others if name not in own]:
            self._shape = replace(self._shape, named=tuple(sorted((*self._shape.named, *lacking))))
            self._notices.append(f"No row has the column {lacking[0]!r:.60}, so it counts as empty.")
        if answers_are_optional(options) and not any(map(self._has_answer, self._records)):
            self._shape = replace(self._shape, answer=None)

    def pairs(self) -> Pairs:
        pairs = Pairs(self._each(self._pair))
        if self._shape.choices:
            self._offer_choices(pairs, self._shape.choices)
        if self._options.choices and not pairs[0].listed:
            labels = {label.casefold(): label for label in self._options.choices}
            pairs[:] = (_labelled(pair, labels) for pair in pairs)
        if self._like and bool(self._like[0].choices) != bool(pairs[0].choices):
            raise InputError(f"Either {self._origin} and the data both give each row's choices, or neither.")
        pairs.notices = [*self._shape_notices(), *self._notices]
        return pairs

    def _each(self, make: Callable[[Record], _T]) -> list[_T]:
        made, faults = [], []
        for record in self._records:
            try:
                if record.fault:
                    raise Unusable(record.fault)
                made.append(make(record))
            except Unusable as fault:
                faults.append((record, str(fault)))
        if faults:
            more = f" Rows with such faults: {len(faults):,}." if len(faults) > 1 else ""
            raise InputError(self._blame(*faults[0]) + more)
        return made

    def _blame(self, record: Record, fault: str) -> str:
        return f"At {record.place} of {self._origin}, {fault}. Mend or remove it."

    def _answers(self, record: Record) -> list[str]:
        column = self._shape.answer
        if column is None:
            return []
        cell = record.cells.get(column)
        cell = structure(cell) if column in ("ideal", "answers") else cell
        return [label_text("answer", answer) for answer in answers_in(cell)]

    def _has_answer(self, record: Record) -> bool:
        try:
            return bool(self._answers(record))
        except Unusable:
            return False

    def _pair(self, record: Record) -> Pair:
        shape, cells, keep = self._shape, record.cells, self._options.keep_whitespace
        place, cell = f"{record.place} of {self._origin}", cells.get(shape.query)
        values = {name: json_safe(cells.get(name)) for name in shape.named}
        others, turns = {name: cell_text(value) for name, value in values.items()}, self._earlier(cells)
        lead = ""
        if shape.instruction and not is_blank(cells.get(INSTRUCTION)):
            lead = as_text(INSTRUCTION, cells[INSTRUCTION])
        if is_chat(chat := structure(cell) if shape.query in CHAT_NAMES else cell):
            before, query, answers = self._chat(chat_turns(chat), record)
            turns += before
        elif isinstance(cell, Mapping | list | tuple) and shape.query in self._placeholders:
            values[shape.query] = json_safe(cell)
            query, answers = cell_text(values[shape.query]), self._answers(record)
        else:
            query = "" if lead and is_blank(cell) else label_text("query", cell)
            answers = self._answers(record)
        if lead:
            lead = (lead if keep else lead.strip()) + "\n" * bool(query)
        written = (checked_text(lead + (query if keep else query.lstrip()), f"query at {place}"), *answers)
        if not keep:
            written = (written[0], *(answer.rstrip() for answer in answers))
        query, *answers = written if keep else [text.strip() for text in written]
        return Pair(
            query,
            answers[0] if answers else None,
            others,
            place,
            {name: value for name, value in values.items() if not isinstance(value, str)},
            shape.query_name,
            tuple((role, checked_text(text, f"{role} turn at {place}")) for role, text in turns),
            also=tuple(dict.fromkeys(answer for answer in answers if answer != answers[0])),
            added={INSTRUCTION: lead} if lead else {},
            written=written if keep or written != (query, *answers) else (),
        )

    def _earlier(self, cells: Mapping[str, Any]) -> list[Turn]:
        system, history = (cells.get(name) if name in self._shape.earlier else None for name in _EARLIER)
        opening = [] if is_blank(system) else [Turn("system", as_text("system text", system))]
        return opening + history_turns(structure(history))

    def _chat(self, turns: list[Turn], record: Record) -> tuple[list[Turn], str, list[str]]:
        """The earlier turns, the query and the answers."""
        options, replies = self._options, [i for i, turn in enumerate(turns) if turn.role == "assistant"]
        ends_in_reply = replies[-1:] == [len(turns) - 1]
        if ends_in_reply and self._shape.answer and self._shape.query not in CHAT_NAMES:
            raise Unusable("the chat ends in a turn of the assistant's, so it asks nothing")
        if ends_in_reply and options.answer_column:
            turns, answers = turns[:-1], self._answers(record)
        elif not ends_in_reply and (self._shape.answer or answers_are_optional(options)):
            answers = self._answers(record)
        elif replies:
            turns, answers = turns[: replies[-1]], [turns[replies[-1]].content]
        else:
            raise Unusable("the chat has no turn of the assistant's, and there is no column for the answer")
        if not turns or turns[-1].role == "assistant":
            raise Unusable("the chat has no turn of the user's just before its answer")
        return turns[:-1], turns[-1].content, answers

    def _offer_choices(self, pairs: Pairs, column: str) -> None:
        cells = [record.cells.get(column) for record in self._records]
        if all(is_blank(cell) or cell in ([], ()) for cell in cells):
            return
        # A table may have a column of that name for other ends.
        meant = column == "choices" and column not in self._shape.named
        try:
            offers = self._each(lambda record: own_choices.offer_in(record.cells.get(column)))
            self._offer(pairs, offers, column)
        except (InputError, Unfitting) as error:
            cause = str(error)
            if isinstance(error, Unfitting):
                cause = self._blame(self._records[error.row], cause)
            if meant and any(isinstance(structure(cell), list | tuple | dict) for cell in cells):
                raise InputError(cause) from None
            cause = cause.partition(" Mend or")[0]
            self._notices.append(f"The column {column!r} is not taken as each row's choices. {cause}")

    def _offer(self, pairs: Pairs, offers: list[Offer], column: str) -> None:
        options, right = self._options, [list[int]() for _ in pairs]
        reading = own_choices.TEXT
        if all(pair.answer is not None for pair in pairs):
            given = [pair.answers for pair in pairs]
            reading, right, rivals = own_choices.reading_of(offers, given, self._likeliest(offers, column))
            if rivals and reading != self._like.reading:
                self._notices.append(
                    f"Each answer is taken as {reading}, though {' or '.join(rivals)} would fit too. "
                    "If that is wrong, write the answers as letters."
                )
        offers = own_choices.marked(offers, reading, options.choices or ())
        graded = not (options.objective or options.match or options.within or options.behaviours)
        for row, (pair, offer) in enumerate(zip(pairs, offers, strict=True)):
            answers = list(dict.fromkeys(offer.labels[index] for index in right[row]))
            pairs[row] = replace(
                pair,
                query=f"{pair.query}\n{offer.listing}",
                answer=answers[0] if answers else None,
                also=tuple(answers[1:]),
                choices=tuple(dict.fromkeys(offer.labels)) * graded,
                listed=offer.texts,
                added={**pair.added, column: f"\n{offer.listing}"},
                values={**pair.values, **_as_offered(pair, column)},
                written=(),
            )
        pairs.reading = reading
        if not any(offer.marks for offer in offers) and reading != own_choices.TEXT and not self._like:
            self._notices.append(
                f"Each answer is {reading}, and the model is to reply with that choice's text. "
                "For a letter instead, add --choices A,B,C and so on."
            )

    def _likeliest(self, offers: Sequence[Offer], column: str) -> Iterator[str]:
        if self._like.reading:
            yield self._like.reading
        if any(offer.marks for offer in offers):
            yield own_choices.LETTER
        first = self._records[0].cells
        answer, choices = first.get(self._shape.answer or ""), structure(first.get(column))
        if type(answer) in (int, float) and all(isinstance(choice, str) for choice in choices):
            yield own_choices.FROM_0  # a choice would be written as the others are

    def _shape_notices(self) -> Iterator[str]:
        shape = self._shape
        if shape.instruction and shape.query != "input":
            yield f"The query is the column {INSTRUCTION!r}, then {shape.query!r}. See --query-column."
        if len(shape.named) > 1 and shape.query in shape.named:
            yield f"Of the columns that the prompt names, {shape.query!r} counts as the query."


def _as_offered(pair: Pair, column: str) -> dict[str, Any]:
    """A template loops over the choices even if a CSV holds them as text."""
    named = column in pair.others and column not in pair.values
    return {column: json_safe(structure(pair.others[column]))} if named else {}


def _labelled(pair: Pair, labels: Mapping[str, str]) -> Pair:
    given = [answer.strip().casefold() for answer in pair.answers]
    spellings = ([answer, *_TRUTHS.get(answer, ())] for answer in given)
    found = (next((labels[each] for each in own if each in labels), None) for own in spellings)
    if not (right := list(dict.fromkeys(filter(None, found)))):
        raise InputError(
            f"At {pair.place}, the answer {pair.answer!r:.60} is not among --choices "
            f"({', '.join(labels.values()):.200}). Add it there, or mend the row."
        )
    written = (pair.written[0], *right) if pair.written else ()
    return replace(pair, answer=right[0], also=tuple(right[1:]), written=written)
