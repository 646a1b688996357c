"""From a name, a folder or a loaded network to a `LocalModel` and its tokenizer."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import try_to_load_from_cache

from tersest.errors import InputError, ModelError
from tersest.models import adapters, known_weights, tokenizer_loading
from tersest.models.added_code import added_code
from tersest.models.base import ADDED_CODE, ModelInfo
from tersest.models.engine.linear import copy_sharing_weights
from tersest.models.engine.selection import Engines
from tersest.models.fingerprints import (
    configuration,
    edits,
    fingerprint,
    live_state,
    module_settings,
    of_network,
)
from tersest.models.local import LocalModel
from tersest.models.memory import naming_a_lack, out_of_memory, ran_out
from tersest.models.meter import Meter
from tersest.models.placement import input_device, is_spread, vocabulary_size
from tersest.options.models import ModelOptions
from tersest.results.base import Adapter

_UNSTATED_CONTEXT = 2048  # recurrent models have no limit of their own
_LARGE_BYTES = 2**26

_prepared: "WeakKeyDictionary[Any, tuple[Any, ModelInfo, Engines]]" = WeakKeyDictionary()
"""For each network that its caller still holds: its state when it was last set up, and what that gave."""
_large: "WeakSet[Engines]" = WeakSet()


@naming_a_lack("loading the model")
def load(options: ModelOptions, meter: Meter) -> tuple[LocalModel, Any]:
    if isinstance(options.model, str) and _large - {engines for _, _, engines in _prepared.values()}:
        gc.collect()  # an earlier call's model may linger in a cycle, which is too small to be collected soon
    if isinstance(options.model, tuple) and len(options.model) == 2:  # one of an audit's several
        options = options.model_copy(update=dict(zip(("model", "tokenizer"), options.model, strict=True)))
    options = options.model_copy(update={"tokenizer": tokenizer_loading.usable(options.tokenizer)})
    adapter, weights, stamps, began = None, None, None, time.time()
    if isinstance(options.model, str):
        name = os.path.abspath(options.model) if os.path.isdir(options.model) else options.model
        network, tokenizer, adapter = _from_name(name, options)
        revision = _commit(name, options.revision, "adapter_config.json" if adapter else "config.json")
        stamps = known_weights.stamps(_folders(name, revision, adapter), began)
    else:
        network, tokenizer = _already_loaded(options)
        name = network.name_or_path or type(network).__name__
        revision = options.revision
    given, added = network, added_code(network)
    if adapters.is_adapted(network):
        # Merging is a shortcut too, and would drop the hooks on an adapter's layers.
        merge = options.engine != "plain" and not added.opaque
        network, weights, active = adapters.fold(network, stamps, merge)
        if active and not adapter:
            adapter = Adapter(name=", ".join(active), base=name, base_revision=None)
            name = f"{name} with the adapter {adapter.name}"
    # Added code may refer to the caller's own modules, so it is never run on a copy of them.
    running = given if added.opaque else _at_rest(network)
    state = None
    if not added.by_caller and not is_spread(network) and network is options.model:
        ends = tokenizer.bos_token_id, _stop_ids(network, tokenizer)
        state = options.engine, name, revision, ends, live_state(network)
    if state and _prepared.get(network, (None,))[0] == state:
        _, info, engines = _prepared[network]
    else:
        _prepared.pop(network, None)
        weights = weights or fingerprint(network, stamps=stamps)
        info = _describe(name, revision, network, tokenizer, weights, adapter)
        if digest := added.digest(given, [] if isinstance(options.model, str) else edits(network)):
            info = replace(info, identity={**(info.identity or {}), ADDED_CODE: digest})
        if added.by_caller:
            info = replace(info, configuration=None)
        engines = Engines(running, info, options.engine, added)
        if state:
            _prepared[network] = state, info, engines
        if sum(weight.nbytes for weight in network.parameters()) > _LARGE_BYTES:
            _large.add(engines)
    engines.reset()
    return LocalModel(engines.plain(running), info, engines, meter, options.precision == "mixed"), tokenizer


def _at_rest(network: Any) -> Any:
    """Without dropout, or the shift in positions that Qwen's wrappers remember from their last image."""
    if not any(part.training or getattr(part, "rope_deltas", None) is not None for part in network.modules()):
        return network
    for part in (network := copy_sharing_weights(network)).modules():
        if hasattr(part, "rope_deltas"):
            part.rope_deltas = None
    return network


def load_tokenizer(name: str) -> tuple[Any, int, frozenset[int], int | None]:
    """A model's tokenizer, number of logits, stop token and start token. No weights or code are loaded."""
    with explained_loading(name):
        tokenizer: Any = tokenizer_loading.from_name(name, None, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).get_text_config()
    if tokenizer.eos_token_id is None:
        raise ModelError(f"{name} has no end-of-text token.")
    return (
        tokenizer,
        config.vocab_size,
        frozenset([tokenizer.eos_token_id]),
        _start_id(tokenizer, config, config.vocab_size),
    )


def _start_id(tokenizer: Any, config: Any, size: int) -> int | None:
    starts = (tokenizer.bos_token_id, getattr(config, "bos_token_id", None), tokenizer.eos_token_id)
    return next((token for token in starts if token is not None and token < size), None)


def _already_loaded(options: ModelOptions) -> tuple[Any, Any]:
    network = adapters.inner(options.model)
    if not isinstance(network, transformers.PreTrainedModel) or network.get_output_embeddings() is None:
        raise InputError("model must be a Hub id, a folder or a transformers causal language model.")
    if options.tokenizer is None:
        raise InputError("A loaded model needs its tokenizer: pass tokenizer=.")
    if options.dtype not in (None, _dtype_name(network)):
        raise InputError(
            f"The loaded model is in {_dtype_name(network)}, not {options.dtype}. Convert it first."
        )
    if options.device is not None and _device(options.device).type != (device := input_device(network)).type:
        raise InputError(f"The loaded model is on {device}, not {options.device}. Move it first.")
    return options.model, options.tokenizer


