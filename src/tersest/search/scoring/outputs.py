"""Scoring a prompt by the output it gives, for targets whose accepted outputs may begin any way."""

import math
from collections.abc import Sequence

from tersest.models.base import Rollout, Tokens
from tersest.prompts.space import PromptSpace
from tersest.search.problem import Score
from tersest.targets.base import Target, Verdict
from tersest.targets.reader import Reader, Reading

# Puts a miss, which runs from 0 to 1, on the scale of margins in nats.
_MISS_SCALE = 20.0
_RAMBLING = 4.0
_GLANCE = 40
_GLANCES_PER_LONG_LOOK = 12


class OutputScorer:
    """Reads only the start of most outputs: a proof needs all of one, but a guess is better cheap."""

    def __init__(self, space: PromptSpace, reader: Reader, glance: int = _GLANCE) -> None:
        self._space, self._reader = space, reader
        example = len(space.vocabulary.spell(reader.target.example or ""))
        self._length = example + (example // 2 + 8 if reader.target.needs_stop else glance)
        self._fruitless: float = 0
        """Glances since the last long look. Minus infinity once one has been enough."""

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        scores = self._look(prompts, self._reader.shortened(self._length))
        self._fruitless += -math.inf if any(score.accepted for score in scores) else len(prompts)
        if self._fruitless >= _GLANCES_PER_LONG_LOOK:
            # What is wanted may only come late in an output, so the most promising are read in full.
            count, self._fruitless = divmod(int(self._fruitless), _GLANCES_PER_LONG_LOOK)
            best = sorted(range(len(prompts)), key=lambda index: scores[index].loss)[:count]
            for index, score in zip(best, self._look([prompts[i] for i in best], self._reader), strict=True):
                if score.accepted:
                    scores[index] = score
                    self._length, self._fruitless = max(self._length, len(score.output) + 8), -math.inf
        return scores

    def _look(self, prompts: Sequence[Tokens], reader: Reader) -> list[Score]:
        model, frame = self._space.model, self._space.frame
        contexts = map(frame.context, prompts)
        jobs = [Rollout(index, c) for index, c in enumerate(contexts) if len(c) < model.info.context]
        scores = [Score()] * len(prompts)
        jobs = [job for finished in model.rollouts(jobs, reader) for job in finished]
        cases = [(reader.shown(frame, prompts[job.key]), tuple(job.tokens)) for job in jobs]
        readings = dict(reader.read_each(cases))
        for job, case in zip(jobs, cases, strict=True):
            reading = readings[case]
            if reading.verdict is Verdict.ACCEPT:
                scores[job.key] = Score(0.0, accepted=True, output=tuple(job.tokens))
            elif not reading.lost:
                scores[job.key] = Score(
                    round(1 + self._miss(job, reader.for_prompt(case[0]).target, reading), 3)
                )
        return scores

    def _miss(self, job: Rollout, target: Target, reading: Reading) -> float:
        """In nats, roughly."""
        return _RAMBLING * (target.needs_stop and not reading.stopped) + _MISS_SCALE * target.miss(
            reading.output
        )
