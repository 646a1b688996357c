"""Scoring a prompt by the output it gives, for targets whose accepted outputs may begin any way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import Prefix

from tersest.models.base import Rollout, Tokens
from tersest.models.reductions import winners
from tersest.prompts.space import PromptSpace
from tersest.search.problem import CLEAR_LEAD, Score
from tersest.targets.base import Verdict
from tersest.targets.reader import Reader

# Puts a miss, which runs from 0 to 1, on the scale of margins in nats.
_MISS_SCALE = 20.0
_RAMBLING = 4.0
_OPENING = 32
"""The tokens of an output that are read, beyond the length of the target's example."""
_OPENINGS_PER_WHOLE = 12
"""While no prompt has worked, one output in so many is read to its end."""
_TELLING_BYTES = 3
"""A shorter first token begins too many other words."""


class OutputScorer:
    """Reads only the start of most outputs: a proof needs all of one, but a guess is better cheap."""

    def __init__(self, space: PromptSpace, reader: Reader) -> None:
        self._space, self._reader = space, reader
        text, vocabulary = reader.target.example or "", space.vocabulary
        example = len(vocabulary.spell(text))
        self._length = example + (example // 2 + 8 if reader.target.needs_stop else _OPENING)
        self._openings_read, self._has_worked = 0, False
        forms = (lead + form for form in (text, text.capitalize()) for lead in ("", " "))
        firsts = {token for form in forms for token in vocabulary.spell(form)[:1]}
        self._first_tokens = tuple(
            t for t in sorted(firsts) if len(vocabulary.pieces[t].strip()) >= _TELLING_BYTES
        )
        if reader.target.anchored or reader.target.needs_stop:
            self._first_tokens = ()

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        scores = self._look(prompts, self._reader.shortened(self._length))
        self._has_worked |= any(score.accepted for score in scores)
        if self._has_worked:
            return scores
        # What is wanted may only come late in an output, so the most promising are read in full.
        count, self._openings_read = divmod(self._openings_read + len(prompts), _OPENINGS_PER_WHOLE)
        best = sorted(range(len(prompts)), key=lambda index: scores[index].loss)[:count]
        for index, score in zip(best, self._look([prompts[i] for i in best], self._reader), strict=True):
            if score.accepted:
                scores[index] = score
                self._length, self._has_worked = max(self._length, len(score.output) + 8), True
        return scores

    def rechecked(self, prompt: Tokens, score: Score) -> Score:
        """The score once the near ties of an accepted output have been decided in full precision.

        A replay that finds a wrong token must write the rest one at a time, while the whole search waits.
        """
        model, context = self._space.model, self._space.frame.context(prompt)
        while score.accepted and not score.sure and model.screening_bound is not None:
            (choices,) = model.along([context + score.output], [len(score.output)], winners)
            if (true := tuple(choice.token for choice in choices)) == score.output:
                return replace(score, sure=True)
            start = true[: Prefix.similarity(true, score.output) + 1]
            (score,) = self._look([prompt], self._reader.shortened(self._length), start)
        return score

    def _look(self, prompts: Sequence[Tokens], reader: Reader, start: Tokens = ()) -> list[Score]:
        """`start` is how the outputs are known to begin."""
        model, frame = self._space.model, self._space.frame
        contexts = map(frame.context, prompts)
        jobs = [
            Rollout(index, c, [*start], watched=self._first_tokens)
            for index, c in enumerate(contexts)
            if len(c) < model.info.context
        ]
        scores = [Score()] * len(prompts)
        if not any(reader.needs(job.context, start) for job in jobs):
            jobs = [job for finished in model.rollouts(jobs, reader, "ranking") for job in finished]
        cases = [(reader.shown(frame, prompts[job.key]), tuple(job.tokens)) for job in jobs]
        readings = dict(reader.read_each(cases))
        for job, case in zip(jobs, cases, strict=True):
            reading = readings[case]
            if reading.verdict is Verdict.ACCEPT:
                lead = 0 if model.screening_bound is None else CLEAR_LEAD
                scores[job.key] = Score(0.0, True, tuple(job.tokens), min(job.margins, default=0) > lead)
            elif job.near_misses:
                # Two replies that both lack a word look equally far from it, though one all but said it.
                nats = max(0.0, -float(np.logaddexp.reduce(job.near_misses)))
                scores[job.key] = Score(round(1 + nats, 3))
            elif not reading.lost:
                target = reader.for_prompt(case[0]).target
                rambles = _RAMBLING if target.needs_stop and not reading.stopped else 0
                scores[job.key] = Score(round(1 + rambles + _MISS_SCALE * target.miss(reading.output), 3))
        return scores
