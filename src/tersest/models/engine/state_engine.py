"""The engine for a network that cannot use the tree: batches go on from copies of transformers' own caches.

A recurrent state cannot be cut back to an earlier token, so it is kept at a few *stems*, such as the frame.
"""

import copy
import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tersest.models.base import Pass, Tokens
from tersest.models.memory import Halving
from tersest.models.plain import Caches, Plain, caches_in

_MOST_STEMS = 64
_MEASURED_LENGTHS = 2, 3


class StateRequest(NamedTuple):
    work: Pass
    stems: Sequence[Tokens]
    """Each extends the one before, and every sequence extends the last."""


class Stepwise(Plain):
    """For a network, such as Mamba, that heeds its cache only when it is given one token at a time."""

    def call(self, count: int, **inputs: Any) -> tuple[Tensor, Any]:
        if not caches_in(inputs):
            return super().call(count, **inputs)
        columns, kept = inputs["input_ids"].split(1, dim=1), deque[Tensor](maxlen=count)
        for column in columns:
            logits, output = super().call(1, **inputs | {"input_ids": column})
            inputs |= caches_in(output)
            kept.append(logits)
        return torch.cat(list(kept), 1), output


@dataclass(eq=False)
class _Cohort:
    """The states after some sequences of one length."""

    length: int
    rows: dict[Tokens, int]
    caches: Caches


class StateEngine:
    """A `Batcher`. It keeps no accounts, and computes again whatever it has had to forget."""

    def __init__(self, plain: Plain, room: int) -> None:
        """`room` is the bytes of one batch's states. As much again is kept of stems, and of cohorts twice."""
        self._plain, self._room, self.batch_positions = plain, room, plain.batch_positions
        self.exact_length, self.stepwise = math.inf, isinstance(plain, Stepwise)
        self._lock, self._halving = threading.Lock(), Halving(self._forget)
        self._stems: dict[Tokens, Caches] = {}  # both in the order of their last use
        self._cohorts: list[_Cohort] = []
        short, longer = (_bytes(self._feed([(0,) * length], {})[1]) for length in _MEASURED_LENGTHS)
        self._fixed_bytes, self._token_bytes = short, longer - short
        if not short:
            raise NotImplementedError("it returns no cache")

    def reset(self) -> None:
        with self._lock:
            self._forget()

    def most_rows(self, length: int) -> int:
        return max(1, min(self._room // self._row_bytes(length), self._plain.logit_rows))

    def serve(self, requests: Sequence[StateRequest]) -> list[list[Any]]:
        """Those with one stem share padded batches, after which the states are of no use."""
        sharing = defaultdict(list)
        for number, request in enumerate(requests):
            sharing[request.stems[-1]].append(number)
        answers: dict[int, list[Any]] = {}
        with self._lock:
            for stem, numbers in sharing.items():
                works = [requests[number].work for number in numbers]
                tails = [w._replace(sequences=[each[len(stem) :] for each in w.sequences]) for w in works]
                most = self.most_rows(max(len(each) for work in works for each in work.sequences))
                start = partial(self._copies, requests[numbers[0]].stems)
                found = self._plain.after(start, tails, self._halving, most)
                answers.update(zip(numbers, found, strict=True))
        return [answers[number] for number in range(len(requests))]

    def advance(self, request: StateRequest) -> list[Any]:
        """One row for each sequence. Their states are kept, so that a token more costs one position."""
        sequences, groups = request.work.sequences, defaultdict(list)
        with self._lock:
            for row, sequence in enumerate(sequences):
                groups[len(sequence), self._cohort_of([sequence])].append(row)
            answers: dict[int, Any] = {}
            for (length, _), rows in groups.items():
                work = partial(self._advanced, request, rows)
                answers.update(self._halving.run(work, len(rows), length, self.most_rows(length)))
        return [answers[row] for row in range(len(sequences))]

    def _advanced(self, request: StateRequest, rows: list[int], part: slice) -> Iterator[tuple[int, Any]]:
        work, rows = request.work, rows[part]
        sequences = [work.sequences[row] for row in rows]
        if cohort := self._cohort_of(sequences):
            self._cohorts.remove(cohort)  # the pass overwrites it
            known, caches = cohort.length, cohort.caches
            self._select(caches, [cohort.rows[sequence[:-1]] for sequence in sequences])
        else:
            known = len(request.stems[-1]) if request.stems else 0
            caches = self._copies(request.stems, len(rows))
        logits, caches = self._feed([sequence[known:] for sequence in sequences], caches)
        for _, run in groupby(range(len(rows)), lambda place: rows[place] - place):
            places = list(run)  # a reduction takes neighbouring rows
            found = work.reduce(logits[places[0] : places[-1] + 1], work.first + rows[places[0]])
            yield from zip((rows[place] for place in places), found, strict=True)
        self._cohorts.append(_Cohort(len(sequences[0]), {s: row for row, s in enumerate(sequences)}, caches))
        while sum(len(c.rows) * self._row_bytes(c.length) for c in self._cohorts[:-1]) > self._room:
            del self._cohorts[0]

    def _cohort_of(self, sequences: Sequence[Tokens]) -> _Cohort | None:
        """One that holds all but the last token of each."""
        fitting = (cohort for cohort in reversed(self._cohorts) if cohort.length == len(sequences[0]) - 1)
        return next((c for c in fitting if all(sequence[:-1] in c.rows for sequence in sequences)), None)

    def _copies(self, stems: Sequence[Tokens], count: int) -> Caches:
        """`count` rows in the state after the last stem."""
        held = self._stems
        known = next((stem for stem in reversed(stems) if stem in held), ())
        caches = held.get(known, {})
        for stem in stems:
            if len(stem) > len(known):
                held[stem] = caches = self._feed([stem[len(known) :]], copy.deepcopy(caches))[1]
                known = stem
        for stem in filter(held.__contains__, reversed(stems)):
            held[stem] = held.pop(stem)
        while len(held) > max(2, min(_MOST_STEMS, self._room // self._row_bytes(max(map(len, [(), *held]))))):
            del held[next(iter(held))]
        self._select(caches := copy.deepcopy(caches), [0] * count)
        return caches

    def _select(self, caches: Caches, rows: list[int]) -> None:
        for cache in caches.values():
            cache.reorder_cache(torch.tensor(rows, device=self._plain.device))

    @torch.no_grad()
    def _feed(self, tails: Sequence[Tokens], caches: Caches) -> tuple[Tensor, Caches]:
        """The last logits of tails of one length, [tails, vocabulary], and the states after them."""
        logits, output = self._plain.call(1, input_ids=self._plain.padded(tails, 0), use_cache=True, **caches)
        return logits[:, 0], caches_in(output)

    def _row_bytes(self, length: int) -> int:
        return self._fixed_bytes + self._token_bytes * length

    def _forget(self) -> bool:
        """A stem is computed again at once, so forgetting it is no reason to try again."""
        freed, self._cohorts, self._stems = bool(self._cohorts), [], {}
        return freed


def _bytes(caches: Caches) -> int:
    """Each kind of cache lays its tensors out in its own way, but a copy meets them all."""
    copies: dict[int, Any] = {}
    copy.deepcopy(caches, copies)
    return sum(each.nbytes for each in copies.values() if isinstance(each, Tensor))
