"""A data set's Psi beside what a student learns from it, and Psi after training on exported pairs."""

import json
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tersest.page.blocks import Plot
from tersest.research.studies.kit import material
from tersest.research.studies.kit.lab import ONLY_UPPER_BOUNDS, Findings, Lab, Row, Study
from tersest.research.studies.kit.models import as_targets, greedy, reader_for, sampled
from tersest.research.studies.kit.searches import STORED_LENGTH, audited, compared, search_all, stored
from tersest.research.studies.kit.statistics import correlation_of_few, in_turn, mean
from tersest.research.studies.kit.tuning import Example, FineTuner, exchange
from tersest.results.study import Figure
from tersest.session.loading import Loaded

_TEXT_TOKENS = 8
_SETS = {"greedy": 0, "T 0.7": 0.7, "T 1.3": 1.3, "T 2": 2.0, "shuffled": 0}
_TEST_TEMPERATURE = 1.0
_TAUGHT = 128
_HELD_OUT = 64
_STEPS = 16
_PAIR_PASSES = 3
_BATCH = 16
_PAIR_BATCH = 6


def conduct(lab: Lab) -> Findings:
    requests = material.requests(lab.random("requests"))
    taught, held_out = requests[:_TAUGHT], requests[_TAUGHT : _TAUGHT + _HELD_OUT]
    test = lab.step("common test", {}, _replies, lab, held_out, _TEST_TEMPERATURE, False)["texts"]
    student = cache(lab.load_helper)
    searched, lengths, found, own, common = [], [], [], [], []
    sets = {
        name: [
            lab.step(
                "data sets", {"set": name, "part": part}, _replies, lab, asked, heat, name == "shuffled"
            )["texts"]
            for part, asked in (("taught", taught), ("held out", held_out))
        ]
        for name, heat in _SETS.items()
    }
    test = [text for text in test if not any(text in texts for texts, _ in sets.values())]
    for name, (texts, unseen) in sets.items():
        keys = [{"set": name, "text": text} for text in texts[: lab.size]]
        searched.append(search_all(lab, "searches", lambda: lab.subject, keys))
        unseen = [text for text in unseen if text not in texts]
        gains = lab.step("students", {"set": name}, _teach, lab, student, texts, unseen, test)
        length, witnessed = stored(name, searched[-1])
        lengths.append(length)
        found.append(witnessed)
        own.append(mean(f"{name}: nats a token that the student gains on more of the set", gains["own"]))
        common.append(
            mean(f"{name}: nats a token that the student gains on the common test", gains["common"])
        )

    figures = [*lengths, *found, *own, *common]
    for what, gained in (("its own set", own), ("the common test", common)):
        known = [
            (x.value, y.value)
            for x, y in zip(lengths, gained, strict=True)
            if x.value is not None and y.value is not None
        ]
        name = f"Rank correlation of stored length with the gain on {what}"
        figures += correlation_of_few(name, [x for x, _ in known], [y for _, y in known])
    changes, plots = _after_pairs(lab, {row["text"]: row for rows in searched for row in rows})
    names = list(_SETS)
    return Findings(
        figures + changes,
        [
            Plot(
                "Stored length, of the texts' own",
                "data set",
                {"under the teacher": in_turn(lengths)},
                True,
                names=names,
            ),
            Plot(
                "Nats a token that the student gains",
                "data set",
                {"on its own set": in_turn(own), "on the common test": in_turn(common)},
                names=names,
            ),
            *plots,
        ],
        method=[
            f"The model is the teacher. Each data set is the first {_TEXT_TOKENS} tokens of its replies to "
            f"{_TAUGHT} requests: greedy, at three temperatures, and greedy with the words shuffled.",
            f"A sample of each is searched. {STORED_LENGTH}",
            f"A fresh student takes {_STEPS} steps of {_BATCH} texts on each set. The common test is the "
            f"teacher's replies to other requests at temperature {_TEST_TEMPERATURE:g}, less any that a set "
            "holds.",
            f"A copy of the teacher then makes {_PAIR_PASSES} passes over the pairs that --export-pairs "
            "wrote for one sample of the texts. Those, and a second sample, are searched again from nothing.",
        ],
        limits=[
            ONLY_UPPER_BOUNDS,
            f"{len(_SETS)} data sets of one teacher can show only a very strong relation.",
            "A text is trained on only if it had a witness, and the other texts were not selected so. "
            "Compare each group with itself.",
        ],
    )


