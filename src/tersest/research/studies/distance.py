"""Prompting distance beside semantic distance, and what one-token edits of a prompt do to its output."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from tersest.models.base import Tokens
from tersest.models.embedding import Embedder
from tersest.options.targets import DEFAULT_EMBEDDER
from tersest.page.blocks import Plot, Point, Table
from tersest.prompts.space import PromptSpace
from tersest.research.studies.kit import material
from tersest.research.studies.kit.lab import ONLY_UPPER_BOUNDS, Findings, Lab, Row, Study
from tersest.research.studies.kit.models import as_targets, greedy
from tersest.research.studies.kit.searches import search_all
from tersest.research.studies.kit.statistics import in_turn, rank_correlation, ratio_of_sums, resampled, share
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import is_keyword

_TEXT_TOKENS = 10
_SENSITIVE = 0.5
_SHOWN_EDITS = 8
_METRICS = {"edits": "token edits", "semantic": "cosine distance"}
_GROUPS = {
    "delete": ("edit", "Deleting a token"),
    "similar": ("edit", "Swapping for a similar token"),
    "random": ("edit", "Swapping for a random plausible token"),
    "content": ("token", "Editing a content word"),
    "other": ("token", "Editing a common word or a mark"),
}


def conduct(lab: Lab) -> Findings:
    embedder = Embedder(lab.options.helper, lab.options, lab.meter)
    lab.hold("helper's weights", embedder.weights)
    lab.hold_identity("helper", embedder.identity)
    space = lab.space
    texts = lab.step("texts", {}, _texts, lab)["texts"]
    rows = search_all(lab, "searches", lambda: lab.subject, [{"text": text} for text in texts])
    found = [row for row in rows if row["prompt"]]
    figures = [share("Texts with a witness that is not empty", (row["prompt"] for row in rows))]

    apart = lab.step("distances", {}, _distances, found, space, embedder)
    between_texts, pairs = np.array(apart["texts"]), list(combinations(range(len(found)), 2))
    plots = []
    for metric, words in _METRICS.items():
        between_prompts = np.array(apart[metric])
        name = f"Rank correlation of the texts' cosine distance with their prompts' {words}"
        figures.append(
            resampled(name, range(len(found)), partial(_agreement, between_texts, between_prompts))
        )
        marks = {"a pair of texts": [Point(between_texts[pair], between_prompts[pair]) for pair in pairs]}
        title = f"Prompting distance, by {words}"
        plots.append(Plot(title, "the texts' cosine distance", marks, x_scale="linear", scatter=True))

    by_prompt = [
        lab.step("edits", {"prompt": row["prompt"]}, _edited, lab, space, embedder, row["prompt"])["edits"]
        for row in found
    ]
    effects = {}
    for effect in ("redundant", "sensitive"):
        shares = [
            ratio_of_sums(f"{words}: {effect}", (_count(edits, field, group, effect) for edits in by_prompt))
            for group, (field, words) in _GROUPS.items()
        ]
        figures, effects[effect] = figures + shares, in_turn(shares)
    plots.append(Plot("One-token edits", "the edit, or the token edited", effects, True, names=list(_GROUPS)))
    return Findings(
        figures,
        [*plots, *_examples(lab.tables.get("edits", []))],
        method=[
            f"The texts are the first {_TEXT_TOKENS} tokens of the model's replies to short requests. The "
            "search never sees the requests. Intervals resample texts, not pairs.",
            "Each token of each witness is deleted, swapped for its nearest plausible neighbour in "
            "embedding, and swapped for a random plausible token. An edit is redundant if the first "
            f"{_TEXT_TOKENS} output tokens stay the same, and sensitive if they move by a cosine distance "
            f"over {_SENSITIVE}.",
        ],
        limits=[
            f"{ONLY_UPPER_BOUNDS} So each distance is an estimate, from witnesses that need not be "
            "canonical.",
            "The search starts from a text's own words, which pulls the two distances together.",
            "It has already tried to delete each token, so its witnesses have fewer redundant ones than "
            "people's prompts would.",
        ],
    )


def _texts(lab: Lab) -> Row:
    frame, requests = lab.subject.frame(), material.requests(lab.random("requests"))[: 2 * lab.size]
    replies = greedy(lab.subject, [frame.read(request) for request in requests], _TEXT_TOKENS)
    return {"texts": as_targets(reply.output for reply in replies)[: lab.size]}


def _distances(found: list[Row], space: PromptSpace, embedder: Embedder) -> Row:
    texts, prompts = ([row[field] for row in found] for field in ("text", "prompt"))
    spelled = [space.frame.tokens(prompt) or () for prompt in prompts]
    return {
        "texts": [[embedder.distance(a, b) for b in texts] for a in texts],
        "semantic": [[embedder.distance(a, b) for b in prompts] for a in prompts],
        "edits": [[Levenshtein.distance(a, b) for b in spelled] for a in spelled],
    }


def _agreement(first: NDArray[Any], second: NDArray[Any], drawn: NDArray[Any]) -> float:
    """A text that was drawn twice is not paired with itself."""
    left, right = (drawn[side] for side in np.triu_indices(len(drawn), 1))
    pairs = left[left != right], right[left != right]
    return rank_correlation(first[pairs], second[pairs]) if len(pairs[0]) else float("nan")


def _edited(lab: Lab, space: PromptSpace, embedder: Embedder, text: str) -> Row:
    frame, prompt = space.frame, space.frame.tokens(text) or ()
    edits = [
        {
            "edit": kind,
            "token": "content" if is_keyword(space.vocabulary.show([prompt[place]]).strip()) else "other",
            "prompt": edited,
        }
        for place, kind, tokens in _edits(Lexicon(space, [], lab.random("edits", text)), prompt)
        if (edited := frame.text(tokens)) is not None
    ]
    contexts = [frame.read(each) for each in (text, *(edit["prompt"] for edit in edits))]
    original, *outputs = (reading.output for reading in greedy(lab.subject, contexts, _TEXT_TOKENS))
    measured = []
    for edit, output in zip(edits, outputs, strict=True):
        moved = embedder.distance(original, output)
        effects = {"redundant": output == original, "sensitive": moved > _SENSITIVE}
        measured.append({**edit, "output": output, "moved": moved, **effects})
    return {"output": original, "edits": measured}


def _edits(lexicon: Lexicon, prompt: Tokens) -> Iterator[tuple[int, str, Tokens]]:
    for place, token in enumerate(prompt):
        before, after = prompt[:place], prompt[place + 1 :]
        yield place, "delete", before + after
        for kind, others in (
            ("similar", lexicon.alike(before, (token,), 1)),
            ("random", lexicon.after(before).draw([lexicon.random.random()], heat=np.inf, without=token)),
        ):
            yield from ((place, kind, (*before, other, *after)) for other in others)


def _count(edits: list[Row], field: str, group: str, effect: str) -> tuple[int, int]:
    effects = [edit[effect] for edit in edits if edit[field] == group]
    return sum(effects), len(effects)


def _examples(rows: list[Row]) -> Iterator[Table]:
    edits = [(row["prompt"], edit) for row in rows for edit in row["edits"]]
    kinds = {
        "The most sensitive edits": sorted(edits, key=lambda pair: -pair[1]["moved"]),
        "Some redundant edits": [pair for pair in edits if pair[1]["redundant"]],
    }
    for title, chosen in kinds.items():
        cells = [[f"{e['moved']:.2f}", f'"{old}" to "{e["prompt"]}": {e["output"]}'] for old, e in chosen]
        yield Table(title, ["moved", "the edit, and the new output"], cells[:_SHOWN_EDITS])


STUDY = Study(
    "How does prompting distance relate to semantic distance? Which one-token edits are sensitive?",
    conduct,
    most=material.MOST_REQUESTS // 2,
    budget=2400,
    helper=DEFAULT_EMBEDDER,
)
