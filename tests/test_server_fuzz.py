"""Servers' own replies, damaged at seeded places. TERSEST_FUZZ_CASES says how many for each server."""

import contextlib
import functools
import gc
import json
import os
import random
import resource
import signal

import backends
import httpx2
import psutil
import pytest
from backends import BACKENDS, RHO
from serving import WANTED, options_for, scripted

import tersest
from tersest.errors import ServerError, TersestError

CASES = int(os.environ.get("TERSEST_FUZZ_CASES", 6))
SERVERS = ["llamacpp", "llamacpp-openai", "ollama", "vllm"]
MOST_SECONDS, MOST_BYTES = 30, 2**30
GONE, DEEP = object(), "<deep>"
JUNK = [GONE, None, True, 0, -1, 10**9, 10**400, 0.5, 1e308, float("nan"), float("inf"), DEEP]
JUNK += ["", "x", "\ud800", "a " * 10**5, [], [None], [-1], [[]], {}, {"a": 1}]
EMPTY = [GONE, None, [], {}]
# Without these a reply is still in good form, and only says something else.
OPTIONAL = {"choices", "delta", "content", "chat_template"}


class Tape:
    """Stands between Tersest and a server, asks it each thing once, and may change one reply."""

    def __init__(self, monkeypatch):
        self.replies, self.changed = {}, {}
        client = functools.partial(httpx2.AsyncClient, transport=httpx2.MockTransport(self._answer))
        monkeypatch.setattr("tersest.servers.wire.httpx2.AsyncClient", client)

    def _answer(self, request):
        body = json.loads(request.content or "{}")
        body.pop("cache_salt", None)
        if (key := (request.url.path, json.dumps(body))) not in self.replies:
            real = httpx2.request(
                request.method, request.url, json=body or None, trust_env=False, timeout=120
            )
            self.replies[key] = real.status_code, real.headers["content-type"], real.content
        status, kind, content = self.replies[key]
        return httpx2.Response(status, headers={"content-type": kind}, content=self.changed.get(key, content))


@contextlib.contextmanager
def capped():
    """A cap on processor time, which a busy machine does not use up, and one on memory."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("It ran past its time."))
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + MOST_BYTES, before[1]))
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, before)


def damaged(content, draw):
    """The reply with one fault, what that is, and whether the reply may still be in good form."""
    lines = content.split(b"\n")
    number = draw.choice(
        [n for n, line in enumerate(lines) if line.endswith((b"}", b"]")) and b"[DONE]" not in line]
    )
    if draw.random() < 0.1:
        place = draw.randrange(len(content))
        ending = draw.choice([b"", b"\xff" + content[place:], b"\xed\xa0\x80" + content[place:]])
        return content[:place] + ending, f"byte {place}", False
    prefix = b"data: " * lines[number].startswith(b"data: ")
    holder = top = [json.loads(lines[number].removeprefix(prefix))]
    path = [0]
    while isinstance(inner := holder[path[-1]], dict | list) and inner and draw.random() < 0.85:
        names = list(inner) if isinstance(inner, dict) else list(range(len(inner)))
        weights = [4 if isinstance(inner[name], dict | list) or name == "content" else 1 for name in names]
        holder, path = inner, [*path, *draw.choices(names, weights)]
    was, junk = holder[path[-1]], draw.choice(JUNK)
    if junk is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = junk
    depth = draw.choice([500, 10**5])
    text = json.dumps(top)[1:-1].replace(json.dumps(DEEP), "[" * depth + "]" * depth)
    lines[number] = prefix + text.encode()
    same_kind = type(junk) is type(was) and junk is not DEEP and junk == junk
    left_out = junk in EMPTY and (isinstance(path[-1], int) or path[-1] in OPTIONAL)
    return b"\n".join(lines), f"{path} of line {number} became {junk!r:.20}", same_kind or left_out


@pytest.mark.parametrize("name", SERVERS)
def test_a_damaged_reply_gives_a_clear_error_or_a_true_result(name, tmp_path, monkeypatch):
    world = backends.world()
    with contextlib.ExitStack() as stack:
        folder = backends.saved(world, tmp_path)
        serving = BACKENDS[name].options(
            folder, lambda: stack.enter_context(backends.llama_server(world, tmp_path))
        )
        options = stack.enter_context(serving) | {"rho": RHO, "max_length": 1, "max_output": 5, "retries": 0}
        options |= {"prior": (world.model, world.tokenizer)} if "prior" in options else {}
        tape = Tape(monkeypatch)
        search = functools.partial(tersest.find, "dd  a", match="prefix", sweep_only=True, **options)
        assert search().lower == 1
        questions, wrong = sorted(tape.replies), []
        for case in range(CASES):
            if case % 50 == 49:
                gc.collect()  # which closes the connections of the searches before
            draw = random.Random(f"{name} {case}")
            route = draw.choice(sorted({path for path, _ in questions}) + [None] * 6)
            # Most go to the requests about the witness, which are the ones that could lose it.
            witness = [q for q in questions if '"content": "d"' in q[1] or ", 8, 2, 1, 3, 7" in q[1]]
            question = draw.choice([q for q in questions if q[0] == route] or witness)
            content, fault, well_formed = damaged(tape.replies[question][2], draw)
            tape.changed = {question: content}
            try:
                with capped():
                    result = search()
                    tersest.FindResult.model_validate_json(result.to_json())
                assert well_formed or result.lower <= 1, "a false bound"
            except TersestError as error:
                assert len(str(error).encode()) < 2000 and "MemoryError" not in str(error), (case, fault)
            except Exception as error:
                wrong.append(f"case {case}, {question[0]}: {fault}: {error!r:.200}")
    assert wrong == []


async def endless(piece):
    while True:
        yield piece


def event(**delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()


@pytest.mark.parametrize(
    ("status", "kind", "body", "cause"),
    [
        (200, "application/json", lambda: endless(b" " * 2**20), "larger than 64 MiB"),
        (500, "text/html", lambda: endless(b" " * 2**20), "larger than 64 MiB"),
        (200, "text/event-stream", lambda: endless(b"a" * 2**16), "byte limit"),
        (200, "text/event-stream", lambda: event(content="de dab").replace(b"dab", b"d\xffb"), "not UTF-8"),
        (200, "text/event-stream", lambda: event(content=0), "not in the form"),
        (200, "text/event-stream", lambda: b"data: [[]]\n\n", "not a JSON object"),
        (500, "application/json", lambda: b"[" * 10**5, "HTTP 500"),
        (200, "text/event-stream", lambda: event(content="<think>") + event(content="a") * 3000, None),
    ],
    ids=["body", "error", "event", "byte", "type", "array", "nested error", "trace"],
)
def test_a_reply_past_all_reason_ends_within_the_caps(status, kind, body, cause, monkeypatch):
    class Hostile(Tape):
        def _answer(self, request):
            if b'"content":""' in request.content:
                return httpx2.Response(status, headers={"content-type": kind}, content=body())
            return super()._answer(request)

    Hostile(monkeypatch)
    with (
        scripted() as server,
        capped(),
        pytest.raises(ServerError, match=cause) if cause else contextlib.nullcontext(),
    ):
        options = options_for(
            server, max_length=0, sweep_only=True, retries=0, max_reasoning=8, max_output=20
        )
        assert tersest.find(WANTED, **options).undecided == 1
