"""Problems with worked steps that a program can check, what stands before each, and attempts at them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, cycle, islice
from typing import Any

import numpy as np

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.prompts.conversation import PLACEHOLDER
from tersest.prompts.vocabulary import Vocabulary
from tersest.research.studies.kit.lab import Lab, Row
from tersest.research.studies.kit.material import NAMES, one_of, shuffled
from tersest.research.studies.kit.models import reader_for, sampled
from tersest.results.base import Message
from tersest.tables import Column, read_rows
from tersest.tables.columns import folded
from tersest.targets.trace import DEFAULT_CAP, trace_of, usual_markers

LEVELS = (2, 3, 4, 6, 9)
"""How many steps a generated problem has."""
_VERBS = {"+": ("finds", "buys", "gets", "wins"), "-": ("loses", "sells", "drops", "gives away")}
_ITEMS = ("pens", "coins", "stamps", "cards", "marbles", "shells")
_LARGEST = 12
_RESULT = re.compile(r"=\s*(-?\d+(?:\.\d+)?)")
_NUMBER = re.compile(r"(?<![\d.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_WORKING = re.compile(r"<<([^<>=]*)=([^<>=]*)>>")
_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_COLUMNS = (
    Column("query", None, ("query", "question", "problem"), "the name query"),
    Column("solution", None, ("solution", "working", "rationale"), "the name solution"),
    Column("answer", None, ("answer", "final answer", "result"), "the name answer"),
)
CONDITIONS = ("none", "short", "linear", "long", "swapped", "padded")
_SHORT = "Work step by step, and check each step with care."
_NEUTRAL = "The room is quiet. A clock hangs on the wall. The window is open, and the day is mild."
SAMPLES = 10
_SLACK_TOKENS = 8
_SLACK_TIMES = 1.25


@dataclass(frozen=True)
class WorkedProblem:
    query: str
    solution: str
    hint: str
    steps: tuple[Decimal, ...]
    """The result of each step. The last is the answer."""
    one_way: bool
    """A right output has these results, each after an equals sign, and no others."""

    def solved_by(self, output: str) -> bool:
        return numbers(output)[-1:] == [self.steps[-1]]

    def first_error(self, output: str) -> int | None:
        """The first step that is wrong or missing, from 1. None if every step is there."""
        written = iter(map(Decimal, _RESULT.findall(output)) if self.one_way else numbers(output))
        for place, step in enumerate(self.steps, 1):
            if not (next(written, None) == step if self.one_way else step in written):
                return place
        return None


def numbers(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]


def digest(problems: Sequence[WorkedProblem] | None) -> str:
    """Saved runs are held to this, so the hashed text keeps the class name that they were made with."""
    spelled = (ascii(problem).removeprefix("Worked") for problem in problems or ())
    text = "None" if problems is None else f"[{', '.join(spelled)}]"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def generated(
    random: np.random.Generator, steps: int, count: int, avoid: Sequence[WorkedProblem] = ()
) -> list[WorkedProblem]:
    """Different stories of small gains and losses."""
    problems: dict[WorkedProblem, None] = {}
    while len(problems) < count:
        if (problem := _story(random, steps)) not in avoid:
            problems[problem] = None
    return list(problems)


def _story(random: np.random.Generator, steps: int) -> WorkedProblem:
    name, items, totals = one_of(random, NAMES), one_of(random, _ITEMS), [int(random.integers(2, 10))]
    events: list[str] = []
    sums: list[str] = []
    while len(sums) < steps:
        sign, amount = one_of(random, list(_VERBS)), int(random.integers(1, 6))
        if 0 < (total := totals[-1] + int(f"{sign}{amount}")) <= _LARGEST:
            events.append(f"{one_of(random, _VERBS[sign])} {amount}")
            sums.append(f"{totals[-1]} {sign} {amount}")
            totals.append(total)
    query = f"{name} has {totals[0]} {items}, {', then '.join(events)}. How many now?"
    solution = "\n".join(f"{sum_} = {total}" for sum_, total in zip(sums, totals[1:], strict=True))
    return WorkedProblem(query, solution, _hint(sums), tuple(map(Decimal, totals[1:])), one_way=True)


def read_problems(source: Any) -> list[WorkedProblem]:
    problems = []
    for row in read_rows(source, _COLUMNS):
        if row.fault:
            raise InputError(f"At {row.place}, {row.fault}. Mend or remove it.")
        query, solution, answer = (checked_text(row.texts[c.role], c.role).strip() for c in _COLUMNS)
        if len(final := numbers(answer)) != 1:
            raise InputError(f"At {row.place}, the answer {answer!r:.40} is not one number.")
        workings = _WORKING.findall(solution)
        steps = [number for _, result in workings for number in numbers(result)[:1]]
        given = next((value for name, value in row.others.items() if folded(name) == "hint"), None)
        hint = str(given or "").strip() or _hint([sum_ for sum_, _ in workings])
        worked = f"{_WORKING.sub('', solution)}\nThe answer is {answer}."
        problems.append(
            WorkedProblem(query, worked, hint, tuple(steps if steps[-1:] == final else steps + final), False)
        )
    return problems


def _hint(sums: list[str]) -> str:
    """The operations in order, without their numbers."""
    names = [_OPERATIONS[sign] for sum_ in sums for sign in dict.fromkeys(sum_[1:]) if sign in _OPERATIONS]
    return ", ".join(names).capitalize() + "." if names else ""


def prompts(
    problems: Sequence[WorkedProblem], vocabulary: Vocabulary, random: np.random.Generator
) -> list[dict[str, str]]:
    """For each problem, its prompt under each condition."""
    hints = [problem.hint for problem in problems]
    long = " ".join(filter(None, shuffled(random, hints)))
    room = len(vocabulary.spell(long))
    filler = list(islice(cycle(_NEUTRAL.split()), room))
    used = list(accumulate(len(vocabulary.spell(f" {word}")) for word in filler))

    def padded(hint: str) -> str:
        # The hint comes last, next to the problem, as it does when it stands alone.
        words = int(np.searchsorted(used, room - len(vocabulary.spell(hint)), "right"))
        return " ".join([*filler[:words], hint]).strip()

    def another(hint: str) -> str:
        return next((other for other in shuffled(random, hints) if other and other != hint), "")

    return [
        dict(zip(CONDITIONS, ("", _SHORT, hint, long, another(hint), padded(hint)), strict=True))
        for hint in hints
    ]


class AttemptGrader:
    """Worked examples come first, as earlier turns, to show the form of an answer."""

    def __init__(self, lab: Lab, examples: Sequence[WorkedProblem]) -> None:
        turns = []
        for e in examples:
            turns += [Message(role="user", content=e.query), Message(role="assistant", content=e.solution)]
        self._lab, self._loaded = lab, lab.subject
        self._frame = lab.subject.frame([*turns, Message(role="user", content=PLACEHOLDER)])
        self._trace = trace_of(self._frame, usual_markers(self._frame), DEFAULT_CAP)

    def attempts(self, problem: WorkedProblem, prompts: dict[str, str]) -> Row:
        """Every prompt gets the same seeds and the same cap."""
        vocabulary = self._loaded.vocabulary
        solution = len(vocabulary.spell(problem.solution))
        reader = reader_for(self._loaded, int(_SLACK_TIMES * solution) + _SLACK_TOKENS, self._trace)
        seeds = self._lab.random("samples", problem.query).integers(2**30, size=SAMPLES).tolist()
        asked = [f"{prompt}\n{problem.query}" if prompt else problem.query for prompt in prompts.values()]
        for text in asked:
            vocabulary.require_no_control(text, "problem")
        jobs = [(self._frame.read(text), seed) for text in asked for seed in seeds]
        readings = [reader.read(output) for output in sampled(self._loaded, jobs, reader)]
        graded: Row = {"solution tokens": solution}
        for index, (name, prompt) in enumerate(prompts.items()):
            own = readings[index * SAMPLES :][:SAMPLES]
            graded[name] = {
                "prompt tokens": len(vocabulary.spell(prompt)),
                "outputs": [reading.output for reading in own],
                "cut off": [not reading.stopped for reading in own],
                "right": [reading.stopped and problem.solved_by(reading.output) for reading in own],
                "first error": [problem.first_error(reading.output) for reading in own],
            }
        return graded
