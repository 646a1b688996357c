"""Fine-tuning a copy of a model on a few short examples."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.models.plain import caches_in
from tersest.options.models import ModelOptions
from tersest.prompts.frame import Frame
from tersest.prompts.seams import shared_start
from tersest.research.studies.kit.lab import Lab
from tersest.research.studies.kit.models import network_of, tokenizer_of
from tersest.session.loading import Loaded, load_backend

_RATE_TIMES_WIDTH = 0.12
"""Adam's best rate falls about as one over a model's width."""
_WARM_STEPS = 4
_GRADED_AT_ONCE = 16
_UNTAUGHT = -100  # cross_entropy skips it


@dataclass(frozen=True)
class Example:
    tokens: Tokens
    taught_from: int


def exchange(loaded: Loaded, frame: Frame, prompt: str, reply: str, stops: bool = True) -> Example:
    """A reply, spelled as it would follow the frame."""
    context, stop = frame.read(prompt), tokenizer_of(loaded).eos_token_id
    spaced = (
        loaded.vocabulary.bytes(context[-1:]).strip() != b"" and context[-1] != loaded.model.info.start_id
    )
    tokens = context + loaded.vocabulary.spell(" " * spaced + reply) + (stop,) * stops
    return Example(tokens, len(context))


class FineTuner:
    """The embeddings and the head stay as they are: in a small model they are much of the work."""

    def __init__(self, lab: Lab, loaded: Loaded, purpose: str, rate_factor: float = 1) -> None:
        self._lab, self._tokenizer, self._random = lab, tokenizer_of(loaded), lab.random("training", purpose)
        self._network = network = copy.deepcopy(network_of(loaded)).float().eval().requires_grad_(True)
        for frozen in (network.get_input_embeddings(), network.get_output_embeddings()):
            frozen.requires_grad_(False)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._rate = rate_factor * _RATE_TIMES_WIDTH / network.get_input_embeddings().weight.shape[1]
        self._optimiser = torch.optim.AdamW(self._weights, self._rate, weight_decay=0, fused=True)
        self._queue: list[int] = []
        self.steps = 0

    def train(self, examples: Sequence[Example], until_step: int, batch: int) -> None:
        """In shuffled passes over the examples."""
        if not examples:
            raise InputError("This model wrote nothing to train on.")
        while self.steps < until_step:
            while len(self._queue) < batch:
                self._queue += self._random.permutation(len(examples)).tolist()
            drawn, self._queue, self.steps = self._queue[:batch], self._queue[batch:], self.steps + 1
            self._optimiser.param_groups[0]["lr"] = self._rate * min(1, self.steps / _WARM_STEPS)
            logits, labels = self._predict([examples[index] for index in drawn], passes=3)
            functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
            torch.nn.utils.clip_grad_norm_(self._weights, 1)
            self._optimiser.step()
            self._optimiser.zero_grad()

    def losses(self, examples: Sequence[Example]) -> list[float]:
        """Each example's nats a taught token."""
        return [float(functional.cross_entropy(*predicted)) for predicted in self._each(examples)]

    def knows(self, examples: Sequence[Example]) -> bool:
        """Whether every taught token is the likeliest."""
        wins = (
            (logits.argmax(-1) == labels) | (labels == _UNTAUGHT) for logits, labels in self._each(examples)
        )
        return all(won.all() for won in wins)

    def checkpoint(self) -> Loaded:
        """It shares the weights, so it holds only until the next step."""
        options = ModelOptions.parse(
            model=self._network, tokenizer=self._tokenizer, engine=self._lab.options.engine
        )
        return load_backend(options, self._lab.meter)

    @torch.no_grad()
    def _each(self, examples: Sequence[Example]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for start in range(0, len(examples), _GRADED_AT_ONCE):
            yield from zip(*self._predict(examples[start : start + _GRADED_AT_ONCE]), strict=True)

    def _predict(self, examples: Sequence[Example], passes: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits, [examples, places, vocabulary], and the token taught at each place."""
        network, device = self._network, self._network.device
        # A chat template's opening is often longer than the rest, so it goes through once.
        shared = len(shared_start([example.tokens[: example.taught_from - 1] for example in examples]))
        width = max(len(example.tokens) for example in examples)
        ids = torch.zeros(len(examples), width, dtype=torch.long, device=device)
        labels = torch.full_like(ids, _UNTAUGHT)
        for row, example in enumerate(examples):
            ids[row, : len(example.tokens)] = torch.tensor(example.tokens)
            taught = slice(example.taught_from, len(example.tokens))
            labels[row, taught] = ids[row, taught]
        self._lab.meter.charge(passes * (shared + len(examples) * (width - 1 - shared)))

        cached: dict[str, Any] = {"use_cache": False}
        if shared:
            cached = caches_in(network.base_model(input_ids=ids[:1, :shared], use_cache=True))
            for cache in cached.values():
                cache.reorder_cache(ids.new_zeros(len(examples)))
            cached["use_cache"] = True
        first = min(example.taught_from for example in examples)
        # Padding comes last, where causal attention keeps it from any taught token.
        logits = network(input_ids=ids[:, shared:-1], logits_to_keep=width - first, **cached).logits
        return logits, labels[:, first:]
