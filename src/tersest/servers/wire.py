"""HTTP to one server. It runs on a thread of its own, where a request can be dropped at any moment."""

import asyncio
import base64
import ipaddress
import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, cast
from urllib.parse import parse_qsl, unquote

import httpx2

from tersest.errors import InputError
from tersest.options.address import Address
from tersest.servers.dialogue import Request

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "llamacpp": "LLAMA_API_KEY", "vllm": "VLLM_API_KEY"}
_MASK = "[key]"
_SHORTEST = 4
_SHORTEST_IN_A_REPLY = 8
"""A shorter key is a placeholder such as "ollama", which a model may well write by itself."""
_LOGGERS = ("httpx2", "httpcore2.http11", "httpcore2.proxy")
_SHOWN_CHARACTERS = 240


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


@dataclass(frozen=True)
class Fault:
    """It holds no key, and no reference to an exception that might."""

    cause: str
    status: int | None = None
    wait: float | None = None
    """The seconds that the server asked for."""
    sent: bool = True


Event = dict[str, Any] | Fault | None
"""A JSON object of the reply, and then a fault, or None at a clean end."""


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
            fault = Fault(f"no connection could be made ({self._said(error)})", sent=False)
        except ValueError:
            fault = Fault("the reply was not JSON")
        except Exception as error:  # whatever it is, the caller must hear of it or it would wait for ever
            fault = Fault(f"the reply was cut off ({self._said(error) or type(error).__name__})")
        emit(fault)

    async def _read(self, request: Request, emit: Callable[[Event], None]) -> Fault | None:
        url, body = f"{self._url}{request.path}?{self._query}".removesuffix("?"), request.body
        async with self._client.stream("GET" if body is None else "POST", url, json=body) as response:
            if not response.is_success:
                await response.aread()
                cause = f"HTTP {response.status_code}: {self._said(_complaint(response.text))}"
                return Fault(cause.removesuffix(": "), response.status_code, _retry_after(response.headers))
            if "text/event-stream" not in response.headers.get("content-type", ""):
                return self._pass_on(json.loads(await response.aread()), emit)
            async for event in httpx2.EventSource(response):
                if event.data not in ("", "[DONE]") and (
                    fault := self._pass_on(json.loads(event.data), emit)
                ):
                    return fault
        return None

    def _pass_on(self, document: Any, emit: Callable[[Event], None]) -> Fault | None:
        if not isinstance(document, dict):
            return Fault("the reply was not a JSON object")
        if document.get("error"):
            return Fault(f"the reply held an error: {self._said(_complaint(json.dumps(document)))}")
        emit(document)
        return None

    def _said(self, words: object) -> str:
        return " ".join(self.keys.scrub(str(words)).split())[:_SHOWN_CHARACTERS].rstrip(".")


def _complaint(text: str) -> Any:
    """Each server puts its message in a place of its own."""
    try:
        found = json.loads(text)
    except ValueError:
        return text
    for name in ("error", "message", "detail"):
        found = found.get(name, found) if isinstance(found, dict) else found
    return found


def _retry_after(headers: httpx2.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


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
