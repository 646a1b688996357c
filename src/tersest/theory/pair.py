"""One pair as a problem for the sweep and the ledger: does a prompt give the answer, at a low enough loss?"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.space import PromptSpace
from tersest.search.problem import Decision, Replayed
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Verdict
from tersest.targets.text import Exact
from tersest.theory.transformer import STOP, Averaging, Transformer

_LOGITS_AT_ONCE = 2**18


class PairCase(TargetProblem):
    """Decides in batches on the `Averaging` path, and replays on the plain one."""

    def __init__(self, space: PromptSpace, model: Transformer, answer: Tokens, most_loss: float) -> None:
        super().__init__(space, Exact(space.vocabulary.show(answer), keep_whitespace=True), len(answer) + 1)
        self._transformer, self._fast = model, Averaging(model)
        self._answer, self._most_loss = answer, most_loss
        self.losses: dict[Tokens, float] = {}
        """Of the prompts that were replayed."""
        self.typical_cost = space.max_length + len(space.frame.suffix) + len(answer)
        self.replay_cost = 2 * self.typical_cost

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        for _, alike in groupby(prompts, len):
            while batch := list(islice(alike, self._room())):
                standing = self._standing(batch)
                yield [Decision(prompt, Verdict.REJECT) for prompt in batch if prompt not in standing]
                for prompt in standing:  # one by one, since the first that is confirmed may end the search
                    yield [Decision(prompt, Verdict.ACCEPT, output=(*self._answer, STOP))]

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        replayed = super().replay(text, expected)
        if replayed is None or replayed.reading.verdict is not Verdict.ACCEPT:
            return replayed
        context = self.space.frame.context(replayed.prompt)
        self.space.model.meter.charge(len(context) + len(self._answer))
        loss = self.losses[replayed.prompt] = self._transformer.nll(context, self._answer)
        verdict = Verdict.ACCEPT if loss <= self._most_loss else Verdict.REJECT
        return replace(replayed, reading=replace(replayed.reading, verdict=verdict))

    def _room(self) -> int:
        """A batch that the limits cut short proves nothing, so batches shrink towards the end."""
        affordable = self.space.model.meter.outlook() / self.typical_cost
        return int(max(1, min(_LOGITS_AT_ONCE / self.space.model.info.vocabulary_size, affordable)))

    def _standing(self, prompts: list[Tokens]) -> dict[Tokens, None]:
        """Those, in order, for which no rival clearly beats a token of the answer."""
        model, fast, query = self.space.model, self._fast, self.space.frame.suffix
        contexts = np.array([prompt + query[:-1] for prompt in prompts], dtype=np.intp)
        model.meter.charge(contexts.size)
        sums, rows, length = fast.sums(contexts), np.arange(len(prompts)), contexts.shape[1]
        for last, wanted in zip((query[-1], *self._answer), (*self._answer, STOP), strict=True):
            model.meter.charge(len(rows))
            sums, length = sums + fast.sums(np.array([[last]])), length + 1
            logits = fast.logits(sums, length, last)
            stands = logits[:, wanted] >= logits.max(1) - model.tolerance
            sums, rows = sums[stands], rows[stands]
            if not len(rows):
                break
        return dict.fromkeys(prompts[row] for row in rows)
