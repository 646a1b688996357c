"""Mending near misses: swap, insert, move or respell a token, to win back the output or enter the nucleus."""

from collections.abc import Iterator

import numpy as np

from tersest.models.base import Tokens
from tersest.search.population import Candidate
from tersest.search.strategies.base import Proposal, Proposals, Workspace, top

_EDITS = 60
_SCORED = 10


def repair(workspace: Workspace) -> Proposals:
    while True:
        parent = workspace.population.pick("repair")
        if parent is None:
            yield Proposal()
        elif parent.flaws and parent.visits["repair"] == 1:
            yield Proposal(_into_nucleus(workspace, parent), flaws_allowed=len(parent.flaws) - 1)
        else:
            yield Proposal([_edited(workspace, parent) for _ in range(_EDITS)], shortlist=_SCORED)


def _into_nucleus(workspace: Workspace, parent: Candidate) -> Iterator[Tokens]:
    place = parent.flaws[0]
    before, token, after = parent.prompt[:place], parent.prompt[place], parent.prompt[place + 1 :]
    likelihood = workspace.likelihood(before)
    for substitute in workspace.alike(before, (token,), 4):
        yield (*before, substitute, *after)
    for bridge in top(likelihood, 3):
        yield (*before, bridge, token, *after)
    if not before:
        for opener in top(likelihood, 12):
            yield (opener, *workspace.variants(token)[:1], *after)
    yield before + after


def _edited(workspace: Workspace, parent: Candidate) -> Tokens:
    prompt, random = list(parent.prompt), workspace.random
    place = parent.flaws[0] if parent.flaws else int(random.integers(len(prompt)))
    move = random.choice(["swap", "insert", "move", "respell"], p=[0.45, 0.33, 0.07, 0.15])
    if move == "respell":
        prompt[place] = int(random.choice(workspace.variants(prompt[place]) or [prompt[place]]))
    elif move == "move":
        prompt.insert(int(random.integers(len(prompt))), prompt.pop(place))
    else:
        if move == "insert":
            place = int(random.integers(len(prompt) + 1))
        old = prompt[place] if move == "swap" else None
        prompt[place : place + (move == "swap")] = _newcomer(workspace, parent, place, old)
    if len(prompt) > max(1, workspace.ledger.goal) and workspace.ledger.witness is not None:
        others = [index for index in range(len(prompt)) if index != place]
        del prompt[int(random.choice(others))]
    return tuple(prompt)


def _newcomer(workspace: Workspace, parent: Candidate, place: int, old: int | None) -> list[int]:
    """A plausible token for `place`: one that the output lacks, one like the old one, or a likely one."""
    weights = workspace.likelihood(parent.prompt[:place]).copy()
    if old is not None:
        weights[old] = -np.inf
    source = workspace.random.random()
    if source < 0.4:
        lacking = [variant for token in parent.score.missed[:2] for variant in workspace.variants(token)]
        bonus = np.where(np.isin(workspace.topical, lacking), 3, 0) - 3 * np.isin(
            workspace.topical, parent.prompt
        )
        if drawn := workspace.draw(weights[workspace.topical] / 3 + bonus):
            return [int(workspace.topical[drawn[0]])]
    if source < 0.65 and old is not None:
        alike = workspace.alike(parent.prompt[:place], (old,), 6)
        return [int(workspace.random.choice(alike))] if alike else []
    return workspace.draw(weights / 1.5)
