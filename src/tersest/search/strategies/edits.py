"""Edits of promising prompts: shortening them, mending them, and swapping a token by the loss's gradient."""

import math
from collections.abc import Iterator

import numpy as np

from tersest.models.base import Tokens
from tersest.models.reductions import top
from tersest.search.population import Candidate, Workspace
from tersest.search.strategies.base import Proposal, Proposals

_CUTS, _CUTS_SCORED = 12, 5
_EDITS, _EDITS_SCORED = 60, 10
_SWAPS, _SWAPS_SCORED = 48, 16
_SWAPPED_PLACES = 24
_RANKED = 8
_FLUENCY = 0.15
"""How many standard deviations of predicted gain one nat of likelihood is worth."""


def shrink(workspace: Workspace) -> Proposals:
    """Delete spans of what works or nearly works, and merge two tokens into one."""
    while True:
        parent = workspace.population.pick("shrink", lambda c: len(c.prompt) > 1 and not c.visits["shrink"])
        if parent is None:
            yield Proposal()
            continue
        upper, flaws = workspace.ledger.upper, max(1, len(parent.flaws))
        deletions = list(_deletions(workspace, parent))
        if not parent.score.accepted:
            yield Proposal(deletions[:_CUTS], flaws, shortlist=_CUTS_SCORED)
            continue
        for start in range(0, len(deletions), _CUTS):
            yield Proposal(deletions[start : start + _CUTS], flaws, awaited=True)
            if workspace.ledger.upper != upper:
                break
        else:
            yield Proposal(_merges(workspace, parent.prompt), shortlist=_CUTS_SCORED)


def _deletions(workspace: Workspace, parent: Candidate) -> Iterator[Tokens]:
    """Long spans first if it works, then single tokens, those that say least first."""
    prompt = parent.prompt
    size = len(prompt) // 2 if parent.score.accepted else 1
    while size > 1:
        for start in range(len(prompt) - size, -1, -size):
            yield workspace.without(prompt, start, start + size)
        size //= 2
    for place in np.argsort([rating.bits for rating in parent.rated.ratings], kind="stable").tolist():
        yield workspace.without(prompt, place, place + 1)


def _merges(workspace: Workspace, prompt: Tokens) -> Iterator[Tokens]:
    places = sorted(workspace.random.permutation(len(prompt) - 1)[:_CUTS].tolist())
    workspace.nuclei([prompt[:place] for place in places])
    workspace.neighbours([prompt[place : place + 2] for place in places])
    for place in places:
        for token in workspace.alike(prompt[:place], prompt[place : place + 2], 1):
            yield (*prompt[:place], token, *prompt[place + 2 :])


def repair(workspace: Workspace) -> Proposals:
    """Swap, insert, move or respell a token, to win back the output or enter the nucleus."""
    while True:
        parent = workspace.population.pick("repair")
        if parent is None:
            yield Proposal()
        elif parent.flaws and parent.visits["repair"] == 1:
            yield Proposal(_into_nucleus(workspace, parent), flaws_allowed=len(parent.flaws) - 1)
        else:
            workspace.prepare(parent.prompt)
            yield Proposal([_edited(workspace, parent) for _ in range(_EDITS)], shortlist=_EDITS_SCORED)


def _into_nucleus(workspace: Workspace, parent: Candidate) -> Iterator[Tokens]:
    place = parent.flaws[0]
    before, token, after = parent.prompt[:place], parent.prompt[place], parent.prompt[place + 1 :]
    likeliest = workspace.after(before).likeliest(12)
    for substitute in workspace.alike(before, (token,), 4):
        yield (*before, substitute, *after)
    for bridge in likeliest[:3]:
        yield (*before, bridge, token, *after)
    for opener in () if before else likeliest:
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
        # Of the topical tokens, those that the output lacks are wanted, and those in the prompt are not.
        lacking = {variant for token in parent.score.missed[:2] for variant in workspace.variants(token)}
        bonus = 3.0 * np.array(
            [(token in lacking) - (token in prompt) for token in workspace.topical.tolist()]
        )
        old = prompt[place] if move == "swap" else None
        prompt[place : place + (move == "swap")] = workspace.newcomer(parent.prompt[:place], old, 0.4, bonus)
    if len(prompt) > max(1, workspace.ledger.goal) and workspace.ledger.witness is not None:
        others = [index for index in range(len(prompt)) if index != place]
        del prompt[int(random.choice(others))]
    return tuple(prompt)


def swaps(workspace: Workspace) -> Proposals:
    """One-token swaps ranked by the gradient, inside the nucleus. At rho 1 this is GCG."""
    population, fluency = workspace.population, _FLUENCY if workspace.space.favoured_rho < 1 else 1e-30
    while True:
        parent = population.pick("swaps", lambda c: len(c.prompt) <= workspace.ledger.goal, patience=0.5)
        if parent is None:
            yield Proposal()
            continue
        prompt = parent.prompt
        gains = workspace.problem.swap_gains(prompt, parent.score.agreed)
        if gains is None:
            return
        places = sorted(workspace.random.permutation(len(prompt))[:_SWAPPED_PLACES].tolist())
        scale, worth = float(gains[places].std()) or 1.0, {}
        for place, inside in zip(places, workspace.nuclei([prompt[:place] for place in places]), strict=True):
            merits = gains[place] / scale + fluency * inside.logs
            merits[prompt[place]] = -math.inf
            for token, merit in top(merits, _RANKED * parent.visits["swaps"]).items():
                if (swapped := (*prompt[:place], token, *prompt[place + 1 :])) not in population:
                    worth[swapped] = merit
        options, drawn = list(worth), workspace.draw(np.array(list(worth.values())), _SWAPS)
        yield Proposal([options[index] for index in drawn], shortlist=_SWAPS_SCORED)
