"""What a config's providers would change about a reply. None is contacted, and no key is read."""

import re
from collections.abc import Iterator
from typing import Any

from tersest.integrations.promptfoo.config import DATA_SUFFIXES, FILE, PROGRAM, Config, loaded
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.nunjucks.filters import FILTERS
from tersest.integrations.promptfoo.prompts import Prompt

SHAPING = (
    *("stop", "stop_sequences", "response_format", "tools", "functions", "passthrough", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "repeat_penalty", "transformRequest", "transformResponse"),
)
_CAPS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "num_predict",
    "n_predict",
)
USUAL_CAP = 1024
"""promptfoo's own for OpenAI's protocol, where the config sets none."""
_MODEL_NAME = re.compile(r"[\w.-]+(?:[:/][\w.-]+)*")


class Providers:
    def __init__(self, config: Config, prompt: Prompt, gaps: Gaps) -> None:
        entries = config.as_written("providers") or config.as_written("targets") or []
        self._all = [_provider(each) for entry in _listed(entries) for each in _listed(_read(entry, config))]
        self._first = self._all[0] if self._all else {}
        settings = self._first.get("config")
        self._settings = {**(settings if isinstance(settings, dict) else {}), **prompt.settings}
        for setting in (*filter(self._settings.get, SHAPING), *filter(self._first.get, ["transform"])):
            gaps.ignored(f"the provider's {setting}")
        if "extensions" in config:
            gaps.ignored("extensions")
        filters = config.as_written("nunjucksFilters")
        for name in sorted(FILTERS.keys() & filters if isinstance(filters, dict) else ()):
            gaps.ignored(f"a filter of the config's own in the place of {name}")

    @property
    def cap(self) -> int | None:
        """The first provider's limit on a reply's tokens."""
        return next((cap for cap in map(self._settings.get, _CAPS) if type(cap) is int and cap > 0), None)

    def notices(self, model: str, cap: int) -> Iterator[str]:
        if names := ", ".join(dict.fromkeys(_name(each.get("id")) for each in self._all)):
            yield (
                f"The config's providers ({names:.200}) were not contacted. The figures are for {model}, "
                "which -m sets."
            )
        if self.cap is not None and cap != self.cap:
            yield f"A reply is cut at {cap:,} tokens, and not at the config's {self.cap:,}."
        if isinstance(temperature := self._settings.get("temperature"), int | float) and temperature:
            yield f"The config samples at temperature {temperature:g}. The figures are for temperature 0."


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read(entry: Any, config: Config) -> Any:
    if not (isinstance(entry, str) and entry.startswith(FILE) and entry.endswith(DATA_SUFFIXES)):
        return entry
    file = config.folder / entry.removeprefix(FILE)
    return loaded(config.read(file), file) if file.is_file() else entry


def _provider(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        return {"id": entry}
    if "id" in entry or len(entry) != 1:
        return entry
    ((name, keys),) = entry.items()
    return {"id": name, **(keys if isinstance(keys, dict) else {})}


def _name(provider: Any) -> str:
    """An address or a command line may hold a key, so only its kind is shown."""
    if not isinstance(provider, str) or provider.startswith(FILE):
        return "one in a file" if provider else "one with no id"
    kind = re.split(r"[^\w.-]", provider)[0]
    return provider if _MODEL_NAME.fullmatch(provider) and not PROGRAM.match(provider) else kind
