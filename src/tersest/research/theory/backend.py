"""The paper's transformer behind the `Model` protocol, with an alphabet to give its token ids a text."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tersest.errors import InputError
from tersest.models.base import (
    Detail,
    Floats,
    ModelInfo,
    Replay,
    Rollout,
    Tokens,
    Watcher,
    every_offer,
    reduced,
)
from tersest.models.meter import Meter
from tersest.models.reductions import Reduction, T, ratings
from tersest.prompts.frame import Frame
from tersest.prompts.seams import Ends
from tersest.prompts.vocabulary import Vocabulary
from tersest.research.theory.transformer import STOP, Transformer
from tersest.results.base import Server
from tersest.session.loading import Loadable, Loaded

_PRIVATE_CHARACTERS = 0xF0000
if TYPE_CHECKING:
    from torch import Tensor


class Alphabet(Vocabulary):
    """Each token is one character. One with an empty spelling is a control token."""

    def __init__(self, characters: Sequence[str]) -> None:
        super().__init__([character.encode() for character in characters], [], {})
        self.characters = list(characters)
        self._ids = {character: token for token, character in enumerate(characters)}

    @classmethod
    def private(cls, vocabulary: int) -> "Alphabet":
        """For tokens 1 to `vocabulary` that nobody has to read."""
        return cls(["", *(chr(_PRIVATE_CHARACTERS + token) for token in range(vocabulary))])

    def encode(self, text: str) -> Tokens:
        return tuple(self._ids[character] for character in text if character in self._ids)

    def spell(self, text: str) -> Tokens:
        return self.encode(text)


class QueryFrame(Frame):
    """The paper's frame: the prompt, then the query, and nothing else."""

    def __init__(self, alphabet: Alphabet, query: Tokens) -> None:
        self.vocabulary, self._characters = alphabet, alphabet.characters
        self.given = self.messages = self.rendered_at = None
        self.prefix, self.suffix, self._absorbs_space = self._ends = Ends((), query, False)
        self._empty, self.options = query, {}

    def read(self, text: str) -> Tokens:
        return self.vocabulary.encode(text) + self.suffix

    def text(self, prompt: Tokens) -> str | None:
        """Characters never merge, so only a control token keeps a prompt from being pasted."""
        text = "".join([self._characters[token] for token in prompt])
        return text if len(text) == len(prompt) else None


@dataclass(frozen=True)
class TheorySource(Loadable):
    """Any command takes this as its `model`. Those that frame a text need a token to start it with."""

    transformer: Transformer
    alphabet: Alphabet
    start_id: int | None = None
    context: int = 1024

    def load(self, meter: Meter) -> Loaded:
        size = self.transformer.vocabulary + 1
        if len(self.alphabet.pieces) != size or self.alphabet.usable[STOP] or self.start_id == STOP:
            raise InputError(f"This model needs {size} spellings. Token 0 is the stop, and has no other use.")
        info = ModelInfo(
            name="theory",
            revision=None,
            weights=_digest(self.transformer, self.context),
            configuration=repr(self.alphabet.pieces),
            dtype="float64",
            device="cpu",
            context=self.context,
            vocabulary_size=size,
            stop_ids=frozenset([STOP]),
            start_id=self.start_id,
        )
        return Loaded(TheoryModel(self.transformer, info, meter), self.alphabet)


class TheoryModel:
    """It has only the plain path and no cache, so each step pays for its whole context."""

    engine = "plain"
    tolerance = 1e-6
    has_gradients = False
    jobs_at_once = 1
    screening_bound = None
    ranks_roughly = False
    server: Server | None = None
    notice: str | None = None

    def __init__(self, transformer: Transformer, info: ModelInfo, meter: Meter) -> None:
        self._transformer, self.info, self.meter = transformer, info, meter
        self.offers = every_offer(info)

    @property
    def prior(self) -> "TheoryModel":
        return self

    def for_job(self, meter: Meter) -> "TheoryModel":
        return TheoryModel(self._transformer, self.info, meter)

    def read(
        self,
        sequences: Sequence[Tokens],
        counts: Sequence[int],
        reduce: Reduction[T],
        detail: Detail = "whole",
    ) -> Iterator[list[T]]:
        return reduced(map(self._pass, sequences, counts), reduce)

    def along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], reduce: Reduction[T], plainly: bool = False
    ) -> Iterator[list[T]]:
        return self.read([sequence[:-1] for sequence in sequences], counts, reduce)

    def rollouts(
        self, jobs: Iterable[Rollout], watcher: Watcher, detail: Detail = "top"
    ) -> Iterator[list[Rollout]]:
        return ([job.settle(self.replay(job.context, watcher).tokens)] for job in jobs)

    def replay(
        self,
        context: Tokens,
        watcher: Watcher,
        rate: range = range(0),
        temperature: float = 1,
        hint: Sequence[int] = (),
    ) -> Replay:
        rated, guess = len(context) - rate.start if rate else 0, tuple(hint[:-1])
        logits = self._pass(context + guess, rated + len(guess) + 1)
        ahead = logits[rated:]  # true for as long as the output follows the hint
        state = watcher.start(context)
        tokens: list[int] = []
        while True:
            tokens.append(int(ahead[0].argmax()))
            if (state := watcher.step(state, tokens[-1])) is None:
                reduce = ratings(context[rate.start :], temperature)
                return Replay(tokens, next(reduced([logits[: len(rate)]], reduce)) if rate else [])
            follows = len(ahead) > 1 and tokens[-1] == guess[len(tokens) - 1]
            ahead = ahead[1:] if follows else self._pass(context + tuple(tokens), 1)

    def swap_gains(self, context: Tokens, span: range, continuation: Tokens) -> "Tensor":
        raise InputError("The theory's transformer has no gradients.")

    def neighbours(self, groups: Sequence[Tokens]) -> "Tensor":
        import torch

        table = self._transformer.embedding - self._transformer.embedding.mean(0)
        table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-12)
        return torch.tensor(np.stack([table @ table[list(group)].mean(0) for group in groups]))

    def _pass(self, sequence: Tokens, count: int) -> Floats:
        """Nothing predicts a first token, so all are rated alike there."""
        self.meter.charge(len(sequence))
        logits = np.zeros((count, self.info.vocabulary_size))
        if known := min(count, len(sequence)):
            logits[-known:] = self._transformer.logits(sequence, known)
        return logits


def _digest(model: Transformer, context: int) -> str:
    arrays = [model.embedding, model.readout, model.offset]
    parts: list[Floats | None] = [*arrays, model.relative(np.arange(context)) if model.relative else None]
    for layer in model.layers:
        parts += [matrix for head in layer.heads for matrix in (head.value, head.query, head.key)]
        parts += [layer.expand, layer.bias, layer.contract]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(None if part is None else part.shape).encode())
        digest.update(b"" if part is None else part.astype(np.float64, copy=False).tobytes())
    return digest.hexdigest()
