"""A stand-in for Ollama's own routes, for the ways of versions and models that cannot be installed."""

from .plumbing import HttpError, Server


class OllamaServer(Server):
    """Serves a function from messages to words. It refuses the options in `dropped`, as 0.34.1 does one.

    With `thinks`, it reasons past any cap unless it is told not to.
    """

    def __init__(self, function, *, dropped=("typical_p",), thinks=False):
        super().__init__()
        self.function, self.dropped, self.thinks = function, dropped, thinks
        self.routes = {
            "/api/version": lambda *_: {"version": "0.34.1"},
            "/api/tags": lambda *_: {"models": [{"name": "stand-in:latest", "digest": "0"}]},
            "/api/chat": self._chat,
        }

    @property
    def generations(self):
        return [r for r in self.requests if r.path == "/api/chat" and "_debug_render_only" not in r.body]

    def _chat(self, request, body):
        for name in body["options"].keys() & self.dropped:
            raise HttpError(400, {"error": f"{name} is no longer supported"})
        thinking = self.thinks and body.get("think", True)
        if body.get("_debug_render_only"):
            turns = [turn["content"] for turn in body["messages"]]
            return {"_debug_info": {"rendered_template": "\n".join([*turns, "" if thinking else "Answer:"])}}
        cap, words = body["options"]["num_predict"], self.function(body["messages"]).split(" ")
        message = {"content": "", "thinking": "Hmm"} if thinking else {"content": " ".join(words[:cap])}
        reply = {"message": message, "done": True}
        if body.get("logprobs") and not thinking:
            rivals = [{"token": words[0], "logprob": -0.1}, {"token": "e", "logprob": -3.0}]
            reply["logprobs"] = [rivals[0] | {"top_logprobs": rivals}]
        return reply | {"done_reason": "length" if thinking or len(words) > cap else "stop"}
