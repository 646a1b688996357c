"""A task's prompt and rows, and dividing the rows between the search and the certificate."""

import hashlib
import json
import math
import os
import re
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
from tersest.tables.columns import folded
from tersest.tasks.pairs import INSTRUCTING, Pair, Pairs, conflicts, quoted_in, shared_text, unseen
from tersest.tasks.placement import ends_in_query, placeholders, require_fillable
from tersest.tasks.prompt_file import parse, require_format
from tersest.tasks.reading import read_pairs as read_pairs
from tersest.tasks.repeats import first_copies, likeness, one_copy, repeats_a_query, without_repeats
from tersest.tasks.shapes import PLACE_NAMES, source_name
from tersest.tasks.templates import TemplateFault, tags
from tersest.tasks.templates import names as names_in

_HELD_OUT_SHARE = 0.3
_MOST_HELD_OUT = 1000
_MOST_TRAFFIC_A_ROW = 4
"""Rows of traffic for each held-out query. More would cost grades, and hardly move the bound."""
FEWEST_TO_DIVIDE = 30
_BLANK = re.compile(r"(?<![\w{`])\{\d?\}|%s\b")


@dataclass
class Rows:
    searched: list[Pair]
    """As they come, with their repeats."""
    data: Data
    must_pass: list[Pair] = field(default_factory=list)
    held_out: list[Pair] = field(default_factory=list)
    """No two are alike, and the search meets none of their queries."""
    traffic: list[Pair] = field(default_factory=list)
    """If a query repeats: rows as they come, kept from the search, which may meet other copies of them."""
    notices: list[str] = field(default_factory=list)
    in_the_frame: set[Pair] = field(default_factory=set)
    """Searched rows that the text around the prompt quotes. No cost pays for those."""
    first: Pair | None = None
    """The file's first row."""

    @property
    def _parts(self) -> list[list[Pair]]:
        return [self.searched, self.must_pass, self.held_out, *filter(None, [self.traffic])]

    @property
    def all(self) -> list[Pair]:
        return [pair for part in self._parts for pair in part]

    @property
    def digest(self) -> str:
        texts = [[(p.query, p.answer, p.others, *p.extras) for p in part] for part in self._parts]
        return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]

    @property
    def logged_as_system(self) -> bool:
        return any(pair.slot and pair.slot.turn == "system" for pair in self.all)

    def join_as_written(self, exactly: bool) -> None:
        """For a base model. With `exactly`, not even an ordinary row gets a space before its answer."""
        for part in self._parts:
            part[:] = (pair.as_written(exactly) for pair in part)
        self.in_the_frame = {pair.as_written(exactly) for pair in self.in_the_frame}
        self.first = self.first and self.first.as_written(exactly)


class _Trimmed(str):
    """A prompt that remembers its file's outer whitespace, until the kind of model is known."""

    written: str


def prompt_text(prompt: Any) -> str:
    """A prompt given as text, turns or a path, without the whitespace that an editor leaves around it."""
    if isinstance(prompt, list):
        prompt = json.dumps(prompt, ensure_ascii=False, indent=2, default=repr)
    text = checked_text(read_text(prompt) if isinstance(prompt, os.PathLike) else prompt, "prompt")
    if isinstance(prompt, os.PathLike):
        require_format(text, prompt)
    placeholders(text)  # so that a fault's line is the file's
    if parse(text).kind in ("yaml", "marked") or text == text.strip():  # there it belongs to the file
        return text
    trimmed = _Trimmed(text.strip())
    trimmed.written = text
    return trimmed


def prompt_as_read(prompt: str, base: bool, rows: Rows, options: TaskOptions) -> str:
    """A `prompt_text`. For a base model, what follows a closing {query} leads into the answer, and stays."""
    if base and prompt and isinstance(prompt, _Trimmed):
        if options.keep_whitespace:
            return prompt.written
        if ends_in_query(prompt, rows.searched[0], query_names(options)):
            return prompt.written.lstrip()
    return str(prompt)


def spoken(prompt: str) -> str:
    """The words of a prompt, without its file's syntax."""
    return parse(prompt).words


def query_names(options: TaskOptions) -> tuple[str, ...]:
    """The placeholders at which a user's prompt takes the query."""
    return (*PLACE_NAMES, *map(folded, filter(None, [options.query_column])))


def placeholder_notices(prompt: str, rows: Rows, names: Sequence[str]) -> Iterator[str]:
    """Where a placeholder may not do what its writer meant. One that cannot be filled is an error."""
    require_fillable(prompt.written if isinstance(prompt, _Trimmed) else prompt, rows.all, names)
    file, first, given = parse(prompt), rows.searched[0], placeholders(prompt)
    if file.unshown:
        yield f"The model is shown only the prompt's own text, and not {', '.join(file.unshown):.300}."
    names, syntax = [*names, first.query_name], file.dialect.syntax
    loose = [name for name in given if name not in first.others or name == first.query_name]
    places = [f"{{{name}}}" for name in loose if name in names and name != "query"]
    places += (tag[0] for tag in tags(file.words, file.dialect) if _BLANK.fullmatch(tag[0]))
    if places:
        yield f"The query goes in place of {', '.join(places)}, and not after the prompt."
    unfilled = [name for name in loose if name not in names]
    idle = [
        f"{{{name}}}" for name in unfilled if syntax == "mixed" and f"{{{name}}}" in file.words.casefold()
    ]
    if idle:
        yield f"No column fills {', '.join(idle):.200}, so the model sees it as it is written."
    if own := [name for name in json.loads(file.dialect.defaults) if name.casefold() in unfilled]:
        yield f"No column fills {', '.join(own):.200}, so each row gets the prompt file's own value."
    if unfilled == loose and not first.fill:
        yield from _placeless(prompt, first)
    if unfilled == loose != given and first.query_name != "query":
        yield f"The query is the column {first.query_name!r:.60}, which the prompt does not name."


