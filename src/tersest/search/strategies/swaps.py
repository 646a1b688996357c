"""One-token swaps ranked by the loss's gradient, inside the nucleus. At rho 1 this is GCG."""

import numpy as np

from tersest.search.strategies.base import Proposal, Proposals, Workspace, top

_SWAPS = 48
_SCORED = 16
_PLACES = 24
_RANKED = 8
# How many standard deviations of predicted gain one nat of likelihood is worth.
_FLUENCY = 0.15


def swaps(workspace: Workspace) -> Proposals:
    while True:
        parent = workspace.population.pick(
            "swaps", lambda c: len(c.prompt) <= workspace.ledger.goal, patience=0.5
        )
        if parent is None:
            yield Proposal()
            continue
        prompt = parent.prompt
        gains = workspace.problem.swap_gains(prompt, parent.score.agreed)
        if gains is None:
            return
        places = sorted(workspace.random.permutation(len(prompt))[:_PLACES].tolist())
        scale = float(gains[places].std()) or 1.0
        options, worth = [], []
        for place in places:
            likelihood = workspace.likelihood(prompt[:place])
            fluency = (
                _FLUENCY * likelihood
                if workspace.space.favoured_rho < 1
                else np.where(likelihood > -np.inf, 0, -np.inf)
            )
            merits = gains[place] / scale + fluency
            merits[prompt[place]] = -np.inf
            for token in top(merits, _RANKED * parent.visits["swaps"]):
                swapped = (*prompt[:place], token, *prompt[place + 1 :])
                if swapped not in workspace.population:
                    options.append(swapped)
                    worth.append(merits[token])
        yield Proposal(
            [options[index] for index in workspace.draw(np.array(worth), _SWAPS)], shortlist=_SCORED
        )
