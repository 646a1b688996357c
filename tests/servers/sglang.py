"""A stand-in for SGLang's OpenAI routes, written from its source, by how they differ from vLLM's."""

from .plumbing import HttpError
from .vllm import VllmServer


class SglangServer(VllmServer):
    """Without `tokenizes_turns` it is an earlier version, whose /tokenize takes only text."""

    def __init__(self, *model, tokenizes_turns=True, **options):
        super().__init__(*model, max_logprobs=-1, **options)
        self.tokenizes_turns = tokenizes_turns

    def error(self, status, message, param=None, code=None):
        return HttpError(status, {"object": "error", **super().error(status, message, param).body["error"]})

    def cards(self):
        base, *loras = (card | {"owned_by": "sglang"} for card in super().cards())
        return [base | {"root": self.name}, *loras]

    def check(self, body):
        super().check(body | {"model": self.name})  # it answers to any name

    def decoder_for(self, body):
        return self.loras.get(body["model"].partition(":")[2], self.decoder)

    def label(self, token, body):
        return self.decoder.text([token])

    def extras(self, *_):
        return {}

    def _tokenize(self, request, body):
        if "prompt" not in body and not self.tokenizes_turns:
            raise self.error(400, "prompt: Field required")
        return super()._tokenize(request, body)

    def _detokenize(self, request, body):
        return {"text": self.decoder.text(body["tokens"], skip=body.get("skip_special_tokens", True))}
