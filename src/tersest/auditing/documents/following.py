"""A model's way along a section's words: in the file's layout, or in the one that the model prefers."""

import math
from bisect import bisect_left
from codecs import getincrementaldecoder
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tersest.auditing.documents.layout import Lettering, Place, flattened, letters_of
from tersest.auditing.reading import TOP_K
from tersest.errors import ModelError
from tersest.models.base import Model, Tokens
from tersest.models.reductions import Reduction, T, indices, largest, log_totals
from tersest.models.transfers import received
from tersest.prompts.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

_STRIDE = 28
"""Letters after which the paths are compared."""
_STYLES = (None, "", "    ")
"""Paragraphs on one line, or wrapped with this indent until the model prefers another."""
_WIDTH, _WIDEST = 74, 82
_TRIAL = 600
"""Letters after which only the best style goes on."""
_PATHS, _TURNS, _MOST_TURNS = 3, 4, 24
"""Paths of a style in a pass, and passes in a stride: as a rule, and if no path has got through."""
_NEAR_TIE = 0.1
_BEHIND, _UNLIKELY = 8.0, 4.0
"""Nats by which a path may trail the best, and a token the guess."""


class Step(NamedTuple):
    token: int
    letters: int
    """How many of the section's have been read, with this token's."""
    favourite: int | None
    """The model's first choice in its place. It has none for the first token of a sequence."""
    sampled: float
    """The token's log probability among the likeliest TOP_K, or minus infinity."""
    is_clear: bool = True
    """False at a near tie, which another machine may decide otherwise, and which is slow to replay."""

    @property
    def won(self) -> bool:
        return self.token == self.favourite and self.is_clear


def _least_lead(model: Model) -> float:
    """A model in 16 bits has so wide a tolerance that few words would clear it."""
    return min(1.25 * model.tolerance, _NEAR_TIE)


def _along(
    model: Model, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], roughly: bool
) -> Iterator[list[T]]:
    if roughly:
        return model.read([sequence[:-1] for sequence in sequences], counts, reduce, "ranking")
    return model.along(sequences, counts, reduce)


def as_given(
    model: Model, vocabulary: Vocabulary, lead: Tokens, tokens: Tokens, roughly: bool = False
) -> list[Step]:
    """One pass over the tokens, after `lead`."""
    scored = tokens if lead else tokens[1:]
    rows = (
        next(_along(model, [lead + tokens], [len(scored)], _rating(scored, _least_lead(model)), roughly))
        if scored
        else []
    )
    unscored: list[tuple[int | None, float, bool]] = [(None, -math.inf, False)] * (len(tokens) - len(scored))
    read = zip(tokens, letter_counts(vocabulary, tokens), [*unscored, *rows], strict=True)
    return [Step(token, letters, *rating) for token, letters, rating in read]


def letter_counts(vocabulary: Vocabulary, tokens: Tokens) -> Iterator[int]:
    """How many letters have been written, after each token."""
    decode = getincrementaldecoder("utf-8")("ignore").decode
    return accumulate(len(letters_of(decode(vocabulary.pieces[token]))) for token in tokens)


class _Path(NamedTuple):
    """One way to lay out the words so far."""

    style: int
    """Its place in `_STYLES`."""
    line: tuple[int, str]
    """The letters before its last line, and that line's indent."""
    steps: tuple[Step, ...] = ()
    place: Place = Place()
    column: int = 0
    log: float = 0.0
    settled_log: float = 0.0
    """The same, less what the opening cost before any style could have been recognised."""

    @property
    def is_wrapped(self) -> bool:
        return _STYLES[self.style] is not None

    def then(self, step: Step, place: Place, log: float, piece: str) -> "_Path":
        line, gap = self.line, self.place.gap + piece
        if "\n" in gap and place.letters > self.place.letters:
            last = gap.rpartition("\n")[2]
            line = self.place.letters, last[: len(last) - len(last.lstrip())]
        column = len(piece.rpartition("\n")[2]) if "\n" in piece else self.column + len(piece)
        settled = self.settled_log + log if place.letters > _TRIAL / 2 else 0
        return _Path(self.style, line, (*self.steps, step), place, column, self.log + log, settled)


class _Row(NamedTuple):
    likeliest: dict[int, float]
    """Log probabilities, in order."""
    guessed: float
    sampled: float
    """The log probability of all the likeliest together."""


