"""Public types for the arguments that the commands take as `Any`, and the test of each at run time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Protocol, runtime_checkable

from tersest.files import FilePath
from tersest.options.address import Address
from tersest.results.audit import AuditResult
from tersest.results.base import Document, Message
from tersest.results.find import FindResult
from tersest.results.tasks import CertifyResult, FitResult, ShrinkResult, TaskResult
from tersest.session.loading import Loadable


# Loaded objects are known by a method, since importing their classes would load torch.
@runtime_checkable
class Network(Protocol):
    """A loaded transformers, PEFT or sentence-transformers model."""

    def named_parameters(self) -> Any: ...


@runtime_checkable
class Tokenizer(Protocol):
    """A transformers tokenizer."""

    def convert_tokens_to_ids(self, tokens: Any, /) -> Any: ...


Helper = FilePath | tuple[FilePath | Network, Tokenizer]
Model = Helper | Network
Models = Model | Sequence[Model]
Embedder = FilePath | Network
Rows = FilePath | Iterable[Any]
Prompt = FilePath | list[dict[str, Any]] | list[dict[str, str]]
Messages = FilePath | Sequence[Mapping[str, Any] | Message] | dict[str, Any]
Texts = str | Sequence[str]
TemplateOptions = Texts | dict[str, Any]
Schema = FilePath | dict[str, Any]
Check = str | Callable[..., object]
Claim = FindResult | FitResult | ShrinkResult | CertifyResult | dict[str, Any] | FilePath
Run = FilePath | FindResult | AuditResult | TaskResult | CertifyResult
Runs = Run | Sequence[Run]


@dataclass(frozen=True)
class Kind:
    annotation: Any
    wanted: str = ""
    admits: Callable[[Any], bool] = lambda value: True
    """It refuses only what cannot be meant. The command judges the rest."""


def _one_of(*classes: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, classes)


def _or_several(admits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: admits(value) or (isinstance(value, list | tuple) and all(map(admits, value)))


def _is_helper(value: Any) -> bool:
    if isinstance(value, tuple) and len(value) == 2:
        return isinstance(value[0], str | PathLike | Network) and isinstance(value[1], Tokenizer | None)
    return isinstance(value, str | PathLike | Address | Loadable)


def _is_model(value: Any) -> bool:
    return isinstance(value, Network) or _is_helper(value)


def _is_table(value: Any) -> bool:
    """A dict's subclass, such as a data set's splits, is left to the reader, which has advice for it."""
    if type(value) in (dict, bytes):
        return False
    return isinstance(value, PathLike | Iterable) or hasattr(value, "columns")


_NAME = "a Hub id, a folder, a server"
_TEXT = Kind(str, "a string", _one_of(str))
_HELPER = Kind(Helper, f"{_NAME} or a (model, tokenizer) pair", _is_helper)
_MODEL = Kind(Model, f"{_NAME}, a loaded model or a (model, tokenizer) pair", _is_model)
_ROWS = Kind(Rows, "a path, a list of rows, a DataFrame or a data set", _is_table)
_RUN = "a run's folder or a result"
_is_run = _one_of(str, PathLike, Document)

KINDS: dict[str, Kind] = {
    **dict.fromkeys(("text", "first", "second", "check.prompt", "study.name"), _TEXT),
    **dict.fromkeys(
        ("pairs", "texts", "data", "test", "must_pass", "seen", "controls", "prompts", "replies"), _ROWS
    ),
    **dict.fromkeys(("proposer", "second_model", "prior", "judge_model"), _HELPER),
    **dict.fromkeys(("model", "helper"), _MODEL),
    "audit.model": Kind(Models, f"{_MODEL.wanted}, or a list of these", _or_several(_is_model)),
    "tokenizer": Kind(Tokenizer, "a loaded tokenizer", _one_of(Tokenizer)),
    "embedder": Kind(
        Embedder, "a Hub id, a folder or a SentenceTransformer", _one_of(str, PathLike, Network)
    ),
    "prompt": Kind(Prompt, "a string, a Path or a list of turns", _one_of(str, PathLike, list)),
    "messages": Kind(Messages, "a path or a list of turns", _one_of(PathLike, Iterable)),
    **dict.fromkeys(
        ("choices", "context_columns", "choice_columns"),
        Kind(Texts, "a list of strings, or one with commas", _or_several(_one_of(str))),
    ),
    "keep": Kind(Texts),
    **dict.fromkeys(
        ("recover.text", "query"), Kind(Texts, "a string or a list of them", _or_several(_one_of(str)))
    ),
    "forbid": Kind(Texts, "a word, or a list of words", _or_several(_one_of(str))),
    "template_option": Kind(
        TemplateOptions,
        "a dict, or strings of the form KEY=VALUE",
        lambda value: isinstance(value, dict) or _or_several(_one_of(str))(value),
    ),
    "json_schema": Kind(Schema, "a dict, JSON or a path", _one_of(str, PathLike, dict)),
    "function": Kind(Check, "a callable or MODULE:NAME", _one_of(str, Callable)),
    "hardness.cnf": Kind(FilePath, "the path of a DIMACS file", _one_of(str, PathLike)),
    "verify.result": Kind(Claim, "a result, its dict or its file", _one_of(str, PathLike, dict, Document)),
    "report.run": Kind(Runs, f"{_RUN}, or a list of these", _or_several(_is_run)),
    "report.others": Kind(Run, _RUN, _is_run),
}
"""By the argument's name, or by COMMAND.NAME where one command differs."""


def kind_of(command: str, name: str) -> Kind | None:
    return KINDS.get(f"{command}.{name}") or KINDS.get(name)
