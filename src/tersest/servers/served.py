"""What every served `Model` does alike: lean on a prior, watch for noise, and count what decides nothing."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rapidfuzz.distance import Prefix

from tersest.errors import InputError, ServerError
from tersest.models.base import (
    LOST,
    Detail,
    Floats,
    Model,
    ModelInfo,
    Replay,
    Rollout,
    Tokens,
    Watcher,
    reduced,
)
from tersest.models.meter import Meter
from tersest.models.reductions import Rating, Reduction, ratings
from tersest.prompts.template import Renderer
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.base import Offers, Server
from tersest.servers.client import Client
from tersest.servers.dialogue import Dialogue, Refused, T

if TYPE_CHECKING:
    from torch import Tensor

_REFUSALS_IN_A_ROW = 32
_MOST_JOBS = 64
_REMEMBERED_RATINGS = 4


class Draw(NamedTuple):
    """Which of a context's outputs is meant. The default is the ordinary greedy one."""

    replay: int = 0
    """A replay's number, from 1. Each is a new request, and a resume finds it by this."""
    sampling: tuple[int, float] | None = None
    """A sample's seed and temperature."""


class Parts(NamedTuple):
    client: Client
    server: Server
    info: ModelInfo
    vocabulary: Vocabulary
    prior: Model | None


class Served(ABC):
    has_gradients = False
    screening_bound = None
    ranks_roughly = False
    template: Renderer | None = None
    """The server's own, if it is sent conversations and will show what it makes of one."""

    def __init__(self, parts: Parts) -> None:
        client, server, info, vocabulary, prior = parts
        self.client, self.meter, self.info, self.vocabulary = client, client.meter, info, vocabulary
        self.record = server
        self.server: Server | None = server
        self.offers: Offers = server
        self.engine: str = server.kind
        self.tolerance, self.notice = server.tolerance, prior.notice if prior else None
        self._prior, self.jobs_at_once = prior, min(client.account.terms.concurrency, _MOST_JOBS)
        self._draws: Counter[Any] = Counter()
        """Jobs share it, so that none takes another's replay for a new request."""
        self._previous: Tokens = ()
        self._rated = lru_cache(_REMEMBERED_RATINGS)(self._rate)

    @property
    def prior(self) -> Model:
        return self._prior or self

    def for_job(self, meter: Meter) -> Self:
        """The same server, with the same record and replies, for a job that has its own budget."""
        view = copy.copy(self)
        view.meter, view._previous, view._rated = meter, (), lru_cache(_REMEMBERED_RATINGS)(view._rate)
        view._prior = self._prior and self._prior.for_job(meter)
        return view

    def rollouts(
        self, jobs: Iterable[Rollout], watcher: Watcher, detail: Detail = "top"
    ) -> Iterator[list[Rollout]]:
        return self._run(self._rollout(job, watcher) for job in jobs)

    def replay(
        self,
        context: Tokens,
        watcher: Watcher,
        rate: range = range(0),
        temperature: float = 1,
        hint: Sequence[int] = (),
    ) -> Replay:
        """A new request, sent alone."""
        dialogue = self._replay(context, watcher, self._next_replay(context), len(hint))
        (tokens,) = chain.from_iterable(self._run([dialogue], alone=True))
        return Replay(
            tokens, self._rated(tuple(context[: rate.stop]), len(rate), temperature) if rate else []
        )

    def samples(
        self, jobs: Iterable[tuple[Tokens, int]], watcher: Watcher, temperature: float
    ) -> Iterator[list[int]]:
        asked = (self._sample(context, watcher, Draw(sampling=(seed, temperature))) for context, seed in jobs)
        return chain.from_iterable(self._run(asked))

    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        return reduced(self._logits(sequences, counts, rough=detail != "whole"), reduce)

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], plainly: bool = False
    ) -> Iterator[list[T]]:
        return reduced(self._logits_along(sequences, counts, plainly), reduce)

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> "Tensor":
        raise InputError("A server gives no gradients.")

    def neighbours(self, groups: Sequence[Tokens]) -> "Tensor":
        import torch

        if self._prior:
            return self._prior.neighbours(groups)
        return torch.tensor(self.vocabulary.spelled_like(groups))

    def saw_noise(self) -> None:
        self.client.saw_noise(self.record)
        self.advise_invariance()

    def advise_invariance(self) -> None:
        if self.record.kind == "vllm":
            self.client.remark(
                f"The numbers of {self.info.name} change from one request to the next. "
                "Start vLLM with VLLM_BATCH_INVARIANT=1, or SGLang with --enable-deterministic-inference, "
                "so that they do not depend on the batch."
            )

    @abstractmethod
    def _logits(self, sequences: Sequence[Tokens], counts: Sequence[int], rough: bool) -> Iterator[Floats]:
        """If `rough`, only the likeliest need be right, and the others may share what is left."""

    @abstractmethod
    def _logits_along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], plainly: bool
    ) -> Iterator[Floats]: ...

    @abstractmethod
    def openings(
        self, contexts: Iterable[Tokens], plainly: bool = False
    ) -> Iterator[dict[str, float] | None]: ...

    @abstractmethod
    def _rollout(self, job: Rollout, watcher: Watcher) -> Dialogue[Rollout]: ...

    @abstractmethod
    def _replay(self, context: Tokens, watcher: Watcher, draw: Draw, expected: int) -> Dialogue[list[int]]:
        """`expected` is the output's likely length, or 0."""

    @abstractmethod
    def _sample(self, context: Tokens, watcher: Watcher, draw: Draw) -> Dialogue[list[int]]: ...

    def _rate(self, sequence: Tokens, count: int, temperature: float) -> list[Rating]:
        """Of the last `count` tokens of `sequence`, on the plain path."""
        return next(
            self.prior.along([sequence], [count], ratings(sequence[-count:], temperature), plainly=True)
        )

    def _run(self, dialogues: Iterable[Dialogue[T]], alone: bool = False) -> Iterator[list[T]]:
        return self.client.run(dialogues, self.meter, alone)

    def _next_replay(self, context: Tokens) -> Draw:
        self._draws[context] += 1
        return Draw(self._draws[context])

    def _unshared(self, sequence: Tokens) -> int:
        """Positions are charged as the local engine does, which pays once for a shared start."""
        previous, self._previous = self._previous, sequence
        return max(1, len(sequence) - Prefix.similarity(previous, sequence))

    def _lost(self, tokens: Sequence[int], reason: str) -> list[int]:
        self.client.account.note(self.client.account.unusable, reason)
        return [*tokens, LOST]

    def _refused(self, tokens: Sequence[int], refusal: Refused) -> list[int]:
        self._count_refusal(refusal.cause)
        return self._not_taken(tokens, refusal.cause)

    def _count_refusal(self, cause: str) -> None:
        self.client.refusals_in_a_row += 1
        if self.client.refusals_in_a_row >= _REFUSALS_IN_A_ROW:
            raise ServerError(f"The server at {self.record.url} refuses every prompt: {cause}.") from None

    def _not_taken(self, tokens: Sequence[int], cause: str) -> list[int]:
        return self._lost(tokens, f"the server would not take the prompt ({cause})")

    def _answered(self, positions: int) -> None:
        """The positions were set aside when the request left."""
        self.client.refusals_in_a_row, self.client.took_a_prompt = 0, True
        self.meter.tokens += positions
