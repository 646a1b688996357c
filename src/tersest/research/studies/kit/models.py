"""What studies do with a loaded model: have it write, and reach the transformers objects behind it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from tersest.errors import InputError
from tersest.models.base import Rollout, Tokens
from tersest.prompts.vocabulary import LocalVocabulary
from tersest.search.outputs import Computed
from tersest.search.sampling import sampled_outputs
from tersest.session.loading import Loaded
from tersest.targets.base import Anything
from tersest.targets.reader import Reader, Reading
from tersest.targets.trace import Trace, usual_trace

if TYPE_CHECKING:  # it loads torch
    from tersest.models.local import LocalModel


def reader_for(loaded: Loaded, longest: int, trace: Trace | None = None) -> Reader:
    return Reader(Anything(), loaded.vocabulary, loaded.model.info, longest, trace)


def greedy(loaded: Loaded, contexts: Sequence[Tokens], longest: int) -> list[Reading]:
    require_room(loaded, contexts, longest)
    jobs = [Rollout(None, context) for context in contexts]
    reader = reader_for(loaded, longest, usual_trace(loaded.frame()))
    list(Computed(loaded.model).run(jobs, reader))
    return [reader.read(job.tokens) for job in jobs]


def sampled(
    loaded: Loaded, jobs: Sequence[tuple[Tokens, int]], reader: Reader, temperature: float = 1
) -> list[Tokens]:
    """One output for each context and seed, in order."""
    require_room(loaded, [context for context, _ in jobs], reader.max_output)
    return [output for _, output in sorted(sampled_outputs(loaded.model, jobs, reader, temperature))]


def require_room(loaded: Loaded, contexts: Sequence[Tokens], longest: int) -> None:
    needed, context = max(map(len, contexts), default=0) + longest, loaded.model.info.context
    if needed > context:
        raise InputError(f"This study needs {needed:,} tokens of context, and the model has {context:,}.")


def as_targets(outputs: Iterable[str]) -> list[str]:
    """The different outputs that a search can be asked for: not blank, and not cut inside a character."""
    texts = (output.strip() for output in outputs)
    return list(dict.fromkeys(text for text in texts if text and "\ufffd" not in text))


def require_chat(loaded: Loaded) -> None:
    if loaded.frame().messages is None:
        raise InputError(f"This study needs a chat model, and {loaded.model.info.name} has no chat template.")


def local(loaded: Loaded) -> "LocalModel":
    return cast("LocalModel", loaded.model)


def network_of(loaded: Loaded) -> Any:
    return local(loaded).plain.network


def tokenizer_of(loaded: Loaded) -> Any:
    assert isinstance(loaded.vocabulary, LocalVocabulary)
    return loaded.vocabulary.tokenizer