class Follower:
    """A beam search for the layout in which the model finds a text's words likeliest.

    Its first choice alone will not do. It may know the text only with an indent that it has no reason to
    write until, a line or two later, it has recognised the text. So each style gets a trial of some lines.
    """

    def __init__(self, model: Model, vocabulary: Vocabulary, lead: Tokens, text: str, joint: str) -> None:
        """`joint` stands between the lead and the first word."""
        self._model, self._vocabulary, self._lead = model, vocabulary, lead
        self._flat, self._given = Lettering(joint + flattened(text)), Lettering(text)

    def follow(self, letters: int, room: int) -> list[Step]:
        """Past that many letters it goes on only while the model is mostly right, up to `room` tokens."""
        paths, total = (
            [_Path(style, (0, indent or "")) for style, indent in enumerate(_STYLES)],
            len(self._given.letters),
        )
        ends, reached = [*sorted(self._given.word_ends), total], 0
        while reached < total and (reached < letters or any(map(_is_mostly_right, paths))):
            reached = min(
                reached + 2 * _STRIDE, ends[min(bisect_left(ends, reached + _STRIDE), len(ends) - 1)]
            )
            if not (further := self._advance(paths, reached, room)):
                break
            best = max(further, key=lambda path: (path.settled_log, path.log))
            paths = [path for path in further if path.style == best.style or _is_on_trial(path, best)]
        return list(max(paths, key=lambda path: (path.settled_log, path.log)).steps)

    def _advance(self, paths: list[_Path], goal: int, room: int) -> list[_Path]:
        """Each style's best paths to that many letters, each with another last line."""
        arrived: dict[tuple[int, tuple[int, str]], _Path] = {}
        for turn in range(_MOST_TURNS):
            best = {path.style: path.log for path in sorted(arrived.values(), key=lambda path: path.log)}
            hopeful = (
                path
                for path in paths
                if path.style not in best or (turn < _TURNS and path.log > best[path.style] - _BEHIND)
            )
            taken, paths = _leaders(hopeful)
            if not taken:
                break
            for path in self._extend(taken, goal, room):
                if path.place.letters < goal:
                    paths.append(path)
                elif (key := (path.style, path.line)) not in arrived or arrived[key].log < path.log:
                    arrived[key] = path
        ranked, _ = _leaders(arrived.values())
        best = {path.style: path.log for path in reversed(ranked)}
        return [path for path in ranked if path.log > best[path.style] - _BEHIND]

    def _extend(self, paths: list[_Path], goal: int, room: int) -> Iterator[_Path]:
        """Each path with its guess, and every other turn that the model might well take on the way."""
        guesses = [
            (path, guess) for path in paths if (guess := self._guess(path, goal)[: room - len(path.steps)])
        ]
        read = [self._lead + tuple(step.token for step in path.steps) + guess for path, guess in guesses]
        if read and len(read[0]) == len(guesses[0][1]):  # nothing predicts a sequence's first token
            for path, guess in guesses:
                yield from self._taking(path, guess[0], _Row({}, 0, 0))
            return
        wanted = tuple(token for _, guess in guesses for token in guess)
        counts = [len(guess) for _, guess in guesses]
        found = _along(self._model, read, counts, _odds(wanted), self._model.ranks_roughly) if read else ()
        for (path, guess), rows in zip(guesses, found, strict=True):
            for token, row in zip(guess, rows, strict=True):
                for other in self._alternatives(token, row):
                    yield from self._taking(path, other, row)
                if not (taken := next(self._taking(path, token, row), None)):
                    break
                path = taken
            else:
                yield path

    def _alternatives(self, guessed: int, row: _Row) -> Iterator[int]:
        """The model's first choice, and any likely token that differs from the guess only in layout."""
        letters = ("", letters_of(self._vocabulary.label(guessed)))
        for rank, (token, log) in enumerate(row.likeliest.items()):
            if log < row.guessed - _UNLIKELY:
                return
            if token != guessed and (not rank or letters_of(self._vocabulary.label(token)) in letters):
                yield token

    def _taking(self, path: _Path, token: int, row: _Row) -> Iterator[_Path]:
        """Nothing, if the token leaves the text's words."""
        piece = self._vocabulary.pieces[token]
        if path.is_wrapped and piece[:1] == b" " and piece.strip() and path.column + len(piece) > _WIDEST:
            return
        if place := self._given.after(path.place, piece):
            sampled = row.likeliest.get(token, -math.inf) - row.sampled
            best, second = islice(chain(row.likeliest.values(), [-math.inf] * 2), 2)
            is_clear = best - second >= _least_lead(self._model)
            step = Step(token, place.letters, next(iter(row.likeliest), None), sampled, is_clear)
            yield path.then(step, place, row.likeliest.get(token, row.guessed), piece.decode(errors="ignore"))

    def _guess(self, path: _Path, goal: int) -> Tokens:
        """The tokens up to the goal, if the model were to write single spaces and the file's own marks."""
        place, flat = path.place, self._flat
        gap = flat.gap_before(place.letters)
        if gap.startswith(place.gap):
            gap = gap.removeprefix(place.gap)
        elif place.gap.endswith("\n"):
            gap = path.line[1] + gap.rpartition(" ")[2]
        elif place.gap[-1].isspace():
            gap = gap.rpartition(" ")[2]  # only an opening quote is still due
        else:
            gap = "" if any(map(str.isspace, place.gap)) else "".join(gap.partition(" ")[1:])
        words = flat.text[flat.offsets[place.letters] : flat.offsets[max(goal - 1, place.letters)] + 1]
        text = gap + words
        if path.is_wrapped and path.column + len(text) > _WIDTH and not place.gap:
            at = text.rfind(" ", 0, max(1, _WIDTH + 1 - path.column))
            text = text if at < 0 else f"{text[:at]}\n{path.line[1]}{text[at + 1 :]}"
        tokens, skipped = self._spelled(text), 0
        while skipped < len(tokens) and len(self._vocabulary.bytes(tokens[:skipped])) < len(place.pending):
            skipped += 1
        return tokens[skipped:] or tokens

    def _spelled(self, text: str) -> Tokens:
        """As the middle of a text. Some tokenizers open each with a space, which a line break takes up."""
        vocabulary, tokens = self._vocabulary, self._vocabulary.spell(text)
        if vocabulary.show(tokens) != " " + text:
            return tokens
        whole = vocabulary.spell("\n" + text)
        return next((whole[at:] for at in (1, 2, 3) if vocabulary.show(whole[at:]) == text), tokens)


