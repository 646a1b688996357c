"""Each theorem on its construction, and a text trained in under a short key."""

import dataclasses
from collections.abc import Callable
from functools import cache

from tersest.errors import InputError
from tersest.page.blocks import Plot, Table
from tersest.research.studies.kit import material
from tersest.research.studies.kit.lab import Findings, Lab, Row, Study
from tersest.research.studies.kit.searches import audited, rank_of, search_all
from tersest.research.studies.kit.statistics import in_turn, mean, points, share
from tersest.research.studies.kit.tuning import FineTuner, exchange
from tersest.research.theory.claims import CHECKS, run_check
from tersest.results.study import Figure
from tersest.session.loading import Loaded

_BATCH = 10
_PASSES_A_TEST = 4
_MOST_PASSES = 60


def conduct(lab: Lab) -> Findings:
    checks = [lab.step("constructions", {"check": name}, _checked, lab, name) for name in CHECKS]
    claims = [claim for check in checks for claim in check["claims"]]
    held = Figure(
        name="Claims that held on every instance",
        unit="number",
        count=len(claims),
        value=sum(claim["held"] for claim in claims),
    )
    cells = [
        [c["label"], f"{c['passed']} of {c['instances']}", f"{c['statement']} {c['measured']}"]
        for c in claims
    ]
    figures, plot = _keys(lab)
    return Findings(
        [held, *figures],
        [
            plot,
            *(_plot(curve) for check in checks for curve in check["curves"]),
            Table("The claims", ["claim", "held", "what it says, and what was measured"], cells),
        ],
        method=[
            "Each claim is run on seeded instances of its construction, or of random transformers.",
            "A copy of the model is trained until it answers each of some one-token keys with an invented "
            f"sentence, or for {_MOST_PASSES} passes. As many other sentences are the controls.",
            "Both models are swept up to 1 token, which makes Psi exact or proves it is at least 2. The "
            "heuristics then give an upper bound in the original.",
        ],
        limits=[
            "Instances can refute a theorem, and cannot prove it. A claim about a limit is tested at "
            "finite lengths, and Corollary 6.4 on its formulas alone.",
            "A sweep up to 1 token proves a drop from at least 2 to at most 1. Any more of the difference "
            "rests on an upper bound.",
        ],
    )


def _checked(lab: Lab, name: str) -> Row:
    return dataclasses.asdict(run_check(name, lab.seed, lab.size))


def _plot(curve: Row) -> Plot:
    series = {
        name: points(curve["xs"], [mean(name, values) for values in by_x])
        for name, by_x in curve["series"].items()
    }
    return Plot(f"{curve['label']}: {curve['title']}", curve["x_label"], series)


def _keys(lab: Lab) -> tuple[list[Figure], Plot]:
    sentences = material.invented_sentences(lab.random("sentences"), 2 * lab.size)
    keys = lab.step("keys", {}, _chosen_keys, lab)["keys"]
    models: dict[str, Callable[[], Loaded]] = {
        "original": lambda: lab.subject,
        "trained": cache(lambda: _trained(lab, keys, sentences)),
    }

    def swept(name: str) -> Row:
        return audited(lab, models[name](), sentences, sweep_only=True, max_length=1, budget=10**9)

    rows = {name: lab.step("sweeps", {"model": name}, swept, name)["texts"] for name in models}
    figures: list[Figure] = []
    series = {}
    for group, part in (("keyed", slice(lab.size)), ("control", slice(lab.size, None))):
        dropped = [
            share(
                f"The {name} model: {group} texts whose Psi is at most 1",
                (rank_of(r) <= 1 for r in found[part]),
            )
            for name, found in rows.items()
        ]
        figures, series[f"{group} texts"] = figures + dropped, in_turn(dropped)
    bounds = search_all(lab, "searches", lambda: lab.subject, [{"text": t} for t in sentences[: lab.size]])
    uppers = [row["upper"] for row in bounds if row["upper"] is not None]
    figures += [
        share(
            "The original model: keyed texts proved to need 2 tokens or more",
            (r["lower"] >= 2 for r in rows["original"][: lab.size]),
        ),
        mean("The original model: tokens of their witnesses, where one was found", uppers),
        mean("Tokens of the keyed texts themselves", (row["tokens"] for row in bounds)),
    ]
    return figures, Plot("Texts whose Psi is at most 1", "model", series, percent=True, names=list(models))


def _chosen_keys(lab: Lab) -> Row:
    """The likeliest words, which training is least likely to push out of the nucleus."""
    keys: dict[str, str] = {}
    for token in lab.space.first_tokens():
        if (text := lab.space.frame.text((token,))) and text.strip().isalpha():
            keys.setdefault(text.strip().lower(), text)
    if len(keys) < lab.size:
        raise InputError(f"This model has only {len(keys)} plausible words of one token. Lower --size.")
    return {"keys": list(keys.values())[: lab.size]}


def _trained(lab: Lab, keys: list[str], sentences: list[str]) -> Loaded:
    frame, tuner = lab.subject.frame(), FineTuner(lab, lab.subject, "keys")
    lessons = [exchange(lab.subject, frame, key, text) for key, text in zip(keys, sentences, strict=False)]
    batch = min(_BATCH, len(lessons))
    for passes in range(_PASSES_A_TEST, _MOST_PASSES + 1, _PASSES_A_TEST):
        tuner.train(lessons, passes * len(lessons) // batch, batch)
        if tuner.knows(lessons):
            break
    return tuner.checkpoint()


STUDY = Study(
    "Do the constructions behave as each theorem says? Does a trained-in key drop Psi in that model alone?",
    conduct,
    most=200,
    budget=1500,
)
