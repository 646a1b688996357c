"""A local model as `verify --full` runs it: whole sequences through stock transformers, and whole logits.

Nothing is shared between prompts. A batch holds sequences of one length, so no row is padded, and it is as
right for a recurrent network as for any other. A near tie is run again alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Self

import torch
from torch import Tensor

from tersest.models.base import Detail, Model, Replay, Rollout, Tokens, Watcher
from tersest.models.memory import Halving
from tersest.models.meter import Meter
from tersest.models.plain import Caches, Plain, Unbatched, caches_in
from tersest.models.reductions import Reduction, T
from tersest.models.sizes import batch_positions
from tersest.results.base import Server

_DRAWN_AT_ONCE = 512
_POSITIONS_A_ROW = 64
"""A batch has at most one row for this many of its positions, which bounds its logits and its cache."""


class Stock:
    """A `Model` that can check a proof, but not search for one."""

    engine, has_gradients, jobs_at_once = "plain", False, 1
    server: Server | None = None
    screening_bound = None
    ranks_roughly = False

    def __init__(self, model: Model, plain: Plain) -> None:
        self.info, self.meter, self.notice = model.info, model.meter, model.notice
        self.tolerance, self._plain, self._halving = model.tolerance, plain, Halving()
        # With no offer to score a continuation, an answer is decoded, and not refuted by its margins.
        self.offers = model.offers.model_copy(update={"prompt_logprobs": False})
        self._positions = 1 if isinstance(plain, Unbatched) else 4 * batch_positions(plain.device)

    @property
    def prior(self) -> Self:
        return self

    def for_job(self, meter: Meter) -> Self:
        return self

    @torch.no_grad()
    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        firsts, found = list(accumulate(counts, initial=0)), dict[int, list[T]]()

        def run(rows: list[int], part: slice) -> Iterator[tuple[int, list[T]]]:
            logits, _ = self._call([sequences[row] for row in rows[part]], counts[rows[0]], {})
            return ((row, reduce(own, firsts[row])) for row, own in zip(rows[part], logits, strict=True))

        for (length, count), rows in _groups(zip(map(len, sequences), counts, strict=True)):
            most = min(self._rows(length), max(1, self._plain.logit_rows // count))
            found.update(self._halving.run(partial(run, rows), len(rows), length, most))
        return (found[row] for row in range(len(sequences)))

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], plainly: bool = False
    ) -> Iterator[list[T]]:
        read = [sequence[:-1] for sequence in sequences]
        if not plainly:
            return self.read(read, counts, reduce)
        return self._plain.read_each(self.meter, read, counts, reduce)

    def rollouts(
        self, jobs: Iterable[Rollout], watcher: Watcher, detail: Detail = "top"
    ) -> Iterator[list[Rollout]]:
        """None of them is thin."""
        waiting = iter(jobs)
        while drawn := list(islice(waiting, _DRAWN_AT_ONCE)):
            for length, rows in _groups(len(job.context) for job in drawn):
                decode = partial(self._decoded, [drawn[row].context for row in rows], watcher)
                outputs = self._halving.run(decode, len(rows), length, self._rows(length))
                for row, tokens in zip(rows, outputs, strict=True):
                    drawn[row].settle(tokens or self.replay(drawn[row].context, watcher).tokens)
            yield drawn

    def replay(
        self,
        context: Tokens,
        watcher: Watcher,
        rate: range = range(0),
        temperature: float = 1,
        hint: Sequence[int] = (),
    ) -> Replay:
        return self._plain.replay(self.meter, context, watcher, rate, temperature, (), math.inf)

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> Tensor:
        raise NotImplementedError

    def neighbours(self, groups: Sequence[Tokens]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def _decoded(self, contexts: list[Tokens], watcher: Watcher, part: slice) -> list[list[int]]:
        """Each context's greedy output, or nothing where it must be replayed alone."""
        contexts = contexts[part]
        outputs: list[list[int]] = [[] for _ in contexts]
        if len(contexts) == 1:
            return outputs
        states = {row: watcher.start(context) for row, context in enumerate(contexts)}
        rows: list[int] = []
        inputs: list[Tokens]
        caches: Caches = {}
        while states:
            # Finished rows stay in the batch until they are half of it. Then the rest start again.
            if caches and len(states) > len(rows) / 2:
                inputs = [(outputs[row][-1] if outputs[row] else 0,) for row in rows]
            else:
                rows, caches = list(states), {}
                inputs = [contexts[row] + tuple(outputs[row]) for row in rows]
            logits, caches = self._call(inputs, 1, caches)
            best = logits[:, 0].topk(2)
            margins = (best.values[:, 0] - best.values[:, 1]).tolist()
            for row, token, margin in zip(rows, best.indices[:, 0].tolist(), margins, strict=True):
                if row not in states:
                    continue
                outputs[row].append(token)
                states[row] = watcher.step(states[row], token)
                if not margin >= self.tolerance:
                    outputs[row], states[row] = [], None
                if states[row] is None:
                    del states[row]
        return outputs

    def _call(self, sequences: Sequence[Tokens], count: int, caches: Caches) -> tuple[Tensor, Caches]:
        self.meter.charge(len(sequences) * len(sequences[0]))
        ids = torch.tensor(sequences, device=self._plain.device)
        logits, output = self._plain.call(count, input_ids=ids, use_cache=True, **caches)
        return logits, caches_in(output)

    def _rows(self, length: int) -> int:
        return max(1, self._positions // max(length, _POSITIONS_A_ROW))


def _groups(keys: Iterable[T]) -> Iterable[tuple[T, list[int]]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places.items()
