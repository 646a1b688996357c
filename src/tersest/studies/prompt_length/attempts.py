"""Sampling and grading a model's attempts at problems."""

from collections.abc import Sequence

from tersest.prompts.conversation import PLACEHOLDER
from tersest.results.base import Message
from tersest.studies.kit.lab import Lab, Row
from tersest.studies.kit.models import reader_for, sampled
from tersest.studies.prompt_length.problems import WorkedProblem
from tersest.targets.trace import DEFAULT_CAP, trace_of, usual_markers

SAMPLES = 10
_SLACK_TOKENS = 8
_SLACK_TIMES = 1.25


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
