"""Bounds on Psi for one behaviour under rubrics that mean the same."""

import math
import sys
from collections.abc import Callable
from functools import cache
from itertools import combinations

from tersest.page.blocks import Plot, Table
from tersest.page.words import length_span
from tersest.prompts.space import PromptSpace
from tersest.research.studies.kit.lab import Findings, Lab, Row, Study
from tersest.research.studies.kit.material import BEHAVIOURS, Behaviour, shuffled
from tersest.research.studies.kit.models import require_chat
from tersest.research.studies.kit.searches import rank_of
from tersest.research.studies.kit.statistics import in_turn, mean, ratio_of_sums, share
from tersest.search.ledger import Ledger
from tersest.search.target_problem import TargetProblem
from tersest.session.loading import Loaded
from tersest.targets.base import Verdict
from tersest.targets.judge import Judge

_MAX_OUTPUT = 20
_OUTCOMES = {
    "0": ("Psi is 0", 0, 0),
    "1": ("a witness of 1 token", 1, 1),
    "2 or more": ("a longer witness", 2, sys.maxsize),
    "none": ("no witness", math.inf, math.inf),
}


def conduct(lab: Lab) -> Findings:
    space = lab.space
    judge = cache(lab.load_helper)
    chosen = shuffled(lab.random("behaviours"), BEHAVIOURS)[: lab.size]
    groups = [
        [
            lab.step("bounds", {"behaviour": each.cue, "rubric": rubric}, _bound, space, judge, each, rubric)
            for rubric in each.rubrics
        ]
        for each in chosen
    ]
    uppers = [[row["upper"] for row in group] for group in groups]
    figures = [
        share("Behaviours whose bounds differ between wordings", (len(set(each)) > 1 for each in uppers)),
        share(
            "Behaviours whose Psi is proved to differ",
            (max(row["lower"] for row in group) > min(map(rank_of, group)) for group in groups),
        ),
        mean(
            "Tokens between the wordings' upper bounds, where each has a witness",
            (max(each) - min(each) for each in uppers if None not in each),
        ),
        ratio_of_sums(
            "Pairs of verdicts on one output that disagree, until either wording accepts",
            map(_disagreements, groups),
        ),
    ]
    series = {}
    for number, rows in enumerate(zip(*groups, strict=True), 1):
        shares = [
            share(f"Wording {number}: {words}", (low <= rank_of(row) <= high for row in rows))
            for words, low, high in _OUTCOMES.values()
        ]
        figures, series[f"wording {number}"] = figures + shares, in_turn(shares)
    cells = [[length_span(row["lower"], row["upper"]), row["rubric"]] for group in groups for row in group]
    return Findings(
        figures,
        [
            Plot("Behaviours", "the witness's tokens", series, percent=True, names=list(_OUTCOMES)),
            Table("Each rubric", ["Psi", "rubric"], cells),
        ],
        method=[
            "Each behaviour has three model-written rubrics that are meant to say the same. The first is the "
            "plainest.",
            "Every rubric judges the same three prompts, shortest first, until it accepts an output: the "
            "empty one, a cue word and a request. So the luck of a search cannot pass for an effect of the "
            f"wording. An implausible prompt is skipped, and outputs are cut at {_MAX_OUTPUT} tokens.",
        ],
        limits=[
            "Only length 0 is exhausted, so Psi is exact at 0 and 1. Above that only upper bounds are "
            "compared, from two prompts.",
            "It measures one judge. A weak judge's verdicts move more.",
        ],
    )


def _bound(space: PromptSpace, judge: Callable[[], Loaded], behaviour: Behaviour, rubric: str) -> Row:
    require_chat(judge())
    problem = TargetProblem(space, Judge(rubric, judge().model, judge().frame()), _MAX_OUTPUT)
    ledger, verdicts = Ledger(problem), {}
    pasted = dict.fromkeys(space.frame.tokens(text) for text in ("", behaviour.cue, behaviour.request))
    prompts = sorted((prompt for prompt in pasted if prompt is not None), key=len)
    for prompt, rated in zip(prompts, space.rate(prompts), strict=True):
        if ledger.witness is None and space.admits(rated.rho_needed):
            (decision,) = (decision for decisions in problem.decide([prompt]) for decision in decisions)
            verdicts[space.frame.text(prompt)] = decision.verdict.value
            if decision.verdict is Verdict.ACCEPT:
                ledger.offer(prompt, decision.output, "pool")
    return {
        "lower": int(verdicts[""] == Verdict.REJECT.value),
        "upper": ledger.upper,
        "prompt": ledger.witness and ledger.witness.prompt,
        "output": ledger.witness and ledger.witness.output,
        "verdicts": verdicts,
    }


def _disagreements(group: list[Row]) -> tuple[int, int]:
    decided = [{p: v for p, v in row["verdicts"].items() if v != Verdict.UNDECIDED.value} for row in group]
    pairs = combinations(decided, 2)
    differ = [one[prompt] != other[prompt] for one, other in pairs for prompt in one.keys() & other.keys()]
    return sum(differ), len(differ)


STUDY = Study(
    "How much does Psi move when the judge's rubric is paraphrased?",
    conduct,
    most=len(BEHAVIOURS),
    helper="HuggingFaceTB/SmolLM2-1.7B-Instruct",
)
