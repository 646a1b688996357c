"""Edits of promising prompts. They cost nothing to make, so hundreds are made and a few are scored."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tersest.models.base import Tokens
from tersest.search.inversion import END
from tersest.search.population import Candidate
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.workspace import Workspace

_PARENTS, _PARTNERS = 2, 6
_MADE, _SCORED = 120, 10
_PLACES = 16
"""Of a longer prompt, only so many are edited at a time."""
_LIKELY, _ALIKE, _TOPICAL = 10, 6, 12
_NEIGHBOURS, _SYNONYMS, _FIRST_SYNONYMS, _FIRST_ODDS = 1024, 8, 24, 2.0
_LONGEST_FRAGMENT = 3
_SPELLINGS_ODDS, _ALIKE_ODDS, _MISSED_ODDS, _SPAN_ODDS, _MOVE_ODDS = -1.5, -2.5, 2.0, -0.7, -3.0


class Edit(NamedTuple):
    """`new` takes the place of the tokens from `start` to `end`."""

    start: int
    end: int
    new: Tokens
    odds: float
    """Of its being of use, in nats, before anything is scored."""


def repair(workspace: Workspace) -> Proposals:
    """Delete, swap, insert or move tokens, to shorten a prompt, win back the output or enter the nucleus."""
    while True:
        made: dict[Tokens, float] = {}
        parents = [parent for _ in range(_PARENTS) if (parent := workspace.population.pick("repair"))]
        for parent in parents:
            if parent.flaws and workspace.population.visits("repair", parent) == 1:
                yield Proposal(_into_nucleus(workspace, parent), flaws_allowed=len(parent.flaws) - 1)
            else:
                made |= _drawn(workspace, parent, [*_cuts(parent), *_changes(workspace, parent)], _MADE)
        flaws = max((len(parent.flaws) for parent in parents), default=0)
        yield workspace.shortlist(made, _SCORED, flaws)


def synonyms(workspace: Workspace) -> Proposals:
    """One word for another that is like it, and is written as it is. The first word matters most."""
    pieces = workspace.space.vocabulary.pieces

    def shape(token: int) -> tuple[bool, ...]:
        word = pieces[token].strip()
        return pieces[token][:1].isspace(), word.isalpha(), word.istitle(), len(word) > _LONGEST_FRAGMENT

    while True:
        made: dict[Tokens, float] = {}
        if parent := workspace.population.pick("synonyms", lambda c: len(c.prompt) <= _PLACES):
            prompt = parent.prompt
            workspace.prepare(prompt, range(len(prompt)))
            for place, old in enumerate(prompt):
                alike = workspace.alike(prompt[:place], (old,), _NEIGHBOURS)
                same = [new for new in alike if shape(new) == shape(old)]
                count, odds = (_SYNONYMS, 0.0) if place else (_FIRST_SYNONYMS, _FIRST_ODDS)
                for rank, new in enumerate(same[:count], 1):
                    made[(*prompt[:place], new, *prompt[place + 1 :])] = odds - math.log(rank)
        yield workspace.shortlist(made, _SCORED)


def splice(workspace: Workspace) -> Proposals:
    """The start of one promising prompt with the end of another."""
    population, pieces = workspace.population, workspace.space.vocabulary.pieces

    def between_words(prompt: Tokens) -> list[int]:
        return [at for at in range(1, min(len(prompt), _PLACES)) if not pieces[prompt[at]][:1].isalnum()]

    while True:
        made = []
        if parent := population.pick("splice"):
            for other in population.best(_PARTNERS * (1 + population.visits("splice", parent)))[
                -2 * _PARTNERS :
            ]:
                for one, two in ((parent.prompt, other.prompt), (other.prompt, parent.prompt)):
                    made += [one[:end] + two[at:] for end in between_words(one) for at in between_words(two)]
        made = [prompt for prompt in dict.fromkeys(made) if len(prompt) <= workspace.population.goal]
        order = workspace.random.permutation(len(made))[: 2 * _MADE]
        yield workspace.shortlist({made[index]: 0.0 for index in order}, _SCORED // 2)


def _drawn(workspace: Workspace, parent: Candidate, edits: list[Edit], count: int) -> dict[Tokens, float]:
    """Edited prompts with their odds. One that would be no shorter than the witness loses another token."""
    made: dict[Tokens, float] = {}
    longest = max(1, workspace.population.goal) if workspace.population.has_witness else math.inf
    for index in workspace.draw(np.array([edit.odds for edit in edits]), count):
        start, end, new, odds = edits[index]
        prompt = parent.prompt[:start] + new + parent.prompt[end:]
        if not new:
            prompt = workspace.without(parent.prompt, start, end)
        elif len(prompt) > longest:
            others = [place for place in range(len(prompt)) if not start <= place < start + len(new)]
            if others:
                place = int(workspace.random.choice(others))
                prompt = workspace.without(prompt, place, place + 1)
        made.setdefault(prompt, odds)
    return made


def _cuts(parent: Candidate) -> Iterator[Edit]:
    """Single tokens, and spans of twice, four times and so on as many."""
    length, size = len(parent.prompt), 1
    while size < length:
        for start in range(0, length - size + 1, max(1, size // 2)):
            yield Edit(start, start + size, (), 0 if size == 1 or parent.score.accepted else _SPAN_ODDS)
        size *= 2


def _changes(workspace: Workspace, parent: Candidate) -> Iterator[Edit]:
    prompt, random = parent.prompt, workspace.random
    places = sorted(random.permutation(len(prompt) + 1)[:_PLACES].tolist())
    places = [*dict.fromkeys([*parent.flaws[:1], *places])]
    workspace.prepare(prompt, places)
    suggested = workspace.suggestions(prompt)
    lacking = {
        variant for token in parent.score.missed[:2] for variant in workspace.space.vocabulary.variants(token)
    }
    for place in places:
        newcomers = _newcomers(workspace, prompt, place, lacking, suggested[place] if suggested else {})
        for token, odds in newcomers.items():
            yield Edit(place, place, (token,), odds - 0.5)
            yield from (
                Edit(place, end, (token,), odds) for end in (place + 1, place + 2) if end <= len(prompt)
            )
        if place < len(prompt):
            old = prompt[place]
            yield from (
                Edit(place, place + 1, (new,), _SPELLINGS_ODDS)
                for new in workspace.space.vocabulary.variants(old)
            )
            for new in workspace.alike(prompt[:place], (old,), _ALIKE):
                yield Edit(place, place + 1, (new,), _ALIKE_ODDS)
            for size in range(2, min(4, len(prompt) - place) + 1):
                moved = prompt[place + 1 : place + size]
                yield Edit(place, place + size, (*moved, old), _MOVE_ODDS)


def _newcomers(
    workspace: Workspace, prompt: Tokens, place: int, lacking: set[int], suggested: dict[int, float]
) -> dict[int, float]:
    """Tokens of the nucleus that are likely there, belong to the topic, or that the inverter suggests."""
    inside, topical = workspace.after(prompt[:place]), workspace.topical.tolist()
    bonus = [_MISSED_ODDS * ((token in lacking) - (token in prompt)) for token in topical]
    weights = inside.at(topical) / 5 + np.array(bonus) - 1
    found = {topical[index]: float(weights[index]) for index in workspace.draw(weights, _TOPICAL)}
    likely = [*inside.likeliest(_LIKELY), *(token for token in suggested if token != END)]
    for token, log in zip(likely, inside.at(likely).tolist(), strict=True):
        if log > -math.inf:
            odds = max(log / 3 - 2.5, suggested.get(token, -math.inf) / 3 - 1)
            found[token] = max(odds, found.get(token, -math.inf))
    return found


def _into_nucleus(workspace: Workspace, parent: Candidate) -> Iterator[Tokens]:
    place = parent.flaws[0]
    before, token, after = parent.prompt[:place], parent.prompt[place], parent.prompt[place + 1 :]
    likeliest = workspace.after(before).likeliest(12)
    for substitute in workspace.alike(before, (token,), 4):
        yield (*before, substitute, *after)
    for bridge in likeliest[:3]:
        yield (*before, bridge, token, *after)
    for opener in () if before else likeliest:
        yield (opener, *workspace.space.vocabulary.variants(token)[:1], *after)
    yield before + after
