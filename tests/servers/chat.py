"""A stand-in for an OpenAI-style API, which takes text and gives text."""

import itertools
import math
import random
import re

from .decoding import Decoder, best, shaker
from .plumbing import Server, Step, shaped


class ChatServer(Server):
    """Serves a model and its tokenizer, or a function from messages to text, whose tokens are words.

    `noise` is the deviation added to a model's logits, or the chance that a function's reply is garbled.
    With `max_logprobs=None`, or a function, a request for logprobs is accepted and gets none.
    """

    settings = ("temperature", "top_p", "seed", "logit_bias")
    lists_stop_token = False  # among the logprobs of a chat reply
    unwritten = {"n": 1, "stop": [], "presence_penalty": 0, "frequency_penalty": 0}

    def __init__(self, model, tokenizer=None, *, name="stand-in", max_logprobs=None, noise=0, **options):
        super().__init__(**options)
        self.function, self.decoder = (
            (model, None) if tokenizer is None else (None, Decoder(model, tokenizer))
        )
        self.name, self.max_logprobs, self.noise = name, max_logprobs, noise
        self.context = self.decoder.context if self.decoder else math.inf
        self.random = random.Random(0)
        self.routes = {
            "/v1/models": lambda *_: {"object": "list", "data": self.cards()},
            "/v1/chat/completions": self._chat,
            "/v1/completions": self._complete,
        }

    # What another kind of server changes.

    def cards(self):
        return [{"id": self.name, "object": "model", "created": 0, "owned_by": "system"}]

    def decoder_for(self, body):
        return self.decoder

    def check(self, body):
        if body.get("model") not in [card["id"] for card in self.cards()]:
            message = f"The model `{body.get('model')}` does not exist."
            raise self.error(404, message, "model", "model_not_found")
        if "stream_options" in body and not body.get("stream"):
            raise self.error(400, "Stream options can only be defined when `stream=True`.", "stream_options")
        if "top_logprobs" in body and not body.get("logprobs"):
            raise self.error(400, "`logprobs` must be true when `top_logprobs` is set.", "top_logprobs")
        for name, neutral in self.unwritten.items():
            if body.get(name, neutral) != neutral:
                raise self.error(400, f"The stand-in does not implement `{name}`.", name)

    def check_logprobs(self, count):
        if not 0 <= count <= self.max_logprobs:
            raise self.error(
                400,
                f"Invalid value for 'top_logprobs': must be less than or equal to {self.max_logprobs}.",
                "top_logprobs",
            )

    def prompts(self, body):
        texts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
        if not all(isinstance(text, str) for text in texts):
            raise self.error(400, "The prompt must be text.", "prompt")
        return [self.decoder.tokenizer.encode(text) if self.decoder else _words(text) for text in texts]

    def sampling(self, body):
        return {name: body[name] for name in self.settings if name in body}

    def shaker(self, request):
        return shaker(self.noise, self.random.getrandbits(32))

    def text(self, step):
        return step.text + (step.held if step.finish else "")

    def label(self, token, body):
        return self.decoder.text([token])

    def extras(self, request, body, prompt, steps, first):
        """More fields for a choice."""
        return {}

    # The routes.

    def _chat(self, request, body):
        self.check(body)
        count = self._logprob_count(body.get("top_logprobs", 0) if body.get("logprobs") else None)
        messages = body["messages"]
        prompt = self.decoder.render(body) if self.decoder else _words(*(m["content"] for m in messages))
        cap = body.get("max_completion_tokens", body.get("max_tokens"))
        steps = self._generate(request, body, prompt, cap, messages)

        def choice(part, first=True):
            fields = {"role": "assistant", "content": None, "refusal": None}
            fields = {} if body.get("stream") else fields
            for step in part:
                name = step.field or "content"
                fields[name] = (fields.get(name) or "") + self.text(step)
            return {
                "index": 0,
                "delta" if body.get("stream") else "message": fields,
                "logprobs": None if count is None else {"content": self._chat_logprobs(part, count, body)},
                "finish_reason": part[-1].finish,
                **self.extras(request, body, prompt, part, first),
            }

        if not body.get("stream"):
            return self._whole(request, "chat.completion", [choice(list(steps))])
        opening = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        rest = (choice([step], first=False) for step in steps if step.field or step.finish)
        return self._events(request, body, "chat.completion.chunk", itertools.chain([opening], rest))

    def _complete(self, request, body):
        self.check(body)
        count, cap, echo = (
            self._logprob_count(body.get("logprobs")),
            body.get("max_tokens", 16),
            body.get("echo"),
        )

        def choices(index, prompt, steps):
            parts = ([step] for step in steps) if body.get("stream") else [list(steps)]
            offset = 0
            for number, part in enumerate(parts):
                shown = self._echo(request, body, prompt) if echo and not number else []
                shown += part if cap else []
                logprobs = None if count is None else self._legacy_logprobs(shown, count, body, offset)
                offset += sum(map(len, logprobs["tokens"])) if logprobs else 0
                yield {
                    "index": index,
                    "text": "".join(map(self.text, shown)),
                    "logprobs": logprobs,
                    "finish_reason": part[-1].finish,
                    **self.extras(request, body, prompt, part, not number),
                }

        runs = [
            choices(index, prompt, self._generate(request, body, prompt, 1 if echo and not cap else cap))
            for index, prompt in enumerate(self.prompts(body))
        ]
        mixed = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*runs)))
        if body.get("stream"):
            return self._events(request, body, "text_completion", mixed)
        return self._whole(request, "text_completion", list(mixed))

    def _generate(self, request, body, prompt, cap, messages=None):
        if cap is not None and cap < 1:
            raise self.error(400, f"max_tokens must be at least 1, got {cap}.", "max_tokens")
        if len(prompt) + (cap or 1) > self.context:
            message = (
                f"This model's maximum context length is {self.context} tokens. However, you requested "
                f"{cap or 0} output tokens and your prompt contains {len(prompt)} input tokens."
            )
            raise self.error(400, message, "input_tokens", "context_length_exceeded")
        settings = self.sampling(body)
        if self.decoder:
            steps = self.decoder_for(body).steps(
                prompt, settings, self.shaker(request), self.random.getrandbits(32)
            )
        else:
            text = self.function(messages or [{"role": "user", "content": "".join(prompt)}])
            text = f"Hmm, {text[::-1]}" if self.random.random() < self.noise else text
            steps = [*map(Step, _words(text)), Step(finish="stop")]
        cap = min(cap or self.context - len(prompt), settings.get("max_new_tokens", math.inf))
        return _charged(request, len(prompt), shaped(steps, cap, request.faults))

    def _echo(self, request, body, prompt):
        if not self.decoder:
            return list(map(Step, prompt))
        rows = self.decoder_for(body).prompt_logprobs(prompt, self.shaker(request))
        text = "" if body.get("return_token_ids") else self.decoder.text(prompt)
        return [Step(text, prompt[0]), *(Step("", *pair) for pair in zip(prompt[1:], rows, strict=True))]

    def _logprob_count(self, count):
        if count is None or self.max_logprobs is None or not self.decoder:
            return None
        self.check_logprobs(count)
        return count

    def _chat_logprobs(self, steps, count, body):
        def entry(step, token):
            logprob = max(float(step.logprobs[token]), -9999.0)
            return {"token": self.label(token, body), "logprob": logprob, "bytes": self.decoder.bytes(token)}

        return [
            entry(step, step.token) | {"top_logprobs": [entry(step, t) for t in best(step.logprobs, count)]}
            for step in steps
            if step.token is not None and (step.finish != "stop" or self.lists_stop_token)
        ]

    def _legacy_logprobs(self, steps, count, body, offset):
        def top(step):  # keyed by text, so tokens that decode alike overwrite each other
            tokens = [step.token, *best(step.logprobs, count)]
            return {self.label(token, body): float(step.logprobs[token]) for token in tokens}

        steps = [step for step in steps if step.token is not None]
        labels = [self.label(step.token, body) for step in steps]
        return {
            "tokens": labels,
            "token_logprobs": [None if s.logprobs is None else float(s.logprobs[s.token]) for s in steps],
            "top_logprobs": [None if s.logprobs is None else top(s) for s in steps],
            "text_offset": list(itertools.accumulate(map(len, labels), initial=offset))[:-1],
        }

    def _whole(self, request, kind, choices):
        head = {"id": "cmpl-0", "object": kind, "created": 0, "model": request.body.get("model", self.name)}
        return head | {"choices": choices, "usage": request.usage}

    def _events(self, request, body, kind, choices):
        for choice in choices:
            yield self._whole(request, kind, [choice]) | {"usage": None}
        if body.get("stream_options", {}).get("include_usage"):
            yield self._whole(request, kind, [])


def _words(*texts):
    return [word for text in texts for word in re.findall(r"\s*\S+|\s+", text)]


def _charged(request, prompt_tokens, steps):
    usage = request.usage = request.usage or {
        **dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], 0),
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    usage["prompt_tokens"] += prompt_tokens
    usage["total_tokens"] += prompt_tokens
    for step in steps:
        usage["completion_tokens"] += 1
        usage["total_tokens"] += 1
        usage["completion_tokens_details"]["reasoning_tokens"] += step.field not in ("content", "refusal")
        yield step
