"""The three ways to name a served model. An address is shown and stored without its credentials."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, cast, get_args
from urllib.parse import SplitResult, urlsplit

from tersest.errors import InputError
from tersest.results.base import ServerKind

_OPENAI_URL = "https://api.openai.com/v1"
_FORMS = "llamacpp:URL, vllm:URL, or openai:NAME with --base-url URL"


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
    if kind != "openai":
        parts = _split(rest, f"{kind}:")
        return Address(cast(ServerKind, kind), "", parts._replace(path=parts.path.removesuffix("/v1")))
    if not rest.strip() or "://" in rest:
        raise InputError("openai: is followed by the model's name. Give the server's URL with --base-url.")
    return Address("openai", rest, _split(base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL))


def _split(url: str, after: str = "--base-url") -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        # After a mistyped scheme, the password is taken for a part of the path, which is shown.
        sound = url.isprintable() and not any(re.match("[^:]*:.*@", part) for part in parts.path.split("/"))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and sound:
            return parts._replace(path=parts.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    # The URL is not repeated, since it may hold a key.
    raise InputError(f"{after} must be followed by a URL such as http://127.0.0.1:8080.")
