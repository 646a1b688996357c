"""Psi along one instruction fine-tune, and with worked examples given for free."""

import copy
import dataclasses
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from tersest.page.blocks import Plot
from tersest.prompts.vocabulary import LocalVocabulary
from tersest.research.studies.kit import material
from tersest.research.studies.kit.lab import ONLY_UPPER_BOUNDS, Findings, Lab, Row, Study
from tersest.research.studies.kit.models import greedy, tokenizer_of
from tersest.research.studies.kit.searches import STORED_LENGTH, compared, rank_of, search_all, stored
from tersest.research.studies.kit.statistics import mean, points, rank_correlation, share
from tersest.research.studies.kit.tuning import FineTuner, exchange
from tersest.session.loading import Loaded

_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role | capitalize }}: {{ turn.content + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_TASKS = (
    ("Repeat this: {a} {b} {name} {c}", "{a} {b} {name} {c}"),
    ("Greet {name} the {a}", "Hello, {name}! It is good to meet a real {a}."),
    ("Ask about {a} {b}", "What can you tell me about the {a} and the {b}?"),
    ("Reverse {a} {b} {c}", "{c} {b} {a}"),
    ("Chant {a} {b}", "{a} {b}, {a} {b}, {a} {b}!"),
    ("Compare {a} {b}", "The {a} is nothing like the {b}."),
)
_STEPS = (0, 4, 8, 16, 32)
_BATCH = 16
_TESTS = 120
_EXAMPLES = 4
_SLACK = 4
Task = tuple[str, str]


def conduct(lab: Lab) -> Findings:
    random, base = lab.random("tasks"), _with_template(lab.subject)
    tests = list(dict.fromkeys(_task(random, n) for n in range(_TESTS + 2 * lab.size)))
    lessons = [task for n in range(_STEPS[-1] * _BATCH) if (task := _task(random, n)) not in tests]
    kinds = {
        "answers": list(dict.fromkeys(answer for _, answer in tests))[: lab.size],
        "sentences": material.invented_sentences(lab.random("sentences"), lab.size),
    }
    checkpoint = _checkpoints(lab, base, lessons)

    followed, rows, taught = [], {}, {}
    for step in _STEPS:
        graded = lab.step("following", {"step": step}, _following, checkpoint, step, tests[:_TESTS])
        followed.append(share(f"After {step} steps: instructions followed", graded["right"]))
        model = partial(checkpoint, step)
        for kind, texts in kinds.items():
            rows[step, kind] = search_all(
                lab, "searches", model, [{"step": step, "text": t} for t in texts], rho=1
            )
        if step in (_STEPS[0], _STEPS[-1]):
            pairs = zip(kinds["answers"], _examples(kinds["answers"], tests, lessons), strict=True)
            keys = [{"step": step, "text": text, "given": given} for text, given in pairs]
            taught[step] = search_all(lab, "with examples", model, keys, rho=1)

    figures, lengths = list(followed), {}
    skill = [figure.value or 0 for figure in followed]
    for kind in kinds:
        by_step, found = zip(
            *(stored(f"After {n} steps, {kind}", rows[n, kind]) for n in _STEPS), strict=True
        )
        by_text = zip(*(rows[step, kind] for step in _STEPS), strict=True)
        agreements = (rank_correlation(skill, list(map(rank_of, searches))) for searches in by_text)
        name = f"Rank correlation of following with the upper bound, mean over {kind} whose bound moves"
        figures += [*by_step, *found, mean(name, (value for value in agreements if not math.isnan(value)))]
        lengths[kind] = points(_STEPS, by_step)
    for step, searches in taught.items():
        name = f"After {step} steps, given {_EXAMPLES} examples"
        figures += [*stored(name, searches), *compared(name, rows[step, "answers"], searches)]
    return Findings(
        figures,
        [
            Plot(
                "New instructions followed exactly",
                "training steps",
                {"the model": points(_STEPS, followed)},
                True,
            ),
            Plot("Stored length, of the texts' own", "training steps", lengths, percent=True),
        ],
        method=[
            f"A copy of the model is trained on {len(_TASKS)} kinds of generated instruction, {_BATCH} a "
            f"step, and measured at {len(_STEPS)} checkpoints. A base model gets a plain User and Assistant "
            "template.",
            "The texts are answers to instructions that it never saw, and unrelated invented sentences. The "
            "search is never told an instruction. Rho is 1, since training moves the nucleus.",
            f"{STORED_LENGTH} The given examples are other instructions of the answer's kind.",
        ],
        limits=[
            f"{ONLY_UPPER_BOUNDS} A correlation ranks a search that found nothing last.",
            "This is one narrow fine-tune. It teaches the answers' fixed wording as well as obedience, so "
            "the unrelated sentences are the fairer test.",
        ],
    )


def _task(random: np.random.Generator, number: int) -> Task:
    a, b, c = material.shuffled(random, material.THINGS)[:3]
    words = {"a": a, "b": b, "c": c, "name": material.one_of(random, material.NAMES)}
    request, answer = _TASKS[number % len(_TASKS)]
    return request.format(**words), answer.format(**words)


def _examples(answers: list[str], tests: list[Task], lessons: list[Task]) -> list[str]:
    verbs = {answer: request.split()[0] for request, answer in tests}
    alike = ([task for task in lessons if task[0].startswith(verbs[answer])] for answer in answers)
    return ["\n".join(f"{request}\n{answer}" for request, answer in tasks[:_EXAMPLES]) for tasks in alike]


def _with_template(loaded: Loaded) -> Loaded:
    if loaded.vocabulary.chat_template:
        return loaded
    tokenizer = copy.deepcopy(tokenizer_of(loaded))
    tokenizer.chat_template = _TEMPLATE
    return dataclasses.replace(
        loaded, vocabulary=LocalVocabulary(tokenizer, loaded.model.info.vocabulary_size)
    )


def _checkpoints(lab: Lab, base: Loaded, lessons: list[Task]) -> Callable[[int], Loaded]:
    """Checkpoints, which must be asked for in order. Nothing is trained until one is."""
    tuner, frame = cache(lambda: FineTuner(lab, base, "instructions", rate_factor=0.5)), base.frame()
    examples = [exchange(base, frame, *lesson) for lesson in lessons]

    @lru_cache(maxsize=1)
    def checkpoint(step: int) -> Loaded:
        tuner().train(examples, step, _BATCH)
        return tuner().checkpoint()

    return checkpoint


def _following(checkpoint: Callable[[int], Loaded], step: int, tests: list[Task]) -> Row:
    loaded = checkpoint(step)
    frame, longest = loaded.frame(), max(len(loaded.vocabulary.spell(answer)) for _, answer in tests)
    readings = greedy(loaded, [frame.read(request) for request, _ in tests], longest + _SLACK)
    pairs = zip(readings, tests, strict=True)
    return {"right": [reading.stopped and reading.output.strip() == answer for reading, (_, answer) in pairs]}


STUDY = Study(
    "Does Psi track how well a model follows instructions? How far do given examples lower it?",
    conduct,
    most=500,
    budget=800,
    model="EleutherAI/pythia-70m",
)
