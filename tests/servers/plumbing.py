"""What the stand-ins share: HTTP on loopback, a record of requests, and faults on demand."""

import contextlib
import dataclasses
import http.server
import itertools
import json
import select
import socket
import socketserver
import threading
import time

GENERATING = ("/v1/chat/completions", "/v1/completions")

# Each fault, with the defaults of its options.
FAULTS = {
    "rate_limit": {"retry_after": 1},  # None sends no header
    "error": {"status": 500},
    "bad_key": {},  # a 401 that quotes the key
    "hang": {"seconds": 60},  # silence, then a closed connection
    "cut": {"after": 2, "clean": False},  # events sent first; a clean cut is valid HTTP
    "stream_error": {"after": 2, "code": None},  # an error event under a 200
    "body": {"status": 200, "body": None, "headers": {}},  # this JSON, in place of the reply
    "event": {"after": 2, "event": None},  # this event, in place of the stream's rest
    "empty_choices": {},
    "refusal": {"text": "I can't help with that."},
    "content_filter": {"after": 0},  # tokens sent first
    "length": {"after": 1},  # the server's own cap, whatever was asked for
    "hidden_reasoning": {"tokens": 100_000},  # paid for, and taken from the cap
    "think": {"text": "Is it yes?", "field": None, "closed": True},  # inline, or in the named field
    "no_models": {},
    "no_stream": {},
    "no_echo": {},
    "reasoning_model": {},  # refuses max_tokens, temperature, top_p and logprobs, one at a time
    "small_cap": {"least": 100},  # OpenAI's 400 for a reasoning model that the cap would cut off
    "no_credit": {"retry_after": None},  # OpenRouter's 402
    "flagged": {},  # OpenRouter's 403 from a model's moderation
    "no_blank": {},  # Anthropic's 400 for a message with no text
}


@dataclasses.dataclass
class Request:
    path: str
    body: dict
    key: str | None
    time: float = dataclasses.field(default_factory=time.monotonic)
    faults: dict = dataclasses.field(default_factory=dict)
    company: int = 0  # other requests in flight when it came
    status: int | None = None
    usage: dict | None = None  # what it is charged, even if the client left
    events: int = 0
    hung_up: bool = False


@dataclasses.dataclass
class Step:
    """One generated token."""

    text: str = ""
    token: int | None = None
    logprobs: object = None
    finish: str | None = None
    field: str | None = "content"  # None is never shown
    held: str = ""  # an unfinished character


