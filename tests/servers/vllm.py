"""A stand-in for vLLM's OpenAI server, written from its source. It has never met a live one."""

import http

from .chat import ChatServer
from .decoding import Decoder, best, shaker
from .plumbing import HttpError

SHIPPED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens")


class VllmServer(ChatServer):
    """`max_logprobs` (-1 for all), `max_model_len`, `tokenizer_info` and `logprobs_mode` stand for the
    server's flags. `loras` maps a name to a network, which stands for the base with that LoRA.

    `root` is where the model is said to come from. `noise` is the deviation added to the logits. It depends
    on the batch, so a request that is repeated alone gets the same reply, and one in company does not.
    """

    settings = (*ChatServer.settings, *SHIPPED[:-1], "ignore_eos", "stop_token_ids", "skip_special_tokens")
    lists_stop_token = True
    unwritten = ChatServer.unwritten | {"min_tokens": 0, "allowed_token_ids": None, "logprob_token_ids": None}

    def __init__(
        self,
        model,
        tokenizer,
        *,
        root=None,
        max_logprobs=20,
        max_model_len=None,
        tokenizer_info=False,
        logprobs_mode="raw_logprobs",
        loras=None,
        **options,
    ):
        self.size = model.config.vocab_size
        super().__init__(model, tokenizer, max_logprobs=self._expanded(max_logprobs), **options)
        self.decoder = Decoder(model, tokenizer, logits=logprobs_mode.endswith("logits"))
        self.loras = {name: Decoder(network, tokenizer) for name, network in (loras or {}).items()}
        self.root = str(root or model.name_or_path or self.name)
        self.context = max_model_len or self.context
        self.routes |= {
            "/health": lambda *_: {},
            "/version": lambda *_: {"version": "0.0.0"},
            "/tokenize": self._tokenize,
            "/detokenize": self._detokenize,
        }
        if tokenizer_info:
            self.routes["/tokenizer_info"] = self._tokenizer_info

    def error(self, status, message, param=None, code=None):
        kind = http.HTTPStatus(status).phrase.replace(" ", "").removesuffix("Error") + "Error"
        return HttpError(
            status, {"error": {"message": message, "type": kind, "param": param, "code": status}}
        )

    def not_found(self, request):
        return HttpError(404, {"detail": "Not Found"})

    def authorize(self, request):
        if self.api_key and request.path.startswith("/v1") and request.key != self.api_key:
            raise HttpError(401, {"error": "Unauthorized"})

    def cards(self):
        base = super().cards()[0] | {"owned_by": "vllm", "root": self.root, "parent": None}
        loras = ({"id": name, "root": f"loras/{name}", "parent": self.name} for name in self.loras)
        return [
            base | {"max_model_len": self.context},
            *(base | lora | {"max_model_len": None} for lora in loras),
        ]

    def decoder_for(self, body):
        return self.loras.get(body.get("model"), self.decoder)

    def check(self, body):
        super().check({"model": self.name} | body)
        if body.get("prompt_logprobs") and body.get("stream"):
            raise self.error(
                400, "`prompt_logprobs` are not available when `stream=True`.", "prompt_logprobs"
            )
        self.check_logprobs(body.get("prompt_logprobs", 0), "prompt")
        if body.get("continue_final_message") and body.get("add_generation_prompt", True):
            raise self.error(400, "Cannot set both `continue_final_message` and `add_generation_prompt`.")

    def check_logprobs(self, count, kind="sample"):
        if (count := self._expanded(count)) > (most := self.max_logprobs):
            message = f"Requested {kind} logprobs of {count}, which is greater than max allowed: {most}"
            raise self.error(400, message, "logprobs" if kind == "sample" else "prompt_logprobs")

    def prompts(self, body):
        given = body.get("prompt") or ""
        single = isinstance(given, str) or isinstance(given[0], int)
        prompts = [self._encode(p, body) if isinstance(p, str) else p for p in ([given] if single else given)]
        if not given or not all(prompts):
            raise self.error(400, "The prompt cannot be empty.", "prompt")
        for token in (min(map(min, prompts)), max(map(max, prompts))):
            if not 0 <= token < max(self.size, len(self.decoder.tokenizer)):
                raise self.error(400, f"Token id {token} is out of vocabulary")
        return prompts

    def sampling(self, body):
        shipped = self.decoder.model.generation_config.to_diff_dict()
        return {name: shipped[name] for name in SHIPPED if name in shipped} | super().sampling(body)

    def shaker(self, request):
        prompt = request.body.get("prompt")
        own = len(prompt) if isinstance(prompt, list) and not isinstance(prompt[0], int) else 1
        return shaker(self.noise, own + request.company)

    def text(self, step):
        return step.text  # a last, unfinished character is lost

    def label(self, token, body):
        return f"token_id:{token}" if body.get("return_tokens_as_token_ids") else super().label(token, body)

    def extras(self, request, body, prompt, steps, first):
        wanted, last = body.get("return_token_ids"), steps[-1]
        other_stop = last.finish == "stop" and last.token != self.decoder.tokenizer.eos_token_id
        fields = {
            "stop_reason": last.token if other_stop else None,
            "token_ids": [step.token for step in steps if step.token is not None] if wanted else None,
        }
        if "messages" in body:
            return fields
        fields["prompt_token_ids"] = prompt if wanted and first else None
        if not body.get("stream"):
            count = body.get("prompt_logprobs", body.get("logprobs") if body.get("echo") else None)
            fields["prompt_logprobs"] = None if count is None else self._ranked(request, prompt, count)
        return fields

    def _ranked(self, request, prompt, count):
        def entry(row, token):
            rank = int((row >= row[token]).sum())
            return {"logprob": float(row[token]), "rank": rank, "decoded_token": self.decoder.text([token])}

        logprobs = self.decoder_for(request.body).prompt_logprobs(prompt, self.shaker(request))
        rows = zip(prompt[1:], logprobs, strict=True)
        return [None, *({t: entry(row, t) for t in [actual, *best(row, count)]} for actual, row in rows)]

    def _tokenize(self, request, body):
        self.check(body)
        if "messages" in body:
            ids = self.decoder.render(body)
        elif isinstance(body.get("prompt"), str):
            ids = self._encode(body["prompt"], body)
        else:
            raise self.error(400, "Input should be a valid string", "prompt")
        names = self.decoder.tokenizer.convert_ids_to_tokens(ids) if body.get("return_token_strs") else None
        return {"count": len(ids), "max_model_len": self.context, "tokens": ids, "token_strs": names}

    def _detokenize(self, request, body):
        self.check(body)
        if not all(isinstance(token, int) and token >= 0 for token in body["tokens"]):
            raise self.error(400, "Input should be a valid integer", "tokens")
        return {"prompt": self.decoder.text(body["tokens"])}

    def _tokenizer_info(self, request, body):
        tokenizer = self.decoder.tokenizer
        names = ("bos_token", "eos_token", "pad_token", "chat_template")
        return {"tokenizer_class": type(tokenizer).__name__} | {n: getattr(tokenizer, n) for n in names}

    def _encode(self, text, body):
        return self.decoder.tokenizer.encode(text, add_special_tokens=body.get("add_special_tokens", True))

    def _expanded(self, count):
        return self.size if count == -1 else count
