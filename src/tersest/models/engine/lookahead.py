"""Guessing how replies go on, so that one pass can confirm several tokens of each.

A pass of a few rows takes nearly as long as one of many, and replies often repeat the prompt, themselves or
each other. Guesses only fill that idle room. Rollouts still take one step at a time, in the same order, and
pay for the steps that they take. So tokens and costs are the same as without guesses.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from tersest.models.base import Rollout, Tokens, Watcher, by_sequence
from tersest.models.engine.runners import TreeRunner
from tersest.models.reductions import Choice, Reduction, Watched, winners, winners_watching

_MATCHES = (12, 4, 2, 1)
"""A guess is what last followed so many of the latest tokens. The longest match is taken."""
_FURTHEST = 32
_POOL_SHARE = 8
"""What lies ahead takes at most an eighth of the pool, which rollouts leave free."""
_MOST_REMEMBERED = 2**18


Step = Choice | Watched


@dataclass(slots=True)
class Row:
    job: Rollout
    state: Any
    """The watcher's, or None once the rollout has ended."""
    own: int
    """Positions of its context that it shares with no earlier row."""
    ahead: list[tuple[Step, Any]] = field(default_factory=list)
    """Steps that are known but not yet taken, each with the watcher's state after it."""
    learnt: int = 0
    """How much of its sequence guesses already draw on."""


class _Guess(NamedTuple):
    row: Row
    known: Tokens
    tokens: Tokens
    matches: list[int]


class Lookahead:
    """One for all the rollouts of a run, which so learn from each other."""

    def __init__(self, context: int) -> None:
        """No guess makes a sequence longer than the model's `context`."""
        self._context = context
        self._followers: dict[Tokens, int] = {}
        self._right, self._checked = Counter[int](), Counter[int]()
        """Guesses, by the length of their match."""

    def steps(
        self, runner: TreeRunner, watcher: Watcher, rows: Sequence[Row], sequences: Sequence[Tokens]
    ) -> list[Step]:
        """The next of each row. If any row needs a pass, they all use it to look further."""
        runner.pay_for(sequences)
        if not all(row.ahead for row in rows):
            self._look(runner, watcher, rows, sequences)
        return [row.ahead.pop(0)[0] for row in rows]

    def _look(
        self, runner: TreeRunner, watcher: Watcher, rows: Sequence[Row], sequences: Sequence[Tokens]
    ) -> None:
        crowd = max(len(rows), runner.crowd)
        # A guess costs one position. If it is right, it saves that, and its row's share of a pass.
        least_chance = crowd / (crowd + runner.idle_positions)
        reach, guesses = min(_FURTHEST, runner.room // _POOL_SHARE // crowd), []
        for row, sequence in zip(rows, sequences, strict=True):
            known = sequence + tuple(step.token for step, _ in row.ahead)
            room = min(len(sequence) + reach, self._context, runner.longest) - len(known)
            if not row.ahead or (row.ahead[-1][1] is not None and room >= 0):
                self._learn(row, known)
                guesses.append(_Guess(row, known, *self._guess(known, least_chance, room)))
        counts, watched = [len(guess.tokens) + 1 for guess in guesses], rows[0].job.watched
        reduce: Reduction[Any] = winners_watching(watched) if watched else winners
        found = runner.read_paid([guess.known + guess.tokens for guess in guesses], counts, reduce)
        for guess, steps in zip(guesses, by_sequence(found, counts), strict=True):
            self._check(guess, steps, watcher)

    def _check(self, guess: _Guess, steps: Sequence[Step], watcher: Watcher) -> None:
        """The steps hold up to and with the first that the guess got wrong."""
        row, known = guess.row, guess.known
        state = row.ahead[-1][1] if row.ahead else row.state
        for step, guessed, match in zip_longest(steps, guess.tokens, guess.matches):
            state, known = watcher.step(state, step.token), (*known, step.token)
            row.ahead.append((step, state))
            self._checked[match] += 1
            self._right[match] += step.token == guessed
            if step.token != guessed or state is None:
                break
        self._learn(row, known)

    def _learn(self, row: Row, sequence: Tokens) -> None:
        if len(self._followers) > _MOST_REMEMBERED:
            self._followers.clear()
        for place in range(max(row.learnt, len(row.job.context) - row.own), len(sequence)):
            for length in _MATCHES:
                if length <= place:
                    self._followers[sequence[place - length : place]] = sequence[place]
        row.learnt = len(sequence)

    def _guess(self, known: Tokens, least_chance: float, room: float) -> tuple[Tokens, list[int]]:
        """Tokens that are all right with at least that chance, and the length of each one's match."""
        latest, matches, chance = known[-_MATCHES[0] :], list[int](), 1.0
        while len(matches) < room:
            if not (length := next((each for each in _MATCHES if latest[-each:] in self._followers), 0)):
                break
            chance *= (self._right[length] + length) / (self._checked[length] + length + 1)
            if chance < least_chance:
                break
            latest += (self._followers[latest[-length:]],)
            matches.append(length)
        return latest[len(latest) - len(matches) :], matches
