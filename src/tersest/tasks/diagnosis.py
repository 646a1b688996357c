"""What a prompt's length does to a task: the prompts to try, their measurements, and a plain reading."""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from tersest.bounds import mean_interval, pass_from_loss, pass_from_samples, share_interval
from tersest.models.reductions import keep
from tersest.page.words import percent, points
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.tasks import DiagnoseResult, FadePoint, LengthPoint, Mean
from tersest.search.sampling import sampled_verdicts
from tersest.targets.base import Verdict
from tersest.tasks.certificates import change
from tersest.tasks.graders.base import Question
from tersest.tasks.graders.forced import Choices, Likelihood
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.pairs import Pair
from tersest.tasks.prompt_file import Turn, conversation_text, parse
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
_FEWEST_FOR_A_TREND = 3


class Measurement(NamedTuple):
    passed: bool
    nll: float
    nnll: float
    pass_at_k: float
    query_gap: float | None
    effects: list[float]
    """At each of the answer's tokens, for the one prompt whose fading is measured."""


def worked_examples(pairs: Sequence[Pair], task: Task, longest: int) -> list[str]:
    """None, and then 1, 2, 4 and more of them, as far as they fit. Beside a system prompt they are turns."""

    def prompt(shown: Sequence[Pair]) -> str:
        if not (task.placement.apart and task.placement.takes_turns):
            return "".join(f"{pair.query}\n{pair.answer}\n\n" for pair in shown)[:-1]
        exchanges = ((Turn("user", pair.query), Turn("assistant", pair.answer or "")) for pair in shown)
        return conversation_text(chain.from_iterable(exchanges))

    prompts = (prompt(pairs[: 2**power]) for power in range(len(pairs).bit_length()))
    return ["", *(text for text in prompts if len(task.tokens(text)) <= longest)]


