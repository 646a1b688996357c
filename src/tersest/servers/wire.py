"""HTTP to one server. It runs on a thread of its own, where a request can be dropped at any moment."""

import asyncio
import base64
import codecs
import ipaddress
import json
import logging
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any, cast
from urllib.parse import parse_qsl, unquote

import httpx2

from tersest.errors import InputError
from tersest.options.address import Address
from tersest.servers.dialogue import Garbled, Request
from tersest.servers.faults import Complaint, Fault
from tersest.servers.waits import wait_asked

KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "llamacpp": "LLAMA_API_KEY",
    "vllm": "VLLM_API_KEY",
    "ollama": "OLLAMA_API_KEY",
}
_MASK = "[key]"
_SHORTEST = 4
_SHORTEST_IN_A_REPLY = 8
"""A shorter key is a placeholder such as "ollama", which a model may well write by itself."""
_LOGGERS = ("httpx2", "httpcore2.http11", "httpcore2.proxy")
_SHOWN_CHARACTERS = 240
_LARGEST_MIB = 64
"""About twice a whole distribution over 262,144 tokens, as llama-server writes it."""


class Keys(logging.Filter):
    """Keeps a server's key out of all that is shown or stored, and out of the HTTP client's logs."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        variable, parts = KEY_VARIABLES[address.kind], address.parts
        key = os.environ.get(variable, "").strip() if address.keyed else ""
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds a character that no key can.")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        basic = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self.headers = (
            {"Authorization": f"Basic {basic}" if basic else f"Bearer {key}"} if basic or key else {}
        )
        secrets = {
            *(os.environ.get(name, "").strip() for name in KEY_VARIABLES.values()),
            *(basic, password or user, parts.password or parts.username or "", parts.query),
            *(value or name for name, value in parse_qsl(parts.query, keep_blank_values=True)),
        }
        self._secrets = sorted((s for s in secrets if len(s) >= _SHORTEST), key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return text.encode(errors="replace").decode()  # JSON can hold half a character, which nothing stores

    def shown(self, words: object) -> str:
        """A server's words, short enough for a message."""
        return " ".join(self.scrub(str(words)).split(maxsplit=_SHOWN_CHARACTERS))[:_SHOWN_CHARACTERS].rstrip(
            "."
        )

    def before_any(self, reply: str, whole: bool) -> str:
        """`reply` up to the first key in it, or up to what may be the start of one if it is not `whole`."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_IN_A_REPLY:
                reply = reply.partition(secret)[0]
                starts = (secret[:end] for end in range(len(secret) - 1, 0, -1) if not whole)
                reply = reply.removesuffix(next(filter(reply.endswith, starts), ""))
        return reply

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.scrub(record.getMessage()), None
        return True


Event = dict[str, Any] | Fault | None
"""A JSON object of the reply (a GET's array comes under "list"), and then a fault, or None at a clean end."""


class Wire:
    def __init__(self, address: Address, timeout: float) -> None:
        self.keys, self._timeout = Keys(address), timeout
        self._url, self._query = address.url, address.parts.query
        self._client = httpx2.AsyncClient(
            headers=self.keys.headers,
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=2),
            trust_env=not _is_loopback(address.parts.hostname or ""),  # no proxy can reach this machine
        )
        self._loop = asyncio.new_event_loop()
        self._exchanges: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        threading.Thread(target=_serve, args=[self._loop, self._client], daemon=True).start()
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self.keys)
        weakref.finalize(self, _close, self._loop, self.keys).atexit = False

    def send(self, request: Request, alone: bool, emit: Callable[[Event], None]) -> Future[None]:
        """`emit` is called on the wire's thread. Cancelling the future hangs up."""
        return asyncio.run_coroutine_threadsafe(self._exchange(request, alone, emit), self._loop)

    async def _exchange(self, request: Request, alone: bool, emit: Callable[[Event], None]) -> None:
        others = list(self._exchanges)
        self._exchanges.add(cast(asyncio.Task[Any], asyncio.current_task()))
        try:
            async with asyncio.timeout(self._timeout):
                if alone and others:
                    await asyncio.wait(others)  # hanging up takes a moment
                fault = await self._read(request, emit)
        except TimeoutError:
            fault = Fault(f"no whole reply came within --request-timeout {self._timeout:g}")
        except httpx2.ConnectError as error:
            fault = Fault(f"no connection could be made ({self.keys.shown(error)})", sent=False)
        except Garbled as error:
            fault = Fault(str(error))
        except UnicodeDecodeError:
            fault = Fault("the reply was not UTF-8")
        except (ValueError, RecursionError):
            fault = Fault("the reply was not JSON")
        except Exception as error:  # whatever it is, the caller must hear of it or it would wait for ever
            fault = Fault(f"the reply was cut off ({self.keys.shown(error) or type(error).__name__})")
        emit(fault)

    async def _read(self, request: Request, emit: Callable[[Event], None]) -> Fault | None:
        url, body = f"{self._url}{request.path}?{self._query}".removesuffix("?"), request.body
        async with self._client.stream("GET" if body is None else "POST", url, json=body) as response:
            if not response.is_success:
                said = b"".join([part async for part in _limited(response)]).decode(errors="replace")
                return self._fault(Complaint.in_text(said), said, response)
            async for text in _documents(response):
                document = json.loads(text)
                if complaint := Complaint.in_reply(document):
                    return self._fault(complaint, text, response)
                if isinstance(document, list) and body is None:
                    document = {"list": document}
                if not isinstance(document, dict):
                    return Fault("the reply was not a JSON object")
                emit(document)
        return None

    def _fault(self, complaint: Complaint, text: str, response: httpx2.Response) -> Fault:
        begun = response.is_success
        status = complaint.status(None if begun else response.status_code)
        opening = "the reply held an error" if begun else f"HTTP {response.status_code}"
        return Fault(
            f"{opening}: {self.keys.shown(complaint.message)}".removesuffix(": "),
            status,
            wait_asked(response.headers, text, rate_limited=status == 429),
            begun=begun,
            filtered=complaint.blames_a_filter(status),
        )


async def _limited(response: httpx2.Response) -> AsyncIterator[bytes]:
    size = 0
    async for part in response.aiter_bytes():
        if (size := size + len(part)) > _LARGEST_MIB * 2**20:
            raise Garbled(f"the reply was larger than {_LARGEST_MIB} MiB")
        yield part


async def _documents(response: httpx2.Response) -> AsyncIterator[str]:
    """The whole body, or its events. A bad byte is an error, or it would pass for output."""
    kind, decoder = response.headers.get("content-type", ""), codecs.getincrementaldecoder("utf-8-sig")()
    texts = (decoder.decode(part) async for part in _limited(response))
    if "text/event-stream" in kind:
        body, headers = (text.encode() async for text in texts), {"content-type": "text/event-stream"}
        checked = httpx2.Response(200, headers=headers, content=body, request=response.request)
        async for event in httpx2.EventSource(checked):
            if event.data not in ("", "[DONE]"):
                yield event.data
    else:
        yield "".join([text async for text in texts])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _serve(loop: asyncio.AbstractEventLoop, client: httpx2.AsyncClient) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
        runner.run(client.aclose())


def _close(loop: asyncio.AbstractEventLoop, keys: Keys) -> None:
    loop.call_soon_threadsafe(loop.stop)
    for name in _LOGGERS:
        logging.getLogger(name).removeFilter(keys)