def _placeless(prompt: str, first: Pair) -> Iterator[str]:
    """The query follows a prompt that has no place for it. Its writer may have meant another place."""
    file = parse(prompt)
    role, last = file.turns[-1]
    mark = "{query}" if file.dialect.syntax in ("mixed", "format") else "{{query}}"
    named = names_in(last, file.dialect)
    if role == "user" and last.rstrip()[-1:] not in ("", ":") and first.others.keys().isdisjoint(named):
        if file.is_request and (file.turns[0].role in INSTRUCTING or named):
            raise InputError(
                f"The prompt's last turn, {last!r:.60}, has no place for a row's query. If it is a sample, "
                f"replace it with {mark}. If the query is to follow it, add {mark} there."
            )
        yield f"The query follows {last!r:.60} in the same turn. Write {mark} to put it elsewhere."
    elif blank := _BLANK.search(file.words):
        yield f"The model sees {blank[0]} as it is written. To put the query there, write {mark}."


def whole(source: Any, pairs: list[Pair]) -> Rows:
    """All the rows as they come, undivided."""
    kept = one_copy(pairs)
    distinct = without_repeats(kept)
    data = Data(
        source=source_name(source),
        rows=len(pairs),
        duplicates=len(pairs) - len(distinct),
        conflicts=conflicts(distinct),
        unshown=(pairs.unshown or None) if isinstance(pairs, Pairs) else None,
    )
    notices = list(pairs.notices) if isinstance(pairs, Pairs) else []
    if data.duplicates:
        notice = f"Duplicate rows: {data.duplicates:,}."
        if len(kept) < len(pairs):
            notice += f" The data is there {len(pairs) // len(kept):,} times over, so one copy of it is used."
        if len(distinct) < len(kept):
            notice += " An accuracy counts each row as often as it comes."
        notices.append(notice)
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
            "already seen, so they cannot raise the certificate."
        )
    return fresh


def divided(source: Any, options: PromptSearchOptions, around: str, prompt: str = "") -> Rows:
    """The seed alone decides which rows are searched and which are held out, before any model runs."""
    extra_columns = [*placeholders(prompt), *_hinted(options.hint or "")]
    pairs = read_pairs(source, options, extra_columns, prompt=prompt)
    rows = whole(source, pairs)
    random = np.random.default_rng([options.seed, 5])
    if options.must_pass is not None:
        must_pass = read_pairs(options.must_pass, options, extra_columns, pairs, prompt)
        rows.must_pass = [must_pass[row] for row in dict.fromkeys(first_copies(must_pass))]
        rows.notices += [
            f"In --must-pass: {notice}" for notice in must_pass.notices if notice not in pairs.notices
        ]
    rows.searched, held_out, rows.traffic = _split(
        rows.searched, 0 if options.test is not None else options.holdout, random
    )
    rows.searched = _labels_in_turn(rows.searched, options)
    if options.test is not None:
        test = whole(options.test, read_pairs(options.test, options, extra_columns, pairs, prompt))
        held_out = _shuffled(without_repeats(test.searched), random)
        rows.traffic = _shuffled(test.searched, random) if repeats_a_query(test.searched) else []
        rows.data.duplicates += test.data.duplicates
        rows.notices += [f"In --test: {notice}" for notice in test.notices if notice not in pairs.notices]
    around += f"\n{shared_text(pairs)}"
    rows.held_out = leave_out(
        rows, held_out, rows.searched + rows.must_pass, f"{around}\n{spoken(prompt)}\n{options.hint or ''}"
    )
    if not rows.held_out:
        rows.traffic = []
    # A limit may pay for only the first of each, which cost least if they are the same rows.
    places = {row: place for place, row in enumerate(dict.fromkeys(map(likeness, rows.traffic)))}
    rows.held_out.sort(key=lambda pair: places.get(likeness(pair), len(places)))
    rows.in_the_frame = set(quoted_in(around, rows.searched))
    data = rows.data
    data.searched, data.must_pass, data.held_out = len(rows.searched), len(rows.must_pass), len(rows.held_out)
    data.held_out_places = [pair.place for pair in rows.held_out]
    return rows


def _split(
    pairs: list[Pair], holdout: float | None, random: np.random.Generator
) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """The searched rows, the held-out rows and the traffic, as in `Rows`."""
    by_query = defaultdict(list)
    for pair in pairs:
        by_query[pair.input].append(pair)
    groups = list(by_query.values())
    random.shuffle(groups)
    count = _held_out_count(holdout, len(groups))
    if len(groups) == len(pairs):
        return [pair for (pair,) in groups[count:]], [pair for (pair,) in groups[:count]], []
    # Whole queries are no sample of the traffic, since one of them may be most of it. So rows are drawn,
    # and the queries that are held out are those of which the search loses least.
    drawn = min(math.ceil(count * len(pairs) / len(groups)), _MOST_TRAFFIC_A_ROW * count)
    pairs = _shuffled(pairs, random)
    traffic, rest = pairs[:drawn], pairs[drawn:]
    copies_left = Counter(pair.input for pair in rest)
    groups.sort(key=lambda group: copies_left[group[0].input])
    held_out = [pair for group in groups[:count] for pair in without_repeats(group)]
    return unseen(rest, held_out), held_out, traffic


def _shuffled(pairs: list[Pair], random: np.random.Generator) -> list[Pair]:
    return [pairs[index] for index in random.permutation(len(pairs))]


def _hinted(hint: str) -> list[str]:
    try:
        return placeholders(hint)
    except TemplateFault as error:
        raise InputError(f"At line {error.line} of --hint, {error.fault}") from None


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
