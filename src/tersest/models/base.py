"""What the search may ask of a model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tersest.models.meter import Meter
from tersest.models.reductions import Rating, Reduction, T
from tersest.results.base import Adapter, Identity, Offers, Server

if TYPE_CHECKING:
    from torch import Tensor

Tokens = tuple[int, ...]
Floats = NDArray[np.floating[Any]]
Ids = NDArray[np.integer[Any]]

Detail = Literal["whole", "top", "ranking"]
"""What must be right of a distribution: all of it, its likeliest tokens, or enough to rank prompts by."""

ADDED_CODE = "added code"
"""The part of a model's identity that holds the hash of its hooks, and of any other edit to its modules."""

LOST = -1
"""Ends an output whose rest a server withheld or garbled. Such an output refutes nothing."""
NO_OUTPUT = -2
"""The whole output for a prompt of a form that a server never takes. No target accepts it."""


class Watcher(Protocol):
    """Follows a rollout token by token and stops it. States are immutable values."""

    typical_steps: int
    longest: int

    def start(self, context: Tokens) -> Any: ...

    def step(self, state: Any, token: int) -> Any | None:
        """The state after `token`, or None when no more tokens are needed."""

    def survivors(self, state: Any) -> Ids | None:
        """Every token that would not be rejected in `state`, or None if they are not listed."""

    def settles(self, context: Tokens, tokens: Sequence[int]) -> bool | None:
        """Whether an output that begins with `tokens` is accepted, or None if that depends on the rest."""


class Shortcut(NamedTuple):
    """From some place on, a rollout's tokens may not be the likeliest.

    Each is then only the one that beat all other survivors, by its margin.
    """

    start: int
    coarse: bool
    """The margins are from 16-bit products."""
    contenders: Tokens = ()
    """If known, all the tokens that may be the likeliest at `start`."""
    reach: float = math.inf
    """Any other token is at least so far behind there."""


@dataclass(slots=True)
class Rollout:
    """A greedy continuation of `context`."""

    key: Any
    context: Tokens
    tokens: list[int] = field(default_factory=list)
    """It may start with some that are known already."""
    margins: list[float] = field(default_factory=list)
    """Each token's lead; infinite if the plain path chose it."""
    stored: bool = False
    """Other targets may ask about it later, so the whole head is applied where that costs little."""
    revisited: bool = False
    """One is asking now, so the whole head is applied whatever it costs."""
    shortcut: Shortcut | None = None
    watched: Tokens = ()
    near_misses: list[float] = field(default_factory=list)
    """The log probability of the `watched` tokens at each step that none of them won. A server gives none."""
    thin: bool = False
    """Some step was won by less than the model's tolerance, so the plain path may differ."""

    def settle(self, tokens: list[int]) -> "Rollout":
        """Take the plain path's tokens."""
        self.tokens, self.margins = tokens, [math.inf] * len(tokens)
        self.thin, self.shortcut = False, None
        return self


@dataclass(frozen=True)
class Replay:
    """One sequence on the plain path."""

    tokens: list[int]
    ratings: list[Rating]


class Pass(NamedTuple):
    """A job's request of a local model: the reduced logits after each sequence's last `count` tokens."""

    sequences: Sequence[Tokens]
    counts: Sequence[int]
    reduce: Reduction[Any]
    first: int = 0
    """The number of its first row, if it is a later part of a longer request."""


def by_sequence(rows: Iterable[T], counts: Iterable[int]) -> Iterator[list[T]]:
    waiting = iter(rows)
    return (list(islice(waiting, count)) for count in counts)


def reduced(found: Iterable[Floats], reduce: Reduction[T]) -> Iterator[list[T]]:
    """For a model whose logits are on the host to begin with."""
    import torch

    first = 0
    for logits in found:
        yield reduce(torch.tensor(logits), first)
        first += len(logits)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str | None
    weights: str
    configuration: str | None
    """An exact hash of its config and buffers. None if added code or a server could change logits unseen."""
    dtype: str
    device: str
    context: int
    vocabulary_size: int
    stop_ids: frozenset[int]
    start_id: int | None
    adapter: Adapter | None = None
    identity: Identity | None = None
    module_settings: str | None = None
    quantisation: str | None = None

    @property
    def rounds_coarsely(self) -> bool:
        """A batch may then move a logit by a good part of a nat, and not just by its last digits."""
        return self.dtype in ("bfloat16", "float16") or self.quantisation is not None


def every_offer(info: ModelInfo) -> Offers:
    """What a model in this process can be asked."""
    return Offers(
        token_ids=True,
        logprobs=info.vocabulary_size,
        distribution=True,
        prompt_logprobs=True,
        repeatable=True,
    )


class Model(Protocol):
    """Every method charges `meter` and raises `Exhausted` rather than exceed it."""

    info: ModelInfo
    meter: Meter
    engine: str
    has_gradients: bool
    offers: Offers
    server: Server | None
    notice: str | None
    jobs_at_once: int
    """How many searches side by side keep it busy."""

    @property
    def tolerance(self) -> float:
        """Logit differences below this may have the other sign on the plain path."""

    @property
    def screening_bound(self) -> float | None:
        """A sweep refutes in 16 bits only by a wider margin than this. None if it never does."""

    @property
    def ranks_roughly(self) -> bool:
        """Whether the detail "ranking" is about twice as quick as the others, and less exact."""

    @property
    def prior(self) -> "Model":
        """The model that rates prompts: this one, unless a local model does so for a server."""

    def for_job(self, meter: Meter) -> Self:
        """The same model for one job. It is charged as if it were alone, with nothing cached so far."""

    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        """For each sequence, the reduced logits after each of its last `count` tokens."""

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], plainly: bool = False
    ) -> Iterator[list[T]]:
        """The same for the logits that predict those tokens. They are right about them and the likeliest.

        If `plainly`, they come from the plain path, and are whole if the model gives its distribution.
        """

    def rollouts(
        self, jobs: Iterable[Rollout], watcher: Watcher, detail: Detail = "top"
    ) -> Iterator[list[Rollout]]:
        """Run jobs, drawn as there is room, and yield those that finish in each step.

        If a job has a `shortcut`, its output was rejected, and may be any other that would be.
        """

    def replay(
        self,
        context: Tokens,
        watcher: Watcher,
        rate: range = ...,
        temperature: float = 1,
        hint: Sequence[int] = (),
    ) -> Replay:
        """The truth: a rollout on the plain path, and the prior's ratings of `context[rate]`."""

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> "Tensor":
        """How much each token at each place in `span` would help `continuation`: [span, vocabulary]."""

    def neighbours(self, groups: Sequence[Tokens]) -> "Tensor":
        """How like the mean of each group each token is: [groups, vocabulary]."""


@runtime_checkable
class Remote(Protocol):
    """What a served model does besides."""

    tolerance: float

    def saw_noise(self) -> None:
        """Two greedy outputs for one prompt differed."""

    def openings(
        self, contexts: Iterable[Tokens], plainly: bool = False
    ) -> Iterator[dict[str, float] | None]:
        """The likeliest first tokens of each reply, as text, with their logprobs. None if it was withheld."""

    def samples(
        self, jobs: Iterable[tuple[Tokens, int]], watcher: Watcher, temperature: float
    ) -> Iterator[list[int]]:
        """One for each context and seed, in order. The server draws them, since its logits are dear."""
