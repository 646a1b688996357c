"""Nucleus sizes beside the power law's estimate, and the share of plausible texts that can be compressed."""

import numpy as np

from tersest.models.base import Tokens
from tersest.models.reductions import keep
from tersest.page.blocks import Plot, Point
from tersest.prompts import census, nucleus
from tersest.prompts.walks import Walks
from tersest.research.studies.kit import material
from tersest.research.studies.kit.lab import Findings, Lab, Row, Study
from tersest.research.studies.kit.models import as_targets, greedy, reader_for, sampled
from tersest.research.studies.kit.searches import saves, search_all
from tersest.research.studies.kit.statistics import points, rank_correlation, resampled, share
from tersest.results.study import Figure

_RHOS = (0.9, 0.99, 0.999, 0.9999)
_TEXT_TOKENS = 8
_CONTEXTS_PER_ITEM = 6
_SPARES = 3
"""Texts are drawn this many times over, since some repeat, end early or break a character."""
_SAVINGS = (1, 2, 4)


def conduct(lab: Lab) -> Findings:
    contexts = lab.step("nuclei", {}, _nuclei, lab)["contexts"]
    figures = [resampled("The power law's exponent, median", (c["exponent"] for c in contexts), np.median)]
    sizes = {}
    for place, rho in enumerate(_RHOS):
        pairs = [(c["estimated"][place], c["real"][place]) for c in contexts if c["estimated"][place]]
        sizes[f"rho {rho}"] = [Point(*pair) for pair in pairs]
        figures += _fit_figures(f"Nuclei at rho {rho}", pairs)

    curves = {}
    for kind, texts in lab.step("texts", {}, _texts, lab).items():
        rows = search_all(lab, "searches", lambda: lab.subject, [{"kind": kind, "text": t} for t in texts])
        shares = [
            share(
                f"{kind.capitalize()} texts with a prompt shorter by {c} or more", (saves(r, c) for r in rows)
            )
            for c in _SAVINGS
        ]
        figures, curves[kind] = figures + shares, points(_SAVINGS, shares)
    return Findings(
        figures,
        [
            Plot(
                "Real nucleus size",
                "the power law's estimate",
                sizes,
                y_scale="log",
                scatter=True,
                diagonal=True,
            ),
            Plot("Texts shown to be compressible", "tokens saved", curves, percent=True, x_scale="linear"),
        ],
        method=[
            f"A context is the first 0 to {_TEXT_TOKENS - 1} tokens of a prompt that the model samples. Its "
            "exponent is fitted to its own ranked probabilities. The estimate needs an exponent above 1.",
            f"Texts have {_TEXT_TOKENS} tokens. Uniform ones take any token of the nucleus (rho "
            f"{lab.space.rho:g}) with equal chance, sampled ones follow the model's odds, and greedy ones "
            "open its replies.",
        ],
        limits=[
            "A share of compressible texts counts witnesses, so the true share is at least as large.",
            "The theory counts every plausible text once. Uniform steps only approach that: they favour "
            "texts whose nuclei are small.",
        ],
    )


def _fit_figures(name: str, pairs: list[tuple[float, float]]) -> list[Figure]:
    ratios = [real / estimated for estimated, real in pairs]
    return [
        resampled(f"{name}: real size over the estimate, median", ratios, np.median),
        share(f"{name}: within a factor of 2", (0.5 <= ratio <= 2 for ratio in ratios)),
        resampled(f"{name}: rank correlation", pairs, lambda drawn: rank_correlation(*drawn.T)),
    ]


def _sampled_prompts(lab: Lab, count: int, purpose: str) -> list[Tokens]:
    seeds = lab.random(purpose).integers(2**30, size=count).tolist()
    jobs = [(lab.space.frame.prefix, seed) for seed in seeds]
    return sampled(lab.subject, jobs, reader_for(lab.subject, _TEXT_TOKENS))


def _nuclei(lab: Lab) -> Row:
    random, size = lab.random("depths"), lab.space.model.info.vocabulary_size
    drawn = _sampled_prompts(lab, _CONTEXTS_PER_ITEM * lab.size, "contexts")
    parents = list(dict.fromkeys(tokens[: random.integers(len(tokens))] for tokens in drawn))
    contexts = []
    for parent, logits in zip(parents, lab.space.next_rows(parents, keep), strict=True):
        if (slope := census.exponent([logits], 1)) is not None:
            contexts.append(
                {
                    "token_ids": parent,
                    "exponent": slope,
                    "real": [int(nucleus.inside(logits, rho, 1).sum()) for rho in _RHOS],
                    "estimated": [census.branching(slope, rho, size) for rho in _RHOS],
                }
            )
    return {"contexts": contexts}


def _texts(lab: Lab) -> Row:
    space, count, show = lab.space, _SPARES * lab.size, lab.space.vocabulary.show
    walks = Walks(space, count, lab.random("walks")).at(_TEXT_TOKENS)
    drawn = [
        tokens
        for tokens in _sampled_prompts(lab, count, "texts")
        if len(tokens) == _TEXT_TOKENS and space.vocabulary.usable[list(tokens)].all()
    ]
    asked = [space.frame.read(request) for request in material.requests(lab.random("requests"))[:count]]
    kinds = {
        "uniform": [show(walk.tokens) for walk in walks],
        "sampled": [
            show(t) for t, r in zip(drawn, space.rate(drawn), strict=True) if space.admits(r.rho_needed)
        ],
        "greedy": [reading.output for reading in greedy(lab.subject, asked, _TEXT_TOKENS)],
    }
    return {kind: as_targets(texts)[: lab.size] for kind, texts in kinds.items()}


STUDY = Study(
    "Do real nucleus sizes follow the power-law estimate, and what share of texts is compressible?",
    conduct,
    most=material.MOST_REQUESTS,
    budget=1200,
)
