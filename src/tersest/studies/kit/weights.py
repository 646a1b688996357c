"""The transformers objects behind a local model, for the studies that train or copy it."""

from typing import TYPE_CHECKING, Any, cast

from tersest.prompts.vocabulary import LocalVocabulary
from tersest.session.loading import Loaded

if TYPE_CHECKING:  # it loads torch
    from tersest.models.local import LocalModel


def local(loaded: Loaded) -> "LocalModel":
    return cast("LocalModel", loaded.model)


def network_of(loaded: Loaded) -> Any:
    return local(loaded).plain.network


def tokenizer_of(loaded: Loaded) -> Any:
    assert isinstance(loaded.vocabulary, LocalVocabulary)
    return loaded.vocabulary.tokenizer
