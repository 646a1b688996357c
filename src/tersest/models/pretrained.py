"""From a Hub id or a folder to a network on its device, with its tokenizer and any adapter."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import try_to_load_from_cache

from tersest.errors import InputError, ModelError
from tersest.models import adapters, capacity, checkpoints, formats, narrow, tokenizer_loading
from tersest.models.memory import out_of_memory, ran_out
from tersest.options.models import ModelOptions
from tersest.results.base import Adapter

_FEWEST_BYTES_A_VALUE = 0.5
"""Of a quantised checkpoint, which is refused before its download only if it could not fit even so."""


def from_name(name: str, options: ModelOptions) -> tuple[Any, Any, Adapter | None]:
    device, revision = device_named(options.device), options.revision
    with explained_loading(name):
        saved = adapters.saved_adapter(name, revision)
    if saved is None:
        return _network(name, revision, device, options), _tokenizer(name, revision, options), None
    with explained_loading(saved.base), adapters.base_alone(name, saved) as source:
        network = _network(source, saved.revision, device, options, saved.base)
    has_own = any(
        checkpoints.file_of(name, revision, file)
        for file in ("tokenizer_config.json", "tokenizer.json", "tekken.json")
    )
    tokenizer = _tokenizer(name, revision, options) if has_own else _tokenizer(*saved, options)
    adapter = Adapter(name=name, base=saved.base, base_revision=commit(*saved, "config.json"))
    return adapters.attach(network, len(tokenizer) if has_own else 0, name, revision), tokenizer, adapter


def _tokenizer(name: str, revision: str | None, options: ModelOptions) -> Any:
    with explained_loading(name):
        return options.tokenizer or tokenizer_loading.from_name(name, revision, options.trust_remote_code)


def _network(
    source: str, revision: str | None, device: torch.device, options: ModelOptions, name: str = ""
) -> Any:
    """`name` is what errors call it, if not `source`."""
    files = {"revision": revision, "trust_remote_code": options.trust_remote_code}
    with explained_loading(name := name or source):
        config = transformers.AutoConfig.from_pretrained(source, **files)
        values, halves = _count_values(config), None
        if formats.quantisation_settings(config):
            capacity.placing(name, values, _FEWEST_BYTES_A_VALUE, device)
            dtype, files["config"] = _dtype_if_quantised(config, options.dtype), config
            bytes_each = sum(map(os.path.getsize, checkpoints.weight_files(source, revision))) / max(
                values, 1
            )
        else:
            dtype = getattr(torch, options.dtype or "float32")
            if dtype == torch.float32 and capacity.is_better_narrow(values, device):
                capacity.placing(name, values, 2, device)  # so that it is refused before its download
                halves = checkpoints.stored_halves(source, revision)
            bytes_each = 2 if halves else dtype.itemsize
        # On a GPU transformers would fetch kernels from the Hub and run them, or fail if it is offline.
        if dtype == torch.float32 or not options.trust_remote_code:
            files["use_kernels"] = False
        placing = capacity.placing(name, values, bytes_each, device)
        with checkpoints.keeping(halves) if halves else nullcontext():
            network, report = _maker(config).from_pretrained(
                source, dtype=dtype, output_loading_info=True, **files, **placing
            )
    if report["missing_keys"]:  # transformers fills these at random, so no result could be repeated
        raise ModelError(
            f"{name} has no weights for {min(report['missing_keys'])}. Use a complete causal language model."
        )
    if halves:
        narrow.compute_in_float32(network)
    for layer in network.modules():
        # On such a processor bitsandbytes would compute in bfloat16, whatever it was told.
        if getattr(layer, "support_avx512bf16_for_cpu", False) and layer.compute_dtype != torch.bfloat16:
            layer.support_avx512bf16_for_cpu = False
    return network


def _count_values(config: Any) -> int:
    """0 if the network cannot be built empty without code of its own. It is then loaded unplanned."""
    with suppress(Exception), torch.device("meta"):
        empty = _maker(config).from_config(copy.deepcopy(config), trust_remote_code=False)
        return sum(weight.numel() for weight in empty.parameters())
    return 0


def _dtype_if_quantised(config: Any, asked: str | None) -> torch.dtype:
    """It runs as it was published, unless float32 is asked for. Then its quantised layers take that too."""
    if asked != "float32":
        published: torch.dtype = config.dtype or torch.float32
        return published
    if "bnb_4bit_compute_dtype" in (settings := formats.quantisation_settings(config)):
        settings["bnb_4bit_compute_dtype"] = asked
    return torch.float32


def _maker(config: Any) -> Any:
    """Some text models, such as Mistral 3's, load only inside their vision wrapper."""
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder
    if causal or "AutoModelForCausalLM" in getattr(config, "auto_map", ()):
        return transformers.AutoModelForCausalLM
    wrapped = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


def commit(name: str, revision: str | None, file: str) -> str | None:
    """The Hub commit that was loaded. Its cache names each snapshot's folder after the commit."""
    config = None if os.path.isdir(name) else try_to_load_from_cache(name, file, revision=revision)
    return os.path.basename(os.path.dirname(config)) if isinstance(config, str) else revision


def folders(name: str, revision: str | None, adapter: Adapter | None) -> Iterator[str | None]:
    """Where the model's files are, and those of an adapter's base."""
    if adapter:
        yield from folders(adapter.base, adapter.base_revision, None)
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
    if isinstance(error, ImportError):  # such as the library that a quantised checkpoint needs
        return f"Cannot load {name}: {str(error).strip().splitlines()[0]}"
    if os.path.isdir(name) or not caused_by(OSError, hub_errors.HFValidationError):
        detail = (str(error).strip() or type(error).__name__).splitlines()[0]
        return f"Cannot load {name}: {detail} It must hold a model's config.json, weights and tokenizer."
    return (
        f"Cannot find the model {name}: it is no folder here, and the Hub did not provide it. Check the "
        "spelling (owner/name) and your connection. For a private or gated model, run `hf auth login`."
    )


def device_named(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.ones(1, device=name).item()
    except Exception as error:  # each back end reports its absence with its own exception
        if ran_out(error):
            raise
        raise InputError(f"The device {name!r} is not available. Use cpu, cuda, cuda:N or mps.") from None
    return torch.device(name)