def _replies(lab: Lab, requests: list[str], temperature: float, shuffles: bool) -> Row:
    loaded, frame = lab.subject, lab.subject.frame()
    contexts, random = [frame.read(request) for request in requests], lab.random(requests[0], temperature)
    if temperature:
        reader = reader_for(loaded, _TEXT_TOKENS)
        seeds = random.integers(2**30, size=len(contexts)).tolist()
        outputs = sampled(loaded, list(zip(contexts, seeds, strict=True)), reader, temperature)
        texts = [reader.read(output).output for output in outputs]
    else:
        texts = [reading.output for reading in greedy(loaded, contexts, _TEXT_TOKENS)]
    if shuffles:
        texts = [" ".join(material.shuffled(random, text.split())) for text in texts]
    return {"texts": as_targets(texts)}


def _exported_pairs(lab: Lab, texts: list[str]) -> Row:
    with TemporaryDirectory() as folder:
        path = Path(folder, "pairs.jsonl")
        audited(lab, lab.subject, texts, no_sweep=True, budget=lab.budget, export_pairs=path)
        return {"pairs": list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))}


def _teach(
    lab: Lab, student: Callable[[], Loaded], texts: list[str], own: list[str], common: list[str]
) -> Row:
    loaded = student()
    tuner, start = FineTuner(lab, loaded, "student", rate_factor=0.25), loaded.frame().context(())

    def examples(written: list[str]) -> list[Example]:
        return [Example(start + loaded.vocabulary.spell(text), len(start)) for text in written]

    tests = {"own": examples(own), "common": examples(common)}
    before = {name: tuner.losses(test) for name, test in tests.items()}
    tuner.train(examples(texts), _STEPS, _BATCH)
    return {name: np.subtract(before[name], tuner.losses(test)).tolist() for name, test in tests.items()}


def _after_pairs(lab: Lab, searched: dict[str, Row]) -> tuple[list[Figure], list[Plot]]:
    drawn, count = material.shuffled(lab.random("groups"), list(searched)), min(lab.size, len(searched) // 2)
    pairs = lab.step("exported pairs", {}, _exported_pairs, lab, drawn[:count])["pairs"]
    if not pairs:
        lab.notices.append("The audit found no pair to train on. Raise --budget or --size.")
        return [], []
    groups = {"trained": [drawn[pair["row"] - 1] for pair in pairs], "other": drawn[count : 2 * count]}

    @cache
    def tuned() -> Loaded:
        tuner, frame = FineTuner(lab, lab.subject, "pairs", rate_factor=0.25), lab.subject.frame()
        turns = ([turn["content"] for turn in pair["messages"][-2:]] for pair in pairs)
        # A text is only the opening of a reply, so no stop is taught after it.
        examples = [exchange(lab.subject, frame, asked, reply, stops=False) for asked, reply in turns]
        tuner.train(examples, math.ceil(_PAIR_PASSES * len(pairs) / _PAIR_BATCH), _PAIR_BATCH)
        return tuner.checkpoint()

    figures, series = [], {}
    for group, texts in groups.items():
        before = [searched[text] for text in texts]
        after = search_all(lab, "after training", tuned, [{"group": group, "text": text} for text in texts])
        lengths = [
            stored(f"{group.capitalize()} texts, {when}", rows)[0]
            for when, rows in (("before training on pairs", before), ("after it", after))
        ]
        figures += lengths + compared(f"{group.capitalize()} texts", before, after)
        series[f"{group} texts"] = in_turn(lengths)
    return figures, [
        Plot("Stored length", "training on exported pairs", series, True, names=["before", "after"])
    ]


STUDY = Study(
    "Does a data set's Psi predict what a student learns? Does training on exported pairs lower Psi?",
    conduct,
    most=_TAUGHT // 2,
    budget=500,
    helper="EleutherAI/pythia-70m",
)
