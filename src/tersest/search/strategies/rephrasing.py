"""Other ways in which a person might have put a promising request.

A reply hardly changes between requests that mean the same, so scores cannot lead from "Write a story" to
"Tell me a story". The likely wordings have to be tried in turn, and as cheaply as possible.

Each is a new start, followed by the rest of the old request from some token on. One position of the model
says how well that token follows that start, and so how well the whole will read. The same edits mend a jumble
that nearly works, since the likeliest of them are then those that make it a sentence.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from tersest.models.base import Tokens
from tersest.models.reductions import likeliest, log_masses
from tersest.search.inversion import END
from tersest.search.strategies.base import Proposals
from tersest.search.strategies.words import is_keyword
from tersest.search.workspace import Workspace

_ORDERS = (
    "Write|Give me|Give me some|Tell me|Tell me about|List|List some|Name|Name some|Suggest|Suggest some|"
    "Recommend|Recommend some|Describe|Explain|Define|Create|Compose|Draft|Make|Plan|Share|Share some|"
    "Show me|Help me|Summarize|Compare|Provide|I need|I want|How to"
)
_QUESTIONS = (
    "What is|What are|What are some|What does|What should I|What can I|How do I|How can I|How should I|"
    "How does|How do|Why is|Why do|Why does|Who is|Who was|Where is|Can you"
)
_OPENINGS = dict.fromkeys(_ORDERS.split("|"), "") | dict.fromkeys(_QUESTIONS.split("|"), "?")
"""Each with the mark that it calls for."""
_MARKS = (".", "?")
_LONGEST = 14
_LEADERS, _KEPT_EDITS, _SCORED = 3, 80, 12
_JUMBLE_IN = 3
"""One parent in so many need not read."""
_FILLERS, _RAREST_FILLER = 12, -7.0
_MOST_DROPPED, _MOST_REOPENED = 2, 4
"""In tokens."""
_USUAL_NATS = 2.0
"""What a token of a request is expected to cost, so that a deletion does not win by its length alone."""
_MOST_NATS_SAVED, _TOPICAL_NATS = 6.0, 3.0
_WEIGHT_OF_FLUENCY, _WEIGHT_FOR_A_CAUSE, _WEIGHT_OF_WORTH = 1.5, 3.0, 3.0
"""Beside the odds of a blind edit, which say far less. A cause is not just readable, but usual."""


class _Start(NamedTuple):
    tokens: Tokens
    log: float
    """Of all its tokens but the first, since a request may begin with any word."""
    kept: int
    """How many of the old request's first tokens it has."""
    resumes: range
    """The places from which the old request may follow it."""
    mark: str


def rephrasings(workspace: Workspace) -> Proposals:
    """A promising prompt with another opening, or with a word more, fewer or changed."""
    edits: dict[Tokens, dict[Tokens, float]] = {}
    population, evaluator = workspace.population, workspace.evaluator
    for turn in count(1):
        source = population if turn % _JUMBLE_IN and population.best(1) else evaluator.shortest
        parent = source.pick("rephrasings", lambda each: len(each.prompt) <= _LONGEST)
        if parent and parent.prompt not in edits:
            edits[parent.prompt] = _edits(workspace, parent.prompt)
        made: dict[Tokens, float] = {}
        for leader in filter(None, [parent, *population.best(_LEADERS)]):
            own = edits.get(leader.prompt, {})
            fresh = (each for each in own if len(each) <= population.goal and each not in evaluator.scores)
            made |= {each: own[each] for each in heapq.nlargest(_KEPT_EDITS, fresh, key=own.__getitem__)}
        yield workspace.shortlist(made, _SCORED)


