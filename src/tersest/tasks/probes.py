"""Measuring what a prompt's length does to a task."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from tersest.bounds import pass_from_loss, pass_from_samples
from tersest.models.reductions import keep
from tersest.prompts.vocabulary import Vocabulary
from tersest.search.sampling import sampled_verdicts
from tersest.targets.base import Verdict
from tersest.tasks.graders.base import Question
from tersest.tasks.graders.forced import Choices, Likelihood
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.outline import WORD, Outline
from tersest.tasks.pairs import Pair
from tersest.tasks.task import Task

_NEUTRAL = (
    "The corridor on the second floor has six doors and two windows.",
    "A bus leaves the square every twenty minutes during the day.",
    "The shelf by the stairs holds maps, string and spare keys.",
    "Rain fell in the morning, and the afternoon stayed grey.",
    "The path follows the canal as far as the old lock.",
    "Most of the chairs in the hall are stacked against the wall.",
    "The clock above the gate was repainted in the spring.",
    "A delivery of paper arrives on the first day of each month.",
    "The field behind the station is mown twice a year.",
    "There is a bench halfway up the hill, next to a signpost.",
    "The lamps along the bridge come on at dusk.",
)
_FADE_TOKENS = 128


class Measurement(NamedTuple):
    passed: bool
    nll: float
    nnll: float
    pass_at_k: float
    query_gap: float | None
    effects: list[float]
    """At each of the answer's tokens, for the one prompt whose fading is measured."""


def beginnings(prompt: str) -> list[str]:
    """None of it, and its first eighth, quarter and half, then all. Placeholders stay."""
    outline = Outline(prompt, ())
    words = outline.pieces(prompt, WORD)
    cuts = [outline.only(prompt, words[: len(words) * eighths // 8]) for eighths in (0, 1, 2, 4)]
    return list(dict.fromkeys([*cuts, prompt]))


def worked_examples(pairs: Sequence[Pair], vocabulary: Vocabulary, longest: int) -> list[str]:
    """None, and then 1, 2, 4 and more of them, as far as they fit."""
    counts = (2**power for power in range(len(pairs).bit_length()))
    prompts = ("".join(f"{pair.query}\n{pair.answer}\n\n" for pair in pairs[:n])[:-1] for n in counts)
    return ["", *(prompt for prompt in prompts if len(vocabulary.spell(prompt)) <= longest)]


def padded(prompt: str, vocabulary: Vocabulary, longest: int) -> list[str]:
    """With neutral text before it, in three amounts, the last of which brings it near `longest` tokens."""
    room, used = longest - len(vocabulary.spell(prompt)) - 2, 0
    sentences: list[str] = []
    for sentence in cycle(_NEUTRAL):
        if (used := used + max(1, len(vocabulary.spell(" " + sentence)))) > room:
            break
        sentences.append(sentence)
    counts = dict.fromkeys(len(sentences) // share for share in (9, 3, 1))
    return [f"{' '.join(sentences[:count])}\n{prompt}".rstrip(" ") for count in counts if count]


def in_couples(pairs: Sequence[Pair], vocabulary: Vocabulary, random: np.random.Generator) -> list[Pair]:
    """Reordered, so that rows 2i and 2i + 1 have queries of like length and, if possible, other answers."""
    couples: list[list[Pair]] = []
    waiting: list[Pair] = []
    for pair in sorted(pairs, key=lambda pair: len(vocabulary.spell(pair.query))):
        if waiting and waiting[-1].answer != pair.answer:
            couples.append([waiting.pop(), pair])
        else:
            waiting.append(pair)
    couples += [waiting[start : start + 2] for start in range(0, len(waiting) - 1, 2)]
    random.shuffle(couples)
    return [pair for couple in couples for pair in couple]


class Probe:
    def __init__(self, task: Task, attempts: int, samples: int, seed: int) -> None:
        self._task, self._attempts, self._samples, self._seed = task, attempts, samples, seed
        self._likelihood = Likelihood(task.space, per_token=False, alpha=None)
        self._scorer = task.grader if isinstance(task.grader, Choices) else self._likelihood

    def measure(self, prompt: str, rows: range, against: str | None) -> Iterator[Measurement]:
        """`rows` are whole couples. `against` is the prompt to measure this one's effect from, if any."""
        task, pairs = self._task, self._task.pairs
        task.grade([prompt], rows)
        contexts = {row: task.context(prompt, pairs[row]) for row in rows}
        swaps = [(row ^ 1, row) for row in rows if pairs[row ^ 1].answer != pairs[row].answer]
        asked = [(row, row) for row in rows] + swaps  # whose query, and whose answer
        graded = self._scorer.grade([Question(contexts[query], pairs[answer]) for query, answer in asked])
        losses = {asked[index]: grade.loss or 0.0 for index, grade in graded}
        for row in rows:
            nll, swapped = losses[row, row], losses.get((row ^ 1, row))
            answer = self._likelihood.answer(pairs[row])
            yield Measurement(
                passed=bool(task.grades[prompt][row].passed),
                nll=nll,
                nnll=nll / (len(answer) if self._scorer is self._likelihood else 1),
                pass_at_k=self._pass_at_k(Question(contexts[row], pairs[row]), nll, row),
                query_gap=None if swapped is None else abs(swapped - nll),
                effects=[] if against is None else self._effects(prompt, against, pairs[row]),
            )

    def _pass_at_k(self, question: Question, nll: float, row: int) -> float:
        task = self._task
        if not self._samples or not isinstance(task.grader, Greedy):
            return pass_from_loss(nll, self._attempts)
        random, reader = np.random.default_rng([self._seed, 6, row]), task.grader.reader(question.pair)
        verdicts = sampled_verdicts(task.space.model, question.context, reader, self._samples, 1, random)
        return pass_from_samples(self._samples, sum(v is Verdict.ACCEPT for v in verdicts), self._attempts)

    def _effects(self, prompt: str, against: str, pair: Pair) -> list[float]:
        task, answer = self._task, self._likelihood.answer(pair)[:_FADE_TOKENS]
        if not task.space.model.offers.distribution:
            return []
        sequences = [task.context(text, pair) + answer[:-1] for text in (prompt, against)]
        first, second = task.space.model.read(sequences, [len(answer)] * 2, keep)
        return [
            float((a.softmax(0) - b.softmax(0)).abs().sum() / 2) for a, b in zip(first, second, strict=True)
        ]