def _from_name(name: str, options: ModelOptions) -> tuple[Any, Any, Adapter | None]:
    device, revision = _device(options.device), options.revision
    with explained_loading(name):
        saved = adapters.saved_adapter(name, revision)
    if saved is None:
        return _network(name, revision, device, options), _tokenizer(name, revision, options), None
    with explained_loading(saved.base), adapters.base_alone(name, saved) as source:
        network = _network(source, saved.revision, device, options, saved.base)
    has_own = any(
        adapters.file_of(name, revision, file)
        for file in ("tokenizer_config.json", "tokenizer.json", "tekken.json")
    )
    tokenizer = _tokenizer(name, revision, options) if has_own else _tokenizer(*saved, options)
    adapter = Adapter(name=name, base=saved.base, base_revision=_commit(*saved, "config.json"))
    return adapters.attach(network, len(tokenizer) if has_own else 0, name, revision), tokenizer, adapter


def _tokenizer(name: str, revision: str | None, options: ModelOptions) -> Any:
    with explained_loading(name):
        return options.tokenizer or tokenizer_loading.from_name(name, revision, options.trust_remote_code)


def _network(
    source: str, revision: str | None, device: torch.device, options: ModelOptions, name: str = ""
) -> Any:
    """`name` is what errors call it, if not `source`."""
    with explained_loading(name := name or source):
        config = transformers.AutoConfig.from_pretrained(
            source, revision=revision, trust_remote_code=options.trust_remote_code
        )
        network, report = _maker(config).from_pretrained(
            source,
            dtype=getattr(torch, options.dtype or "float32"),
            output_loading_info=True,
            revision=revision,
            trust_remote_code=options.trust_remote_code,
        )
        network = network.to(device)
    if report["missing_keys"]:  # transformers fills these at random, so no result could be repeated
        raise ModelError(
            f"{name} has no weights for {min(report['missing_keys'])}. Use a complete causal language model."
        )
    return network


def _maker(config: Any) -> Any:
    """Some text models, such as Mistral 3's, load only inside their vision wrapper."""
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder
    if causal or "AutoModelForCausalLM" in getattr(config, "auto_map", ()):
        return transformers.AutoModelForCausalLM
    wrapped = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


def _commit(name: str, revision: str | None, file: str) -> str | None:
    """The Hub commit that was loaded. Its cache names each snapshot's folder after the commit."""
    config = None if os.path.isdir(name) else try_to_load_from_cache(name, file, revision=revision)
    return os.path.basename(os.path.dirname(config)) if isinstance(config, str) else revision


def _folders(name: str, revision: str | None, adapter: Adapter | None) -> Iterator[str | None]:
    """Where the model's files are, and those of an adapter's base."""
    if adapter:
        yield from _folders(adapter.base, adapter.base_revision, None)
    file = "adapter_config.json" if adapter else "config.json"
    config = (
        f"{name}/{file}" if os.path.isdir(name) else try_to_load_from_cache(name, file, revision=revision)
    )
    yield os.path.dirname(config) if isinstance(config, str) else None


@contextmanager
def explained_loading(name: str) -> Iterator[None]:
    """Turn any failure to load `name` into advice."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        if lack := next(filter(ran_out, causes), None):
            raise out_of_memory(f"loading {name}", lack) from error
        raise ModelError(_advice(name, causes)) from error


def _advice(name: str, causes: list[BaseException]) -> str:
    error = causes[0]

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if caused_by(hub_errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if caused_by(hub_errors.RevisionNotFoundError):
        return f"{name} has no such revision. Check --revision against the model's page."
    if "trust_remote_code" in str(error):
        return f"{name} needs to run code of its own. If you trust it, add --trust-remote-code."
    if os.path.isdir(name) or not caused_by(OSError, hub_errors.HFValidationError):
        detail = (str(error).strip() or type(error).__name__).splitlines()[0]
        return f"Cannot load {name}: {detail} It must hold a model's config.json, weights and tokenizer."
    return (
        f"Cannot find the model {name}: it is no folder here, and the Hub did not provide it. Check the "
        "spelling (owner/name) and your connection. For a private or gated model, run `hf auth login`."
    )


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.ones(1, device=name).item()
    except Exception as error:  # each back end reports its absence with its own exception
        if ran_out(error):
            raise
        raise InputError(f"The device {name!r} is not available. Use cpu, cuda, cuda:N or mps.") from None
    return torch.device(name)


def _dtype_name(network: Any) -> str:
    return str(network.dtype).removeprefix("torch.")


def _stop_ids(network: Any, tokenizer: Any) -> set[int]:
    stops = getattr(network.generation_config, "eos_token_id", None)
    return {*(stops if isinstance(stops, list | tuple) else [stops]), tokenizer.eos_token_id} - {None}


def _describe(
    name: str, revision: str | None, network: Any, tokenizer: Any, weights: str, adapter: Adapter | None
) -> ModelInfo:
    config = network.config.get_text_config()
    size = vocabulary_size(network)
    return ModelInfo(
        name=name,
        revision=revision,
        weights=weights,
        configuration=configuration(network),
        dtype=_dtype_name(network),
        device=str(input_device(network)),
        context=getattr(config, "max_position_embeddings", None) or _UNSTATED_CONTEXT,
        vocabulary_size=size,
        stop_ids=frozenset(token for token in _stop_ids(network, tokenizer) if token < size),
        start_id=_start_id(tokenizer, config, size),
        adapter=adapter,
        identity=of_network(network),
        module_settings=module_settings(network),
    )
