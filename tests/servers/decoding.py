"""Token-by-token decoding for the stand-ins. It shares no code with the product."""

import copy
import threading

import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

from .plumbing import Step

_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


class Decoder:
    def __init__(self, model, tokenizer, logits=False):
        """With `logits`, what it gives as logprobs is not normalised."""
        # A tokenizer keeps each call's options, so the client's calls could change a request under way.
        self.model, self.tokenizer = model, copy.deepcopy(tokenizer)
        self._reported = (lambda rows: rows) if logits else (lambda rows: rows.log_softmax(-1))
        self.context = getattr(model.config, "max_position_embeddings", 2048)
        shipped = model.generation_config.eos_token_id
        self.stops = {tokenizer.eos_token_id, *(shipped if isinstance(shipped, list) else [shipped])}
        self._lock = threading.Lock()

    def render(self, body):
        text = self.tokenizer.apply_chat_template(
            body["messages"],
            tokenize=False,
            add_generation_prompt=body.get("add_generation_prompt", True),
            continue_final_message=body.get("continue_final_message", False),
            **body.get("chat_template_kwargs", {}),
        )
        return self.tokenizer.encode(text, add_special_tokens=body.get("add_special_tokens", False))

    def text(self, ids, skip=False):
        return self.tokenizer.decode(ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False)

    def bytes(self, token):
        if "\ufffd" not in (text := self.text([token])):
            return list(text.encode())
        name = self.tokenizer.convert_ids_to_tokens(token)
        return [int(name[3:5], 16)] if name.startswith("<0x") else [_BYTES[letter] for letter in name]

    def prompt_logprobs(self, ids, shake):
        """One row for each token but the first."""
        return self._reported(shake(self._forward(ids).logits[0, :-1].float()))

    def steps(self, prompt, settings, shake, seed):
        """Generate until a stop token. The logprobs are raw: no setting but `shake` changes them."""
        generator = torch.Generator().manual_seed(settings.get("seed", seed))
        stops = {*([] if settings.get("ignore_eos") else self.stops), *settings.get("stop_token_ids", [])}
        skip = settings.get("skip_special_tokens", True)
        ids, cache, shown = list(prompt), None, len(self.text(prompt, skip).rstrip("\ufffd"))
        while True:
            output = self._forward(ids if cache is None else ids[-1:], cache)
            cache, logits = output.cache, shake(output.logits[0, -1].float())
            token = _choose(logits.clone(), ids, settings, generator)
            if token not in stops:
                ids.append(token)
            new = self.text(ids, skip)[shown:]
            text, held = ("", new) if new.endswith("\ufffd") else (new, "")
            shown += len(text)
            yield Step(text, token, self._reported(logits), "stop" if token in stops else None, held=held)

    def _forward(self, ids, cache=None):
        with self._lock, torch.no_grad():
            return self.model(torch.tensor([ids]), cache=cache, use_cache=True)


def shaker(deviation, seed):
    """A function that adds seeded noise to logits."""
    generator = torch.Generator().manual_seed(seed)
    return lambda logits: logits + deviation * torch.randn(logits.shape, generator=generator)


def best(logprobs, count):
    return logprobs.topk(len(logprobs) if count < 0 else min(count, len(logprobs))).indices.tolist()


def _choose(logits, seen, settings, generator):
    for token, bias in settings.get("logit_bias", {}).items():
        logits[int(token)] += max(-100, min(100, bias))
    penalty = settings.get("repetition_penalty", 1)
    logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    if not (temperature := settings.get("temperature", 1)):
        return int(logits.argmax())
    chances, tokens = (logits / temperature).softmax(-1).sort(descending=True)
    chances[chances < settings.get("min_p", 0) * chances[0]] = 0
    if settings.get("top_k", 0) > 0:
        chances[settings["top_k"] :] = 0
    chances[chances.cumsum(0) - chances > settings.get("top_p", 1) * chances.sum()] = 0
    return int(tokens[torch.multinomial(chances, 1, generator=generator)])
