"""Scoring a prompt by how near the model came to writing the wanted text anywhere in its reply."""

import numpy as np

from tersest.models.base import Rollout
from tersest.models.reductions import log_masses
from tersest.prompts.space import PromptSpace
from tersest.search.scoring.outputs import OutputScorer
from tersest.targets.base import Target
from tersest.targets.reader import Reader, Reading

_GLANCE = 24
_TELLING_BYTES = 3
"""A shorter first token begins too many other words."""


class ChanceScorer(OutputScorer):
    """Two replies that both lack a word look equally far from it, though one may have all but said it."""

    def __init__(self, space: PromptSpace, reader: Reader) -> None:
        super().__init__(space, reader, _GLANCE)
        text, vocabulary = reader.target.example or "", space.vocabulary
        forms = (lead + form for form in (text, text.capitalize()) for lead in ("", " "))
        firsts = {token for form in forms for token in vocabulary.spell(form)[:1]}
        self._openings = sorted(t for t in firsts if len(vocabulary.pieces[t].strip()) >= _TELLING_BYTES)

    def _miss(self, job: Rollout, target: Target, reading: Reading) -> float:
        model, steps = self._space.model, len(job.tokens)
        if not self._openings or model.server or model.engine != "tree":  # only the tree has the reply cached
            return super()._miss(job, target, reading)
        sequence = job.context + tuple(job.tokens[:-1])
        (rows,) = model.read([sequence], [steps], log_masses([self._openings] * steps), "top")
        # Where an opening was written, what followed was some other word.
        logs = [
            log for row, own in zip(rows, job.tokens, strict=True) if own not in row for log in row.values()
        ]
        return max(0.0, -float(np.logaddexp.reduce(logs))) if logs else super()._miss(job, target, reading)
