"""Scoring on a server that cannot be teacher-forced: by how close an output comes."""

from collections.abc import Hashable, Sequence
from typing import Any

from rapidfuzz.distance import Indel, Prefix

from tersest.models.base import Rollout, Tokens
from tersest.prompts.space import PromptSpace
from tersest.search.problem import Score
from tersest.targets.base import Target, Verdict
from tersest.targets.reader import Reader

_PATIENCE = 12
"""Tokens read past a rejection. Without them, nearly every miss would look like every other."""
_SCALE = 10.0
"""Puts each of two shares on the scale of margins in nats."""
_SLACK = 8


class _Patient(Target):
    """Gives the verdicts of another, but rejects late."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def start(self) -> Hashable:
        return self._target.start(), 0

    def step(self, state: Any, data: bytes) -> Hashable:
        inner, late = state
        if inner is Verdict.REJECT:
            return inner if late + 1 >= _PATIENCE else (inner, late + 1)
        after = self._target.step(inner, data)
        return after if after in (Verdict.ACCEPT, Verdict.UNDECIDED) else (after, 0)

    def finish(self, state: Any, stopped: bool) -> Verdict:
        return Verdict.REJECT if state[0] is Verdict.REJECT else self._target.finish(state[0], stopped)

    def miss(self, output: str) -> float:
        return self._target.miss(output)


class ClosenessScorer:
    def __init__(self, space: PromptSpace, reader: Reader, text: str) -> None:
        self._space, self._text = space, text
        self._wanted = space.vocabulary.spell(text)
        # The model may spell the text in more tokens than the tokenizer does.
        self._reader = reader.retargeted(_Patient(reader.target)).shortened(2 * len(self._wanted) + _SLACK)
        self._reader.typical_steps = _PATIENCE + 1

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        model, scores = self._space.model, [Score()] * len(prompts)
        contexts = enumerate(map(self._space.frame.context, prompts))
        jobs = [Rollout(index, context) for index, context in contexts if len(context) < model.info.context]
        for finished in model.rollouts(jobs, self._reader):
            for job in finished:
                scores[job.key] = self._score(tuple(job.tokens))
        return scores

    def _score(self, output: Tokens) -> Score:
        reading, text = self._reader.read(output), self._text
        if reading.verdict is Verdict.ACCEPT:
            return Score(0.0, accepted=True, output=output)
        if reading.lost:
            return Score()
        shown = reading.output.strip()
        begun = Prefix.similarity(shown, text) / len(text)
        alike = Indel.normalized_similarity(shown[: 2 * len(text)].lower().split(), text.lower().split())
        missed = tuple(
            token for token in self._wanted if self._space.vocabulary.show([token]).strip() not in shown
        )
        return Score(round(1 + _SCALE * (2 - begun - alike), 3), missed=missed)
