"""Every way of running a tiny model. To put a new back end under the contract, add it to `BACKENDS`."""

import contextlib
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import brute
import brute_theory
import pytest
import tiny
from servers import gguf_file, llama, ollama
from servers.chat import ChatServer
from servers.vllm import VllmServer

from tersest.research.theory.backend import Alphabet, TheorySource

SEED = 11
THEORY_SEED = 38
RHO = 0.9


@cache
def world():
    """Its outputs are ASCII with one token a letter, so a reply's text shows all that its tokens do."""
    model = tiny.network(seed=SEED, vocab_size=10)
    model.lm_head.weight.data[:2] = 0  # control tokens other than the stop
    return brute.World(model, tiny.byte_tokenizer(others="Ċde", merges=()))


@cache
def theory_world():
    """The theory's transformer, with two heads and a full A(r). It has no template, and token 0 stops it."""
    network = brute_theory.Network(brute_theory.random_weights(THEORY_SEED, size=10))
    network.weights.offset[1:3] = -50  # control tokens other than the stop
    return brute.World(network, tiny.byte_tokenizer(None, True, others="Ċde", merges=()))


@cache
def architecture_world(name):
    """The first seed at which the contract has something to find."""
    for seed in range(100):
        model = tiny.network(name, seed, vocab_size=10)
        model.get_output_embeddings().weight.data[:2] = 0
        found = brute.World(model, world().tokenizer)
        graded = [run for run in found.plausible(RHO) if run.stopped and run.shown and run.text.isalpha()]
        if any(len(run.ids) <= 2 for run in graded) and len(_reached(found)) == 2:
            return found
    raise AssertionError(f"No seed suits {name}.")


def _reached(world):
    shortest = {text: world.psi(brute.matcher("prefix", text), RHO) for text in [*world.texts(), "cccc"]}
    texts = [text for text, length in shortest.items() if length == 1 and text[1:] and text[:2] != "ee"]
    return texts[:2] if shortest["cccc"] > 1 else []


def saved(world, folder):
    world.model.save_pretrained(folder)
    world.tokenizer.save_pretrained(folder)
    return str(folder)


@contextlib.contextmanager
def llama_server(world, folder):
    if not llama.program():
        pytest.skip(llama.ABSENT)
    path = gguf_file.write(folder / "tiny.gguf", world.model, world.tokenizer)
    with llama.serve(path, slots=2, context=96) as url:
        yield url


@contextlib.contextmanager
def ollama_server(world):
    """Its model asks for a strong repeat penalty, which would change the greedy outputs."""
    if not ollama.program():
        pytest.skip(ollama.ABSENT)
    with tempfile.TemporaryDirectory() as folder:
        path = gguf_file.write(Path(folder, "tiny.gguf"), world.model, world.tokenizer)
        with ollama.serve(path, repeat_penalty=5) as url:
            yield url


@dataclass(frozen=True)
class Backend:
    options: object
    """A context manager that takes the model's folder and a way to get a llama-server's URL."""
    token_ids: bool = True
    distribution: bool = True
    prompt_logprobs: bool = True
    world: object = world
    """Gives the brute-force world of the model that it runs."""
    reached: tuple = ("dd  a", "e aeb")
    """Two beginnings of outputs in that world, whose shortest prompts have one token."""


def _local(engine):
    return Backend(lambda folder, llama_url: contextlib.nullcontext({"model": folder, "engine": engine}))


class Architecture(Backend):
    """A tiny network of that kind, loaded from its folder, on the fastest path that it can take."""

    def __init__(self, name):
        vars(self).update(options=self._saved, world=partial(architecture_world, name))

    @property
    def reached(self):
        return _reached(self.world())

    @contextlib.contextmanager
    def _saved(self, folder, llama_url):
        with tempfile.TemporaryDirectory() as own:
            yield {"model": saved(self.world(), own)}


def _llama(options, **offers):
    return Backend(
        lambda folder, llama_url: contextlib.nullcontext(options(folder, llama_url())),
        prompt_logprobs=False,
        **offers,
    )


def _stand_in(server, options, **offers):
    @contextlib.contextmanager
    def serving(folder, llama_url):
        with server(folder) as running:
            yield options(folder, running.url)

    return Backend(serving, **offers)


@contextlib.contextmanager
def _ollama(folder, llama_url):
    with ollama_server(world()) as url:
        yield {"model": f"ollama:{ollama.NAME}", "base_url": url, "prior": folder}


def _theory(folder, llama_url):
    transformer = brute_theory.transformer(theory_world().model.weights)
    source = TheorySource(transformer, Alphabet(["", "", "", *"abc \nde"]), start_id=1, context=96)
    return contextlib.nullcontext({"model": source})


def _as_openai(folder, url):
    return {"model": "openai:stand-in", "base_url": f"{url}/v1", "prior": folder}


BACKENDS = {
    "tree": _local("tree"),
    "state": _local("state"),
    "padded": _local("padded"),
    "plain": _local("plain"),
    "llamacpp": _llama(lambda folder, url: {"model": f"llamacpp:{url}"}),
    "llamacpp-prior": _llama(lambda folder, url: {"model": f"llamacpp:{url}", "prior": folder}),
    "llamacpp-openai": _llama(_as_openai, token_ids=False, distribution=False),
    "ollama": Backend(_ollama, token_ids=False, distribution=False, prompt_logprobs=False),
    "vllm": _stand_in(
        lambda folder: VllmServer(world().model, world().tokenizer, root=folder, max_logprobs=-1),
        lambda folder, url: {"model": f"vllm:{url}"},
    ),
    "vllm-prior": _stand_in(
        lambda folder: VllmServer(world().model, world().tokenizer, max_logprobs=5),
        lambda folder, url: {"model": f"vllm:{url}", "prior": folder},
        distribution=False,
    ),
    "openai": _stand_in(
        lambda folder: ChatServer(world().model, world().tokenizer),
        _as_openai,
        token_ids=False,
        distribution=False,
        prompt_logprobs=False,
    ),
    "theory": Backend(_theory, world=theory_world, reached=("ddb", "baeda")),
}
ARCHITECTURES = {name: Architecture(name) for name in [*tiny.ARCHITECTURES, *tiny.WRAPPERS]}
"""They meet the whole contract under --architectures, and its core in test_architectures.py."""
