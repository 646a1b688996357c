"""Shortening what works or nearly works: delete spans, and merge two tokens into one."""

from collections.abc import Iterator

import numpy as np

from tersest.models.base import Tokens
from tersest.search.strategies.base import Lexicon, Proposal, Proposals, Workspace

_BATCH = 12
_SCORED = 5


def shrink(workspace: Workspace) -> Proposals:
    while True:
        parent = workspace.population.pick("shrink", lambda c: len(c.prompt) > 1 and not c.visits["shrink"])
        if parent is None:
            yield Proposal()
            continue
        upper, flaws = workspace.ledger.upper, max(1, len(parent.flaws))
        deletions = list(_deletions(workspace, parent.prompt, bold=parent.score.accepted))
        if not parent.score.accepted:
            yield Proposal(deletions[:_BATCH], flaws, shortlist=_SCORED)
            continue
        for start in range(0, len(deletions), _BATCH):
            yield Proposal(deletions[start : start + _BATCH], flaws, awaited=True)
            if workspace.ledger.upper != upper:
                break
        else:
            yield Proposal(_merges(workspace, parent.prompt), shortlist=_SCORED)


def _deletions(workspace: Workspace, prompt: Tokens, bold: bool) -> Iterator[Tokens]:
    """Long spans first if `bold`, then single tokens, those that say least first."""
    size = len(prompt) // 2 if bold else 1
    while size > 1:
        for start in range(len(prompt) - size, -1, -size):
            yield without(workspace, prompt, start, start + size)
        size //= 2
    (rated,) = workspace.space.rate([prompt])
    for place in np.argsort([rating.bits for rating in rated.ratings], kind="stable").tolist():
        yield without(workspace, prompt, place, place + 1)


def without(workspace: Lexicon, prompt: Tokens, start: int, end: int) -> Tokens:
    rest = prompt[end:]
    if start == 0 and rest:  # the new first word is written as a first word
        likelihood = workspace.likelihood(())
        return (max([rest[0], *workspace.variants(rest[0])], key=lambda token: likelihood[token]), *rest[1:])
    return prompt[:start] + rest


def _merges(workspace: Workspace, prompt: Tokens) -> Iterator[Tokens]:
    places = sorted(workspace.random.permutation(len(prompt) - 1)[:_BATCH].tolist())
    for place in places:
        for token in workspace.alike(prompt[:place], prompt[place : place + 2], 1):
            yield (*prompt[:place], token, *prompt[place + 2 :])