def padded(prompt: str, task: Task, longest: int) -> list[str]:
    """With neutral text before it, in three amounts, the last of which brings it near `longest` tokens."""
    room, used = longest - len(task.tokens(prompt)) - 2, 0
    sentences: list[str] = []
    for sentence in cycle(_NEUTRAL):
        if (used := used + max(1, len(task.space.vocabulary.spell(" " + sentence)))) > room:
            break
        sentences.append(sentence)
    file = parse(prompt)
    first, *rest = (part.content for part in file.parts)
    counts = dict.fromkeys(len(sentences) // share for share in (9, 3, 1))
    return [file.rewritten([f"{' '.join(sentences[:count])}\n{first}", *rest]) for count in counts if count]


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
        contexts = {row: task.context(prompt, pairs[row], forced=True) for row in rows}
        swaps = [(row ^ 1, row) for row in rows if pairs[row ^ 1].answer != pairs[row].answer]
        asked = [(row, row) for row in rows] + swaps  # whose query, and whose answer
        graded = self._scorer.grade([Question(contexts[query], pairs[answer]) for query, answer in asked])
        losses = {asked[index]: grade.loss or 0.0 for index, grade in graded}
        for row in rows:
            nll, swapped = losses[row, row], losses.get((row ^ 1, row))
            answer = self._likelihood.answer(pairs[row], contexts[row])
            yield Measurement(
                passed=bool(task.grades[prompt][row].passed),
                nll=nll,
                nnll=nll / (len(answer) if self._scorer is self._likelihood else 1),
                pass_at_k=self._pass_at_k(Question(task.context(prompt, pairs[row]), pairs[row]), nll, row),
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
        task = self._task
        answer = self._likelihood.answer(pair, task.context(prompt, pair))[:_FADE_TOKENS]
        if not task.space.model.offers.distribution:
            return []
        sequences = [task.context(text, pair, forced=True) + answer[:-1] for text in (prompt, against)]
        first, second = task.space.model.read(sequences, [len(answer)] * 2, keep)
        return [
            float((a.softmax(0) - b.softmax(0)).abs().sum() / 2) for a, b in zip(first, second, strict=True)
        ]


def length_point(
    series: Literal["content", "padding"], prompt: str, tokens: int, column: Sequence[Measurement]
) -> LengthPoint:
    correct = sum(row.passed for row in column)
    low, high = share_interval(correct, len(column))
    return LengthPoint(
        series=series,
        prompt=prompt,
        tokens=tokens,
        accuracy=Mean(value=correct / len(column), low=low, high=high, rows=len(column)),
        nll=_mean([row.nll for row in column]),
        nnll=_mean([row.nnll for row in column]),
        pass_at_k=_mean([row.pass_at_k for row in column], most=1),
        query_gap=_mean(gaps) if (gaps := _gaps(column)) else None,
    )


def fading(column: Sequence[Measurement]) -> list[FadePoint]:
    """At the first token, the second, and then over stretches that double."""
    found, first, last = [], 1, 1
    while reached := [row.effects[first - 1 : last] for row in column if len(row.effects) >= first]:
        effect = _mean(list(map(fmean, reached)), most=1)
        found.append(FadePoint(first=first, last=first + max(map(len, reached)) - 1, effect=effect))
        first, last = last + 1, 2 * last
    return found


def reading(result: DiagnoseResult, columns: dict[str, list[Measurement]], what: str) -> list[str]:
    content = [point for point in result.points if point.series == "content"]
    bare, whole, longest = content[0], content[-1], result.points[-1]
    lines = []
    if whole is not bare:
        lines.append(f"With {what} ({whole.tokens:,} tokens) against none: {_compared(bare, whole, columns)}")
    if majority := result.majority:
        beaten = (
            ""
            if any(p.accuracy.value > majority.accuracy for p in result.points)
            else " No prompt beat that."
        )
        lines.append(f'Always answering "{majority.label}" would get {percent(majority.accuracy)}.{beaten}')
    if (best := max(content, key=lambda point: point.accuracy.value)) not in (bare, whole):
        lines.append(
            f"The highest accuracy, {percent(best.accuracy.value)}, came at {best.tokens:,} tokens. "
            "It is the best of several on the same rows, so expect less on new ones."
        )
    if longest is not whole:
        lines.append(
            f"With neutral text added, to {longest.tokens:,} tokens: {_compared(whole, longest, columns)}"
        )
        lines += _drowning(whole, longest, columns)
    lines += _fading(result.fading)
    return [
        *lines,
        "These are measurements of this model on these rows. The theory gives no threshold for it.",
    ]


def _compared(before: LengthPoint, after: LengthPoint, columns: dict[str, list[Measurement]]) -> str:
    old, new = ([row.passed for row in columns[point.prompt]] for point in (before, after))
    found = change(old, new)
    assert found is not None
    verdict = "a gain" if found.low > 0 else "a loss" if found.high < 0 else "no clear change"
    return (
        f"accuracy goes from {percent(found.before)} to {percent(found.after)}, {verdict} (95% interval "
        f"{points(found.low)} to {points(found.high)} points). The loss goes from {before.nll.value:.2f} to "
        f"{after.nll.value:.2f} nats."
    )


def _drowning(
    whole: LengthPoint, longest: LengthPoint, columns: dict[str, list[Measurement]]
) -> Iterator[str]:
    if whole.query_gap and longest.query_gap:
        before, after = (_gaps(columns[point.prompt]) for point in (whole, longest))
        shifts = [new - old for old, new in zip(before, after, strict=True)]
        low, high = mean_interval(shifts) if len(shifts) > 1 else (0, 0)
        verdict = "less" if high < 0 else "more" if low > 0 else "about as much, as far as these rows show"
        yield (
            f"Swapping in another row's query moves an answer's loss by {whole.query_gap.value:.2f} nats, "
            f"and by {longest.query_gap.value:.2f} under the padding: the query then matters {verdict}."
        )


def _fading(curve: list[FadePoint]) -> Iterator[str]:
    curve = [point for point in curve if point.effect.rows >= _FEWEST_FOR_A_TREND]
    if len(curve) > 1:
        first, last = curve[0], curve[-1]
        place = f"token {last.first}" if last.first == last.last else f"tokens {last.first} to {last.last}"
        yield (
            f"The prompt moves {percent(first.effect.value)} of the probability at the answer's first token, "
            f"and {percent(last.effect.value)} at {place} ({last.effect.rows:,} rows reach that far)."
            + (" These answers are too short to show fading." if len(curve) <= _FEWEST_FOR_A_TREND else "")
        )


def _gaps(column: Sequence[Measurement]) -> list[float]:
    """One for each couple, since its two swaps are not independent."""
    couples = zip(column[::2], column[1::2], strict=True)
    return [
        (a.query_gap + b.query_gap) / 2
        for a, b in couples
        if a.query_gap is not None and b.query_gap is not None
    ]


def _mean(values: Sequence[float], most: float = float("inf")) -> Mean:
    """Of values that lie between 0 and `most`."""
    if len(values) < 2:
        return Mean(value=fmean(values), low=None, high=None, rows=len(values))
    low, high = mean_interval(values)
    return Mean(value=fmean(values), low=max(0, low), high=min(most, high), rows=len(values))
