"""The ways to name a served model. An address is shown and stored without its credentials."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, cast, get_args
from urllib.parse import SplitResult, urlsplit

from tersest.errors import InputError
from tersest.results.base import ServerKind

_OPENAI_URL = "https://api.openai.com/v1"
_OLLAMA_PORT = 11434
_FORMS = "llamacpp:URL, vllm:URL, ollama:NAME, or openai:NAME with --base-url URL"


@dataclass(frozen=True)
class Address:
    kind: ServerKind
    model: str
    """Empty where the server says which model it holds."""
    parts: SplitResult = field(repr=False)
    keyed: bool = True
    """The user named this server, so it may be sent their key."""

    @property
    def url(self) -> str:
        return f"{self.parts.scheme}://{self.parts.netloc.rpartition('@')[2]}{self.parts.path}"

    @property
    def name(self) -> str:
        if self.kind == "vllm" and self.model:
            return f"vllm:{self.url}#{self.model}"
        return f"{self.kind}:{self.model or self.url}"


def is_served(model: Any) -> bool:
    return isinstance(model, Address) or (
        isinstance(model, str) and model.startswith(tuple(f"{kind}:" for kind in get_args(ServerKind)))
    )


def address_of(model: Any, base_url: str | None = None) -> Address | None:
    """None for a local model."""
    if isinstance(model, Address):
        return model
    if not is_served(model):
        if isinstance(model, str) and "://" in model:
            raise InputError(f"A model is named by a URL with no known kind of server. Write {_FORMS}.")
        return None
    kind, _, rest = model.partition(":")
    if kind in ("llamacpp", "vllm"):
        parts, name = _root(_split(rest, f"{kind}:")), rest.partition("#")[2]
        if name and kind == "llamacpp":
            raise InputError("llamacpp: takes a server that holds one model, so its URL has no #NAME.")
        return Address(cast(ServerKind, kind), name, parts)
    if not rest.strip() or "://" in rest:
        raise InputError(f"{kind}: is followed by the model's name. Give the server's URL with --base-url.")
    if kind == "ollama":
        return Address("ollama", rest, _root(_split(base_url) if base_url else _ollama_host()))
    return Address("openai", rest, _split(base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL))


def _root(parts: SplitResult) -> SplitResult:
    return parts._replace(path=parts.path.removesuffix("/v1"))


def _ollama_host() -> SplitResult:
    """OLLAMA_HOST as Ollama reads it: with neither a scheme nor a port, the port is 11434."""
    host = os.environ.get("OLLAMA_HOST", "").strip() or "127.0.0.1"
    parts = _split(f"127.0.0.1{host}" if host.startswith(":") else host, "OLLAMA_HOST=")
    return parts if "://" in host or parts.port else parts._replace(netloc=f"{parts.netloc}:{_OLLAMA_PORT}")


def _split(url: str, after: str = "--base-url") -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        # After a mistyped scheme, the password is taken for a part of the path, which is shown.
        leaks = any(re.match("[^:]*:.*@", part) for part in parts.path.split("/"))
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_http and url.isprintable() and not leaks:
            return parts._replace(path=parts.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    # The URL is not repeated, since it may hold a key.
    raise InputError(f"{after} must be followed by a URL such as http://127.0.0.1:8080.")
