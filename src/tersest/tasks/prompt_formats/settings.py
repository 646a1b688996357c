"""Which of a file's other keys would change what its model sees."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tersest.errors import InputError
from tersest.tasks.prompt_formats.documents import folded

_TELLING = {
    *("tools", "functions", "toolcalls", "functioncall", "mcpservers", "documents", "cachedcontent"),
    *("responseformat", "responseschema", "responsejsonschema", "responsemimetype", "jsonschema"),
    *("output", "outputs", "outputformat", "outputconfig", "format", "text", "grammar"),
    *("previousresponseid", "conversation", "prompt", "base", "chattemplatekwargs", "images"),
}
_HOLDING_SETTINGS = {
    *("model", "modelparameters", "parameters", "params", "options", "config", "configuration"),
    *("generationconfig", "inferenceconfig", "settings"),
}
_ONLY_DESCRIBING = {
    *("name", "displayname", "title", "id", "description", "summary", "version", "author", "authors", "tags"),
    *("metadata", "license", "date", "comment", "notes", "category", "keywords", "argumenthint", "$schema"),
    *("testdata", "evaluators", "sample", "input", "inputs", "variables", "arguments", "template"),
    *("inputvariables", "optionalvariables", "inputtypes", "outputparser", "partialvariables"),
    *("stop", "stopsequences", "logitbias", "safetysettings", "streamoptions", "thinking", "reasoning"),
    *("thinkingconfig", "toolchoice", "connection", "include"),
    *("user", "servicetier", "reasoningeffort", "verbosity", "keepalive", "truncation", "anthropicversion"),
    *("_type", "templateformat", "modelid", "provider", "kind", "type", "mode", "variant"),
    *("created", "updated"),
}


def is_setting(key: Any) -> bool:
    return folded(key) in {*_HOLDING_SETTINGS, *_ONLY_DESCRIBING, *_TELLING, "temperature", "maxtokens"}


def unshown(settings: Mapping[Any, Any], read: Collection[Any] = (), depth: int = 0) -> Iterator[str]:
    """The keys that are known to reach a model, and unknown ones that hold more than a number or a flag."""
    for key, value in settings.items():
        if key in read or not value or folded(key) in _ONLY_DESCRIBING:
            continue
        if folded(key) in _TELLING:
            if value not in ("text", {"type": "text"}, {"format": "text"}, "text/plain"):
                yield str(key)
        elif folded(key) in _HOLDING_SETTINGS:
            if isinstance(value, dict) and depth < 2:
                inner = {name: item for name, item in value.items() if is_setting(name)}
                yield from (f"{key}.{name}" for name in unshown(inner, (), depth + 1))
        elif isinstance(value, list | dict) or (isinstance(value, str) and any(map(str.isalpha, value))):
            yield str(key)


def defaults_json(values: Any) -> str:
    """The values that a file gives its own placeholders."""
    if not isinstance(values, dict):
        return "{}"
    pieces, size = [], 0
    try:  # YAML's aliases can make a few lines stand for gigabytes, or for a list that holds itself
        for piece in json.JSONEncoder(default=str).iterencode({str(k): v for k, v in values.items()}):
            pieces.append(piece)
            if (size := size + len(piece)) > 2**20:
                raise ValueError("they are too long")
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"The prompt's default values cannot be used: {error}.") from None
    return "".join(pieces)