def _leaders(paths: Iterable[_Path]) -> tuple[list[_Path], list[_Path]]:
    """The likeliest few of each style, and the rest."""
    leaders, rest, counts = list[_Path](), list[_Path](), Counter[int]()
    for path in sorted(paths, key=lambda path: -path.log):
        counts[path.style] += 1
        (leaders if counts[path.style] <= (_PATHS if path.is_wrapped else 1) else rest).append(path)
    return leaders, rest


def _is_on_trial(path: _Path, best: _Path) -> bool:
    return path.place.letters < _TRIAL and path.settled_log > best.settled_log - 3 * _BEHIND


def _is_mostly_right(path: _Path) -> bool:
    return sum(not step.won for step in path.steps[-24:]) <= 4


def _rating(tokens: Tokens, least_lead: float) -> Reduction[tuple[int, float, bool]]:
    """Each row's first choice, the odds of sampling its own token, and whether the choice is clear."""

    def reduce(logits: "Tensor", first: int) -> list[tuple[int, float, bool]]:
        values, ids = largest(logits, TOP_K)
        own = logits.gather(1, indices(logits, tokens[first : first + len(logits)])[:, None])[:, 0]
        sampled = (own - values.logsumexp(-1)).masked_fill_(own < values[:, -1], -math.inf)
        favourites, logs, leads = received(ids[:, 0].int(), sampled, values[:, 0] - values[:, 1])
        if np.isnan(logs).any():
            raise ModelError("The model's logits are not finite. Try --dtype float32.")
        return list(zip(favourites.tolist(), logs.tolist(), (leads >= least_lead).tolist(), strict=True))

    return reduce


def _odds(tokens: Tokens) -> Reduction[_Row]:
    def reduce(logits: "Tensor", first: int) -> list[_Row]:
        (values, ids), totals = largest(logits, TOP_K), log_totals(logits)
        own = logits.gather(1, indices(logits, tokens[first : first + len(logits)])[:, None]) - totals
        columns = received(ids.int(), values - totals, own[:, 0], (values - totals).logsumexp(-1))
        return [
            _Row(dict(zip(likeliest, logs, strict=True)), guessed, sampled)
            for likeliest, logs, guessed, sampled in zip(*(each.tolist() for each in columns), strict=True)
        ]

    return reduce