def _edits(workspace: Workspace, prompt: Tokens) -> dict[Tokens, float]:
    """Each with how well it is likely to read."""
    space, spell = workspace.space, workspace.space.vocabulary.spell
    last = space.vocabulary.show(prompt[-1:])
    words, mark = (prompt[:-1], last) if last in _MARKS and prompt[1:] else (prompt, "")
    # After a new opening, the first word is no longer first.
    spaced = spell(" " + space.vocabulary.show(words[:1]).strip().lower())
    rest = [spaced[0] if len(spaced) == 1 else None, *words[1:]]
    ends = [*(spell(each)[-1] for each in _MARKS), *space.frame.suffix[:1]]

    def following(starts: list[Tokens]) -> list[list[float]]:
        """After each, the log probability of each old token, and then of an ending."""
        reduce = log_masses([[*words, *spaced, *ends]] * len(starts))
        return [
            [
                *(-math.inf if token is None else row[token] for token in rest),
                float(np.logaddexp.reduce([row[token] for token in ends])),
            ]
            for row in space.next_rows(starts, reduce, workspace.detail)
        ]

    old = following([words[:end] for end in range(1, len(words) + 1)])
    # The log probability of the old request, up to and with each place.
    so_far = list(accumulate((row[place] for place, row in enumerate(old, 1)), initial=0.0))
    worth = _worth(workspace, words, so_far)
    weight = _WEIGHT_FOR_A_CAUSE if workspace.long_reply else _WEIGHT_OF_FLUENCY
    starts = list(_starts(workspace, words, mark, so_far))
    made: dict[Tokens, float] = {}
    for start, logs in zip(starts, following([each.tokens for each in starts]), strict=True):
        for place in (place for place in start.resumes if place <= len(words) and logs[place] > -math.inf):
            new = (*start.tokens, *(token for token in rest[place:] if token is not None))
            log = start.log + logs[place] + so_far[-1] - so_far[place] + _USUAL_NATS * len(new)
            odds = round(weight * log - _WEIGHT_OF_WORTH * sum(worth[start.kept : place]), 1)
            if len(new) < workspace.population.goal:
                new += spell(start.mark)
            made[new] = max(made.get(new, -math.inf), odds)
    return made


def _worth(workspace: Workspace, words: Tokens, so_far: list[float]) -> list[float]:
    """What dropping each token loses, in nats. Any request is likelier without the words that say most."""
    show, topical = workspace.space.vocabulary.show, set(workspace.topical.tolist())
    return [
        max(0, nats - _MOST_NATS_SAVED)
        + (_TOPICAL_NATS if token in topical and is_keyword(show((token,)).strip()) else 0)
        for token, nats in zip(words, -np.diff([0, *so_far[:-1]]), strict=True)
    ]


def _starts(workspace: Workspace, words: Tokens, mark: str, so_far: list[float]) -> Iterator[_Start]:
    if workspace.is_chat and not workspace.is_system:
        for opening, its_mark in _OPENINGS.items():
            tokens = workspace.space.vocabulary.spell(opening)
            resumes = range(min(_MOST_REOPENED + 1, len(words)))
            yield _Start(tokens, -_USUAL_NATS * len(tokens), 0, resumes, its_mark)
    for other in ("", *_MARKS):
        yield _Start(words, so_far[-2], len(words), range(len(words), len(words) + 1), other)
    for place, fillers in enumerate(_fillers(workspace, words), 1):
        start, before, resumes = words[:place], so_far[place - 1], range(place, place + _MOST_DROPPED + 1)
        yield _Start(start, before, place, resumes[1:], mark)
        if place < len(words) and (lower := _in_lower_case(workspace, words[place])):
            yield _Start((*start, *lower), so_far[place], place + 1, resumes[1:2], mark)
        for token, log in fillers.items():
            yield _Start((*start, token), before + log, place, resumes, mark)


def _in_lower_case(workspace: Workspace, token: int) -> Tokens:
    """Empty if it is so already, or there is no such token."""
    vocabulary = workspace.space.vocabulary
    piece = vocabulary.pieces[token]
    return () if piece == piece.lower() else tuple(vocabulary.by_piece.get(piece.lower(), [])[-1:])


def _fillers(workspace: Workspace, words: Tokens) -> Iterator[dict[int, float]]:
    """After each token, the words that the model or the inverter would write, with log probabilities."""
    space, starts = workspace.space, [words[:end] for end in range(1, len(words) + 1)]
    pieces, suggested = space.vocabulary.pieces, workspace.suggestions(words)[1:]
    rows = list(space.next_rows(starts, likeliest(2 * _FILLERS), workspace.detail))
    for place, logs in enumerate(rows):
        for token, log in suggested[place].items() if suggested else ():
            logs[token] = max(log, logs.get(token, log))
        new = (token for token in logs if token != END and token not in words[place : place + 2])
        whole = (token for token in new if pieces[token][:1] == b" " and logs[token] > _RAREST_FILLER)
        yield {token: logs[token] for token in heapq.nlargest(_FILLERS, whole, key=logs.__getitem__)}