class HttpError(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


class Server:
    """A context manager. A route maps a `Request` and its body to a JSON object, or to stream events.

    Generation waits `latency` seconds before its reply and `pace` seconds before each event. Without a
    pace, a short stream is all sent before a client can hang up.
    """

    def __init__(self, *, api_key=None, latency=0, pace=0):
        self.api_key, self.latency, self.pace = api_key, latency, pace
        self.routes = {}
        self.requests = []
        self.peak = 0  # of generating requests in flight
        self._rules = []
        self._connected, self._busy = set(), set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self.base_url = f"{self.url}/v1"
        threading.Thread(target=self._listener.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
        for handler in self._connected.copy():
            with contextlib.suppress(OSError):
                handler.connection.shutdown(socket.SHUT_RDWR)

    @property
    def generations(self):
        return [request for request in self.requests if request.path in GENERATING]

    def fail(self, fault, on=None, routes=None, **options):
        """Inject one of `FAULTS`: always, or `on` some requests to `routes` (by default, `GENERATING`).

        `on` holds the requests' numbers, counted from 0 from now, or is a test of a `Request`.
        """
        if unknown := options.keys() - FAULTS[fault].keys():
            raise TypeError(f"{fault} has no option {unknown}")
        routes = routes or {"no_models": ["/v1/models"], "bad_key": list(self.routes)}.get(fault, GENERATING)
        numbers = itertools.count()
        chosen = on if callable(on) else lambda _: on is None or next(numbers) in on
        self._rules.append((fault, FAULTS[fault] | options, routes, chosen))
        return self

    def heal(self):
        self._rules = []

    def error(self, status, message, param=None, code=None):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return HttpError(status, {"error": {"message": message, "type": kind, "param": param, "code": code}})

    def not_found(self, request):
        return self.error(404, f"Invalid URL ({request.path})")

    def authorize(self, request):
        if self.api_key and request.key != self.api_key:
            raise self._bad_key(request)

    def _bad_key(self, request):
        return self.error(401, f"Incorrect API key provided: {request.key}.", code="invalid_api_key")

    def _admit(self, handler, request):
        with self._lock:
            self.requests.append(request)
            for fault, options, routes, chosen in self._rules:
                if request.path in routes and chosen(request):
                    request.faults[fault] = options
            if request.path in GENERATING:
                request.company = sum(not other.gone() for other in self._busy)
                self.peak = max(self.peak, request.company + 1)
                self._busy.add(handler)

    def _release(self, handler):
        with self._lock:
            self._busy.discard(handler)

    def _answer(self, request):
        faults = request.faults
        self.authorize(request)
        if "bad_key" in faults:
            raise self._bad_key(request)
        if request.path not in self.routes or "no_models" in faults:
            raise self.not_found(request)
        if "rate_limit" in faults:
            error = self.error(429, "Rate limit reached.", code="rate_limit_exceeded")
            if (wait := faults["rate_limit"]["retry_after"]) is not None:
                error.headers["Retry-After"] = wait
            raise error
        if "body" in faults:
            raise HttpError(**faults["body"])
        if "error" in faults:
            raise self.error(faults["error"]["status"], "The server had an error.")
        if "reasoning_model" in faults:
            self._refuse_parameters(request.body)
        self._refuse_as_providers_do(request.body, faults)
        ignored = {name for name in ("stream", "echo") if f"no_{name}" in faults}
        if "stream" in ignored:
            ignored.add("stream_options")
        body = {name: value for name, value in request.body.items() if name not in ignored}
        reply = self.routes[request.path](request, {k: v for k, v in body.items() if v is not None})
        if "empty_choices" not in faults:
            return reply
        if isinstance(reply, dict):
            return reply | {"choices": []}
        return (event | {"choices": []} for event in reply)

    def _refuse_parameters(self, body):
        if body.get("logprobs"):
            raise self.error(403, "You are not allowed to request logprobs from this model")
        for name in ("max_tokens", "top_p"):
            if body.get(name):
                advice = " Use 'max_completion_tokens' instead." if name == "max_tokens" else ""
                message = f"Unsupported parameter: '{name}' is not supported with this model.{advice}"
                raise self.error(400, message, name, "unsupported_parameter")
        if (value := body.get("temperature")) not in (None, 1):
            message = f"Unsupported value: 'temperature' does not support {value} with this model."
            raise self.error(400, message, "temperature", "unsupported_value")

    def _refuse_as_providers_do(self, body, faults):
        cap = body.get("max_completion_tokens", body.get("max_tokens"))
        if "small_cap" in faults and cap < faults["small_cap"]["least"]:
            raise self.error(
                400, "Could not finish the message because max_tokens or model output limit was reached."
            )
        if "no_credit" in faults:
            wait = faults["no_credit"]["retry_after"]
            error = {"code": 402, "message": "Insufficient credits."}
            raise HttpError(402, {"error": error}, {} if wait is None else {"Retry-After": wait})
        if "flagged" in faults:
            more = {"reasons": ["a planted word"], "flagged_input": body["messages"][-1]["content"]}
            raise HttpError(
                403, {"error": {"code": 403, "message": "Your input was declined.", "metadata": more}}
            )
        for turn in body["messages"] if "no_blank" in faults else []:
            if not turn["content"]:
                raise self.error(400, "messages.0: all messages must have non-empty content")
            if turn["content"].isspace():
                raise self.error(400, "messages: text content blocks must contain non-whitespace text")


def shaped(steps, cap, faults):
    """The steps that a client gets: changed by the faults, and ended by the cap."""
    if refusal := faults.get("refusal"):
        steps = [Step(refusal["text"], finish="stop", field="refusal")]
    if filtered := faults.get("content_filter"):
        steps = itertools.chain(itertools.islice(steps, filtered["after"]), [Step(finish="content_filter")])
    if think := faults.get("think"):
        parts = [think["text"]] if think["field"] else ["<thi", "nk>", think["text"], "</th", "ink>"]
        trace = [Step(part, field=think["field"] or "content") for part in parts]
        steps = itertools.chain(trace, steps) if think["closed"] else [*trace[:3], Step(finish="length")]
    if hidden := faults.get("hidden_reasoning"):
        steps = itertools.chain(itertools.repeat(Step(field=None), hidden["tokens"]), steps)
    if length := faults.get("length"):
        cap = min(cap, length["after"])
    for count, step in enumerate(steps, 1):
        if step.finish or count >= cap:
            yield dataclasses.replace(step, finish=step.finish or "length")
            return
        yield step


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256  # past the default of 5, a connection waits a second to try again


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._connected.add(self)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.owner._connected.discard(self)

    def log_message(self, *_):
        pass

    def gone(self, wait=0):
        """Whether the client has left, or leaves within `wait` seconds."""
        try:
            watch = select.poll()  # `select` takes no descriptor past 1023
            watch.register(self.connection, select.POLLIN)
            return bool(watch.poll(1000 * wait)) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        key = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        request = Request(self.path, body, key)
        self.server.owner._admit(self, request)
        try:
            self._serve(self.server.owner, request)
        except ConnectionError:
            request.hung_up = self.close_connection = True
        finally:
            self.server.owner._release(self)

    do_GET = do_POST

    def _wait(self, seconds):
        if self.gone(seconds):
            raise ConnectionResetError

    def _serve(self, owner, request):
        if hang := request.faults.get("hang"):
            self.close_connection = True
            self._wait(hang["seconds"])
            return
        if request.path in GENERATING:
            self._wait(owner.latency)
        try:
            request.status, reply, headers = 200, owner._answer(request), {}
        except HttpError as error:
            request.status, reply, headers = error.status, error.body, error.headers
        if not isinstance(reply, dict | list):
            self._stream(owner, request, reply)
            return
        data = json.dumps(reply, ensure_ascii=False).encode()
        # Released before the last byte, or the client's next request could count as concurrent.
        owner._release(self)
        self._head(request, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        if "cut" in request.faults:
            data, self.close_connection = data[: len(data) // 2], True
        self.wfile.write(data)

    def _stream(self, owner, request, events):
        self._head(request, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        cut, broken = request.faults.get("cut"), request.faults.get("event")
        if error := request.faults.get("stream_error"):
            broken = error | {"event": owner.error(500, "The server had an error.", code=error["code"]).body}
        if cut or broken:
            unfinished = itertools.takewhile(_is_unfinished, events)
            events = itertools.islice(unfinished, (cut or broken)["after"])
        if broken:
            events = itertools.chain(events, [broken["event"]])
        for event in events:
            self._wait(owner.pace)
            if not _is_unfinished(event):
                owner._release(self)
            self._chunk(f"data: {json.dumps(event, ensure_ascii=False)}\n\n")
            request.events += 1
        owner._release(self)
        if not cut:
            self._chunk("data: [DONE]\n\n")
        if cut and not cut["clean"]:
            self.close_connection = True
        else:
            self._chunk("")

    def _head(self, request, headers):
        self.send_response(request.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _is_unfinished(event):
    choices = event.get("choices", []) if isinstance(event, dict) else []
    return not any(choice["finish_reason"] for choice in choices)
