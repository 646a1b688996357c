"""The types of the arguments that can be given in several forms, such as a model or a table's rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import ConfigDict, InstanceOf, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from tersest.files import FilePath
from tersest.options.address import Address
from tersest.results.base import Document, Message


@dataclass(frozen=True)
class Wanted:
    """Makes pydantic check a value and pass it on as it is, so that nothing is copied or used up."""

    words: str
    """What completes the message "NAME must be ..."."""
    never: tuple[type, ...] = ()
    """Classes to refuse although they fit the type. Their subclasses pass."""

    def __get_pydantic_core_schema__(self, kind: Any, _: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(partial(self._checked, kind))

    def _checked(self, kind: Any, value: Any) -> Any:
        with suppress(ValidationError):
            validator(kind).validate_python(value)
            if type(value) not in self.never:
                return value
        raise PydanticCustomError("wanted", "{words}", {"words": self.words})


@cache
def validator(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(strict=True, arbitrary_types_allowed=True))


# These are known by one method, since their classes import torch or come from a higher layer.
@runtime_checkable
class Network(Protocol):
    """A loaded transformers, PEFT or sentence-transformers model."""

    def named_parameters(self) -> Any: ...


@runtime_checkable
class Tokenizer(Protocol):
    def convert_tokens_to_ids(self, tokens: Any, /) -> Any: ...


@runtime_checkable
class OwnBackend(Protocol):
    """A model that loads itself, such as a subclass of `tersest.session.loading.Loadable`."""

    def load(self, meter: Any, /) -> Any: ...


_NAMED = "a Hub id, a folder, a server"
_MODEL = f"{_NAMED}, a loaded model or a (model, tokenizer) pair"
_RUN = "a run's folder or a result"
_Pair = tuple[FilePath | Network, Tokenizer | None]

HelperSource = Annotated[
    FilePath | Address | OwnBackend | _Pair, Wanted(f"{_NAMED} or a (model, tokenizer) pair")
]
"""A model besides the one under test, such as a judge. A loaded one must bring its tokenizer."""
ModelSource = Annotated[HelperSource | Network, Wanted(_MODEL)]
ModelSources = Annotated[ModelSource | Sequence[ModelSource], Wanted(f"{_MODEL}, or a list of these")]
LoadedTokenizer = Annotated[Tokenizer, Wanted("a loaded tokenizer")]
Embedder = Annotated[FilePath | Network, Wanted("a Hub id, a folder or a SentenceTransformer")]

# InstanceOf leaves the items to the code that reads them, which can say which row or turn is at fault.
RowSource = Annotated[
    FilePath | InstanceOf[Iterable[Any]],
    Wanted("a path, a list of rows, a pandas DataFrame or a data set", never=(dict, bytes)),
]
PromptSource = Annotated[
    FilePath | InstanceOf[list[dict[str, Any]]], Wanted("a string, a Path or a list of turns")
]
Messages = Annotated[
    FilePath | InstanceOf[Iterable[Mapping[str, Any] | Message]] | dict[str, Any],
    Wanted("a path or a list of turns"),
]
Schema = Annotated[FilePath | InstanceOf[dict[str, Any]], Wanted("a dict, JSON or a path")]
Check = Annotated[str | Callable[..., object], Wanted("a callable or MODULE:NAME")]

Texts = Annotated[str | Sequence[str], Wanted("a string or a list of them")]
CommaList = Annotated[str | Sequence[str], Wanted("a list of strings, or one with commas")]
TemplateValues = Annotated[
    str | Sequence[str] | InstanceOf[dict[str, Any]], Wanted("a dict, or strings of the form KEY=VALUE")
]

File = Annotated[FilePath, Wanted("a path")]
ResultSource = Annotated[
    InstanceOf[Document] | dict[str, Any] | FilePath, Wanted("a result, its dict or its file")
]
RunSource = Annotated[InstanceOf[Document] | FilePath, Wanted(_RUN)]
RunSources = Annotated[RunSource | Sequence[RunSource], Wanted(f"{_RUN}, or a list of these")]
