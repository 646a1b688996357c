"""Black-box search against texts whose Psi is known exactly."""

import copy
import dataclasses
from functools import partial

from tersest.page.blocks import Plot
from tersest.prompts.walks import Walks
from tersest.research.studies.kit.lab import Findings, Lab, Row, Study
from tersest.research.studies.kit.models import as_targets, local, reader_for
from tersest.research.studies.kit.searches import audited, search_all
from tersest.research.studies.kit.statistics import mean, points, share
from tersest.session.loading import Loaded

_TEXT_TOKENS = 6
_SPARES = 12
"""Prompts drawn for each text that is wanted. Most random prompts get one of a few stock replies."""
_HALVINGS = 4
_VIEWS = {"logits": True, "text": False}


def conduct(lab: Lab) -> Findings:
    known = lab.step("exact", {}, _known_texts, lab)["texts"]
    if len(known) < lab.size:
        lab.notices.append(
            f"Random prompts gave only {len(known)} different texts, of the {lab.size} wanted."
        )
    budgets = [lab.budget >> halvings for halvings in range(_HALVINGS, -1, -1)]
    figures = [share("Texts whose Psi is 2, and not 1", (text["psi"] == 2 for text in known))]
    exact, excess = {}, {}
    for view, scores in _VIEWS.items():
        boxed = partial(_black_box, lab.subject, scores)
        rows = search_all(lab, "searches", boxed, [{"sees": view, **text} for text in known])
        reached, gaps = [], []
        for budget in budgets:
            name = f"Seeing {view}, after {budget:,} model tokens"
            over = [gap for row in rows if (gap := _gap_after(row, budget, lab.budget)) is not None]
            reached.append(
                share(f"{name}: exact", [gap == 0 for gap in over] + [False] * (len(rows) - len(over)))
            )
            gaps.append(mean(f"{name}: tokens above Psi, where there is a witness", over))
        figures += [*reached, gaps[0], gaps[-1]]
        exact[f"sees {view}"], excess[f"sees {view}"] = points(budgets, reached), points(budgets, gaps)
    return Findings(
        figures,
        [
            Plot("Texts whose witness has exactly Psi tokens", "model tokens", exact, percent=True),
            Plot("Tokens above Psi, where there is a witness", "model tokens", excess),
        ],
        method=[
            f"Each text is the first {_TEXT_TOKENS} tokens of the reply to a random plausible prompt of 1 "
            "or 2 tokens. A sweep of every prompt up to 1 token then makes its Psi exact.",
            "The heuristics run without the sweep, gradients or embeddings. They score a prompt by the "
            "logits along the text, or only by the output's text. Both also use the next-token "
            "probabilities that define the nucleus, to propose prompts, and ask the model for guesses.",
        ],
        limits=[
            "Exhaustion stops at 1 token, so this says nothing of texts whose Psi is above 2.",
            "The smaller budgets are earlier moments of one search, not searches planned for them.",
        ],
    )


def _gap_after(row: Row, budget: int, whole: int) -> int | None:
    """The last replay may fall just past the whole budget."""
    uppers = [upper for spent, upper in row["gains"] if spent <= budget or budget == whole]
    return int(min(uppers) - row["psi"]) if uppers else None


def _known_texts(lab: Lab) -> Row:
    loaded, space = lab.subject, lab.space
    walks = Walks(space, _SPARES * lab.size, lab.random("planted"))
    prompts = [walks.at(1 + index % 2)[index].tokens for index in range(_SPARES * lab.size)]
    prompts = [prompt for prompt in prompts if prompt and space.frame.text(prompt) is not None]
    planted: dict[str, str] = {}
    for prompt in prompts:
        # On the plain path, since the planted prompt is the upper bound.
        replay = space.replay(prompt, reader_for(loaded, _TEXT_TOKENS))
        if all(space.admits(rating.need) for rating in replay.ratings):
            planted |= dict.fromkeys(
                as_targets([loaded.vocabulary.show(replay.tokens)]), space.frame.text(prompt) or ""
            )
        if len(planted) > lab.size:  # one spare, for the empty prompt's own reply
            break
    swept = audited(lab, loaded, list(planted), sweep_only=True, max_length=1, budget=10**9)["texts"]
    texts = [
        {"text": row["text"], "psi": row["lower"], "planted": planted[row["text"]]}
        for row in swept
        if row["lower"] and row["lower"] == (row["upper"] or 2)
    ]
    return {"texts": texts[: lab.size]}


def _black_box(loaded: Loaded, scores: bool) -> Loaded:
    import torch

    boxed = copy.copy(local(loaded))
    boxed.has_gradients, boxed.offers = False, boxed.offers.model_copy(update={"prompt_logprobs": scores})
    boxed.neighbours = lambda groups: torch.tensor(loaded.vocabulary.spelled_like(groups))  # type: ignore[method-assign]
    return dataclasses.replace(loaded, model=boxed)


STUDY = Study(
    "How close does black-box search come to exact Psi as its budget grows?",
    conduct,
    most=500,
    budget=3200,
)
